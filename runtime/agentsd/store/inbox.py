"""What triggers have accepted. A delivery keeps its body until it is done, and its key for a week more."""

import json
import time
import uuid
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from agentsd.errors import Overloaded
from agentsd.store.database import Database
from agentsd.store.tables import deliveries

REMEMBERED_SECONDS = 7 * 24 * 3600
_waiting = deliveries.c.body.is_not(None)


@dataclass(frozen=True)
class Delivery:
    id: int
    text: str  # the message, fixed on arrival, so that a second attempt is the same turn
    chain: list[str]  # the triggers that led to it
    request_key: str
    attempts: int


def _of(agent: str, trigger: str) -> ColumnElement[bool]:
    return (deliveries.c.agent == agent) & (deliveries.c.trigger == trigger)


class Inbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, agent: str, trigger: str, key: str, text: str, chain: list[str], room: int) -> bool:
        """False for a key that has been here before. Raises `Overloaded` if `room` deliveries wait."""
        body = json.dumps({"text": text, "chain": chain, "request_key": f"delivery:{uuid.uuid4().hex}"})

        def write(db: Connection) -> bool:
            if db.execute(select(deliveries.c.id).where(_of(agent, trigger), deliveries.c.key == key)).first():
                return False
            if db.execute(select(func.count()).where(_of(agent, trigger), _waiting)).scalar_one() >= room:
                raise Overloaded(f"the trigger {trigger} has {room:,} waiting already, which is the limit")
            row = {"agent": agent, "trigger": trigger, "key": key, "body": body, "attempts": 0, "created": time.time()}
            db.execute(insert(deliveries).values(row))
            return True

        return await self._database.run(write)

    async def has_fired(self, agent: str, trigger: str) -> bool:
        query = select(deliveries.c.id).where(_of(agent, trigger)).limit(1)
        return await self._database.run(lambda db: db.execute(query).first() is not None)

    async def waiting(self) -> list[tuple[str, str]]:
        query = select(deliveries.c.agent, deliveries.c.trigger).where(_waiting).distinct()
        return await self._database.run(lambda db: [(row.agent, row.trigger) for row in db.execute(query)])

    async def next(self, agent: str, trigger: str) -> Delivery | None:
        query = select(deliveries).where(_of(agent, trigger), _waiting).order_by(deliveries.c.id).limit(1)
        row = await self._database.run(lambda db: db.execute(query).first())
        return Delivery(row.id, attempts=row.attempts, **json.loads(row.body)) if row else None

    async def set_attempts(self, delivery: Delivery, attempts: int) -> None:
        await self._update(delivery, attempts=attempts)

    async def finish(self, delivery: Delivery) -> None:
        await self._update(delivery, body=None)

    async def prune(self) -> None:
        old = deliveries.c.created < time.time() - REMEMBERED_SECONDS
        await self._database.run(lambda db: db.execute(delete(deliveries).where(old, ~_waiting)))

    async def _update(self, delivery: Delivery, **values: int | None) -> None:
        await self._database.run(
            lambda db: db.execute(update(deliveries).where(deliveries.c.id == delivery.id), values)
        )
