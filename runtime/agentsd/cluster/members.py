"""Cluster membership: which nodes are alive, by a heartbeat row that each renews. Only the database's clock is read.

Taking a live node for dead costs some work, and no safety: each write is checked against the claim on its job, and
each change against the version of the history.
"""

import asyncio
import contextlib
import json
import re
import secrets
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from agentsd.cluster.connections import DedicatedConnection
from agentsd.errors import DatabaseAway, Unavailable
from agentsd.store.postgres import Postgres
from agentsd.telemetry.node_report import NodeDict, Serving

CLIENT = "agentsd node "
_SILENT = "now() - make_interval(secs => %s)"
# A node that is stopping follows no triggers any more, so the eldest's duties pass to the next.
_ELDEST = "SELECT id FROM nodes WHERE NOT (serving::json ->> 'stopping')::boolean ORDER BY started, id LIMIT 1"


def new_id() -> str:
    """A random node id with the host's name. With `CLIENT` before it, it fits the 63 bytes of a connection's name."""
    return f"{re.sub(r'[^A-Za-z0-9.-]', '-', socket.gethostname())[:43]}-{secrets.token_hex(3)}"


@dataclass(frozen=True)
class Member:
    """One node of the cluster, as its heartbeat row describes it."""

    id: str
    started: datetime
    silent_for: float
    serving: Serving

    def as_dict(self) -> NodeDict:
        """The node as JSON data, for status reports."""
        started = self.started.astimezone(UTC).isoformat(timespec="seconds")
        return {
            "node": self.id,
            "started": started,
            "last_seen_age": round(self.silent_for, 1),
            **self.serving,
            "this": False,
        }


@dataclass(eq=False, repr=False)
class Members:
    """Sends this node's heartbeat, lists the cluster's nodes, and evicts the silent ones."""

    _postgres: Postgres
    _node: str
    _timeout: float

    def __post_init__(self) -> None:
        self._wire = DedicatedConnection(self._postgres)
        self._said: Serving | None = None
        self._failure: str | None = None
        self._heard = self._steady_since = time.monotonic()
        self.leader: str | None = None
        self.known: list[Member] = []

    def require_database(self) -> None:
        """Raises `DatabaseAway` if the last heartbeat failed, or none has succeeded within the timeout."""
        if self._failure:
            raise DatabaseAway(self._failure)
        if time.monotonic() - self._heard > self._timeout:
            raise self._postgres.failure(TimeoutError())

    @contextlib.contextmanager
    def deadline(self) -> Iterator[None]:
        """Gives the database up if the block outlasts the node timeout. That ends every wait on it in this process."""
        timer = asyncio.get_running_loop().call_later(self._timeout, self._postgres.give_up)
        try:
            yield
        finally:
            timer.cancel()

    async def able_peer(self, agent: str) -> str | None:
        """Another node that takes work, and has been able to build the agent."""
        await self.load()
        for each in self.known:
            takes_work = each.id != self._node and each.silent_for < self._timeout and not each.serving["stopping"]
            if takes_work and each.serving["agents"].get(agent) and agent not in each.serving.get("unbuilt", ()):
                return each.id
        return None

    async def heartbeat(self, serving: Serving) -> None:
        """Sends a heartbeat with what this node serves, and updates `leader`. An evicted node rejoins by this."""
        renew = f"UPDATE nodes SET seen = now() WHERE id = %s RETURNING ({_ELDEST})"
        join = (
            "INSERT INTO nodes VALUES (%s, now(), now(), %s)"
            " ON CONFLICT (id) DO UPDATE SET seen = now(), serving = excluded.serving"
        )
        try:
            with self.deadline():
                leader = await self._wire.ask(renew, self._node, probe=True) if serving == self._said else []
                if not leader:
                    await self._wire.ask(join, self._node, json.dumps(serving), probe=True)
                    leader = await self._wire.ask(_ELDEST, probe=True)
        except Unavailable as error:
            self._failure = str(error)
            raise
        self._postgres.is_given_up = False
        now = time.monotonic()
        if self._failure or now - self._heard > self._timeout / 2:
            self._steady_since = now
        self._said, self._failure, self._heard, self.leader = serving, None, now, leader[0][0] if leader else None

    async def evict_the_silent(self) -> list[str]:
        """Removes the nodes whose heartbeat has timed out, cuts their connections, and returns their ids.

        Only a node that has itself been in touch all along does so: after an outage, all look silent.
        """
        if self._heard - self._steady_since < self._timeout:
            return []
        await self._wire.ask(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            f" WHERE datname = current_database() AND usename = current_user AND backend_start < {_SILENT}"
            " AND starts_with(application_name, %s)"
            f" AND application_name NOT IN (SELECT %s || id FROM nodes WHERE seen > {_SILENT})",
            *(self._timeout, CLIENT, CLIENT, self._timeout),
        )
        gone = await self._wire.ask(f"DELETE FROM nodes WHERE seen < {_SILENT} RETURNING id", self._timeout)
        return [node for (node,) in gone]

    async def load(self) -> None:
        """Reads all nodes into `known`, oldest first."""
        query = "SELECT id, started, extract(epoch FROM now() - seen)::float, serving::json FROM nodes ORDER BY 2, 1"
        self.known = [Member(*row) for row in await self._wire.ask(query)]

    async def leave(self) -> None:
        """Removes this node from the cluster, so that its unfinished jobs are taken over at once."""
        try:
            if self._said is not None:
                await self._wire.ask("DELETE FROM nodes WHERE id = %s", self._node)
        except Unavailable:
            pass  # The others will miss it.
        finally:
            await self._wire.aclose()
