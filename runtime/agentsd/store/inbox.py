"""The durable queue of trigger deliveries. Each keeps its body until it is done, and its key for a week more."""

import json
import time
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from agentsd.errors import Overloaded
from agentsd.store.database import Database
from agentsd.store.tables import deliveries, is_waiting

REMEMBERED_SECONDS = 7 * 24 * 3600
LANE = "/"
"""It follows a trigger's name in the name of each of its queues, if it has several."""
_NOTE = "note "  # A row whose trigger begins so is no delivery. Its key is a value that is kept for a week.
_ARMED = "armed:"  # A row with such a key is no delivery. It says since when a schedule has been in force.
_armed = deliveries.c.key.startswith(_ARMED)


@dataclass(frozen=True)
class Firing:
    """One firing of a trigger, stored until its turn has run."""

    id: int
    text: str  # the message, fixed on arrival, so that a second attempt is the same turn
    chain: list[str]  # the triggers that led to it
    request_key: str
    attempts: int
    key: str  # what tells it from a duplicate
    created: float
    slack: Mapping[str, Any] | None = None  # what a Slack trigger is to do, with the `user` whose it is


def _of(agent: str, trigger: str) -> ColumnElement[bool]:
    return (deliveries.c.agent == agent) & (deliveries.c.trigger == trigger)


def _body(text: str, chain: list[str], slack: Mapping[str, Any] | None) -> str:
    if slack:
        return json.dumps({"text": text, "chain": chain, "request_key": f"slack:{uuid.uuid4().hex}", "slack": slack})
    return json.dumps({"text": text, "chain": chain, "request_key": f"delivery:{uuid.uuid4().hex}"})


class Inbox:
    """The queue of deliveries for each trigger, with duplicates dropped by key."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(
        self,
        agent: str,
        trigger: str,
        key: str,
        text: str,
        chain: list[str],
        room: int | None,
        slack: Mapping[str, Any] | None = None,
    ) -> bool:
        """Queues a delivery, or returns False for a key seen before. Raises `Overloaded` if `room` deliveries wait."""
        body, (name, has_lanes, _) = _body(text, chain, slack), trigger.partition(LANE)
        lanes = (deliveries.c.agent == agent) & deliveries.c.trigger.startswith(name + LANE, autoescape=True)
        waiting = select(func.count()).where(lanes if has_lanes else _of(agent, trigger), is_waiting)

        def write(db: Connection) -> bool:
            if db.execute(select(deliveries.c.id).where(_of(agent, trigger), deliveries.c.key == key)).first():
                return False
            if room is not None and db.execute(waiting).scalar_one() >= room:
                raise Overloaded(f"the trigger {name} has {room:,} waiting already, which is the limit")
            row = {"agent": agent, "trigger": trigger, "key": key, "body": body, "attempts": 0, "created": time.time()}
            db.execute(insert(deliveries).values(row))
            return True

        return await self._database.write(f"inbox {agent}/{trigger}", write)

    async def note(self, agent: str, name: str, value: str) -> None:
        """Keeps a value for a week, unless the name has one. It must be an id, since no erasure looks here."""

        def write(db: Connection) -> None:
            if not db.execute(select(deliveries.c.id).where(_of(agent, _NOTE + name))).first():
                row = {"agent": agent, "trigger": _NOTE + name, "key": value, "attempts": 0, "created": time.time()}
                db.execute(insert(deliveries).values(row))

        await self._database.write(f"inbox {agent}/{_NOTE}{name}", write)

    async def noted(self, agent: str, name: str) -> str | None:
        """The value that `note` has kept."""
        query = select(deliveries.c.key).where(_of(agent, _NOTE + name))
        return await self._database.run(lambda db: db.execute(query).scalar())

    async def forget(self, user: str) -> bool:
        """Drops what waits from and for a Slack user. False if nothing did."""
        query = select(deliveries.c.id, deliveries.c.body).where(is_waiting, deliveries.c.trigger.contains(LANE))

        def write(db: Connection) -> bool:
            hers = [row.id for row in db.execute(query) if json.loads(row.body)["slack"]["user"] == user]
            if hers:
                db.execute(update(deliveries).where(deliveries.c.id.in_(hers)).values(body=None))
            return bool(hers)

        return await self._database.write("inbox", write)

    async def arm(self, agent: str, trigger: str, schedule: str, now: float, *, afresh: bool) -> float:
        """Records a trigger's schedule, and returns since when it has had it: `now` if it is new, or if `afresh`."""
        key = _ARMED + schedule

        def write(db: Connection) -> float:
            since = db.scalar(select(deliveries.c.created).where(_of(agent, trigger), deliveries.c.key == key))
            if since is not None and not afresh:
                return float(since)
            db.execute(delete(deliveries).where(_of(agent, trigger), _armed))
            db.execute(insert(deliveries).values(agent=agent, trigger=trigger, key=key, attempts=0, created=now))
            return now

        return await self._database.write(f"inbox {agent}/{trigger}", write)

    async def waiting(self) -> list[tuple[str, str]]:
        """The agent and name of each trigger that has deliveries waiting."""
        query = select(deliveries.c.agent, deliveries.c.trigger).where(is_waiting).distinct()
        return await self._database.run(lambda db: [(row.agent, row.trigger) for row in db.execute(query)])

    async def next(self, agent: str, trigger: str) -> Firing | None:
        """A trigger's oldest waiting delivery, or None."""
        query = select(deliveries).where(_of(agent, trigger), is_waiting).order_by(deliveries.c.id).limit(1)
        row = await self._database.run(lambda db: db.execute(query).first())
        if row is None:
            return None
        return Firing(row.id, attempts=row.attempts, key=row.key, created=row.created, **json.loads(row.body))

    async def set_attempts(self, firing: Firing, attempts: int) -> bool:
        """Records how many times a delivery has been tried. False if it no longer waits."""
        return await self._update(firing, attempts=attempts)

    async def reword(self, firing: Firing, text: str) -> None:
        """Replaces a delivery's message, so that its next attempt is a new turn."""
        await self._update(firing, body=_body(text, firing.chain, firing.slack))

    async def finish(self, firing: Firing) -> bool:
        """Marks a delivery as done, and returns False if it was. Its key stays, to catch duplicates."""
        return await self._update(firing, body=None)

    async def prune(self, armed: Collection[tuple[str, str]]) -> None:
        """Forgets old keys, and the schedules of all but the `armed` triggers."""
        old = deliveries.c.created < time.time() - REMEMBERED_SECONDS

        def write(db: Connection) -> None:
            db.execute(delete(deliveries).where(old, ~is_waiting, ~_armed))
            for row in db.execute(select(deliveries).where(old, _armed)).all():
                if (row.agent, row.trigger) not in armed:
                    db.execute(delete(deliveries).where(deliveries.c.id == row.id))

        await self._database.write("inbox", write)

    async def _update(self, firing: Firing, **values: int | str | None) -> bool:
        query = update(deliveries).where(deliveries.c.id == firing.id, is_waiting)
        return await self._database.write(f"delivery {firing.id}", lambda db: db.execute(query, values).rowcount > 0)
