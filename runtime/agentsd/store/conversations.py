"""The append-only message log."""

import asyncio
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, Select, bindparam, func, insert, select, update

from agentsd.store.database import Database
from agentsd.store.message import Message
from agentsd.store.tables import conversations, messages

_Write = Callable[[Connection], None]
_CLOCK_SLACK_SECONDS = 10
_CACHED_CHARS = 16_000_000
_CHARS_PER_MESSAGE = 1000  # what the objects around a message's text weigh

_named = (conversations.c.agent == bindparam("of_agent")) & (conversations.c.name == bindparam("of_name"))
_grow = (
    update(conversations)
    .where(_named)
    .values(length=conversations.c.length + bindparam("more"), updated=bindparam("now"))
    .returning(conversations.c.id, conversations.c.length)
)
_add = insert(messages)
_lengths = select(conversations.c.agent, conversations.c.name, conversations.c.length)
_rows = select(messages).where(messages.c.conversation == select(conversations.c.id).where(_named).scalar_subquery())


class Conversations:
    """Its memory of lengths and of recent messages belongs to the event loop."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lengths: dict[str, dict[str, int]] = defaultdict(dict)
        self._tails: OrderedDict[tuple[str, str], tuple[list[Message], int]] = OrderedDict()
        self._cached_chars = 0
        self._counted = 0.0

    async def load(self) -> None:
        """Forget what is in memory and count again."""
        self._loop = asyncio.get_running_loop()
        self._counted = time.time()
        rows = await self._database.run(lambda connection: connection.execute(_lengths).all())
        self._lengths.clear()
        self._tails.clear()
        self._cached_chars = 0
        for agent, name, length in rows:
            self._lengths[agent][name] = length

    async def recount(self) -> None:
        """Bring the lengths up to what other nodes have written. Only a deletion makes it read them all."""
        since, self._counted = self._counted - _CLOCK_SLACK_SECONDS, time.time()
        recent, total = _lengths.where(conversations.c.updated > since), select(func.count()).select_from(conversations)
        rows, count = await self._database.run(lambda db: (db.execute(recent).all(), db.scalar(total)))
        for agent, name, length in rows:
            self._lengths[agent][name] = length
        if count != sum(map(len, self._lengths.values())):
            await self.load()

    async def length(self, agent: str, name: str) -> int:
        query, which = select(conversations.c.length).where(_named), {"of_agent": agent, "of_name": name}
        return await self._database.run(lambda db: db.scalar(query, which)) or 0

    def lengths(self, agent: str) -> dict[str, int]:
        return self._lengths.get(agent, {})

    def renamed(self, old: str, new: str) -> None:
        self._lengths[new] = self._lengths.pop(old, {})
        for name in self._lengths[new]:
            self._forget((old, name))

    async def append(self, agent: str, name: str, new: Sequence[Message]) -> None:
        """Returns once the messages are on disk."""
        await asyncio.shield(self._append(agent, name, new, self._database.submit))

    def append_soon(self, agent: str, name: str, new: Sequence[Message]) -> None:
        self._append(agent, name, new, self._database.enqueue)

    async def tail(self, agent: str, name: str, count: int) -> list[Message]:
        """The last `count` messages."""
        if self._database.shared:  # Another node may have written since.
            return await self._last(agent, name, min(count, 2**31 - 1))
        length = self.lengths(agent).get(name, 0)
        found = self._forget((agent, name))
        if len(found) < min(count, length):
            found = await self._last(agent, name, min(count, length))
        if length == self.lengths(agent).get(name, 0):
            self._remember((agent, name), found[-count:])
        return found[-count:]

    async def page(self, agent: str, name: str, after: int, limit: int) -> list[Message]:
        """Messages are numbered from 1."""
        return await self._select(
            agent, name, _rows.where(messages.c.seq > after).order_by(messages.c.seq).limit(limit)
        )

    async def listing(
        self, agent: str | None, *, idle_since: float | None = None, limit: int | None = None
    ) -> list[dict[str, Any]]:
        """The latest first."""
        query = select(conversations).order_by(conversations.c.updated.desc()).limit(limit)
        query = query if agent is None else query.where(conversations.c.agent == agent)
        query = query if idle_since is None else query.where(conversations.c.updated < idle_since)
        return await self._database.run(lambda db: [_listed(row) for row in db.execute(query)])

    def deleted(self, agent: str, name: str, length: int) -> None:
        """Messages that were appended while the deletion ran begin a new conversation."""
        if (left := self._lengths[agent].pop(name, 0) - length) > 0:
            self._lengths[agent][name] = left
        self._forget((agent, name))

    async def by_request(self, agent: str, name: str, key: str) -> list[Message]:
        """The messages of the turn that carried this idempotency key."""
        return await self._select(agent, name, _rows.where(messages.c.request_key == key).order_by(messages.c.seq))

    async def by_turn(self, agent: str, name: str, turn: str) -> list[Message]:
        return await self._select(agent, name, _rows.where(messages.c.turn == turn).order_by(messages.c.seq))

    async def _last(self, agent: str, name: str, count: int) -> list[Message]:
        return (await self._select(agent, name, _rows.order_by(messages.c.seq.desc()).limit(count)))[::-1]

    async def _select(self, agent: str, name: str, query: Select[Any]) -> list[Message]:
        which = {"of_agent": agent, "of_name": name}
        return await self._database.run(lambda db: [Message.from_row(row) for row in db.execute(query, which)])

    def _append(
        self, agent: str, name: str, new: Sequence[Message], send: Callable[[str, _Write], Future[None]]
    ) -> asyncio.Future[None]:
        def take_back(done: asyncio.Future[None]) -> None:
            if done.exception():
                self.deleted(agent, name, len(new))

        sent = send(f"conversation {agent}/{name}", self._begin_append(agent, name, new))
        written = asyncio.wrap_future(sent, loop=self._loop)
        written.add_done_callback(take_back)
        return written

    def _begin_append(self, agent: str, name: str, new: Sequence[Message]) -> _Write:
        self._lengths[agent][name] = self._lengths[agent].get(name, 0) + len(new)
        if (agent, name) in self._tails:
            self._remember((agent, name), [*self._forget((agent, name)), *new])

        def write(connection: Connection) -> None:
            now = time.time()
            grown = connection.execute(
                _grow, {"of_agent": agent, "of_name": name, "more": len(new), "now": now}
            ).first()
            if grown is None:
                first = insert(conversations).values(agent=agent, name=name, length=len(new), updated=now)
                grown = connection.execute(first.returning(conversations.c.id, conversations.c.length)).one()
            numbered = enumerate(new, grown.length - len(new) + 1)
            connection.execute(_add, [{**m.as_row(), "conversation": grown.id, "seq": seq} for seq, m in numbered])

        return write

    def _remember(self, key: tuple[str, str], tail: list[Message]) -> None:
        self._forget(key)
        weight = sum(len(message.content) for message in tail) + _CHARS_PER_MESSAGE * (len(tail) + 1)
        self._tails[key] = tail, weight
        self._cached_chars += weight
        while self._cached_chars > _CACHED_CHARS:
            self._forget(next(iter(self._tails)))

    def _forget(self, key: tuple[str, str]) -> list[Message]:
        tail, weight = self._tails.pop(key, ([], 0))
        self._cached_chars -= weight
        return tail


def _listed(row: Row[Any]) -> dict[str, Any]:
    updated = datetime.fromtimestamp(row.updated, UTC).isoformat(timespec="milliseconds")
    return {"agent": row.agent, "id": row.name, "messages": row.length, "updated": updated}
