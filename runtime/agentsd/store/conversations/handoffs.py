"""The conversations that are left to a person."""

import time
from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select, update

from agentsd.errors import NotFound
from agentsd.store.conversations.log import ConversationLink
from agentsd.store.conversations.watch import ConversationWatch
from agentsd.store.database import Database
from agentsd.store.tables import DELETED, conversations, handoffs, is_named
from agentsd.util.shapes import Time, iso_time

_ALL = select(handoffs, *(conversations.c[name] for name in ("agent", "name", "user", "updated"))).join(conversations)


class HandoffDict(ConversationLink):
    """A conversation that waits for a person, or that one has."""

    user: str | None
    reason: str
    """The agent's. Empty if a person took the conversation over unasked."""
    person: str | None
    """Who has it. Null until someone takes it."""
    since: Time
    updated: Time
    """The time of its last message."""


class Handoffs:
    """The stored hand-offs."""

    def __init__(self, database: Database, watch: ConversationWatch) -> None:
        self._database, self._watch = database, watch
        self._may_have_any = True  # Most deployments never have one, and their turns need no query.

    async def load(self) -> None:
        """Learns whether there is any."""
        self._may_have_any = self._database.shared or bool(await self.all())

    async def get(self, agent: str, name: str) -> HandoffDict | None:
        """A conversation's hand-off, if it has one."""
        return await self._database.run(lambda db: read_handoff(db, agent, name)) if self._may_have_any else None

    async def all(self) -> list[HandoffDict]:
        """All of them, oldest first."""
        query = _ALL.where(conversations.c.agent != DELETED).order_by(handoffs.c.since)
        return await self._database.run(lambda db: [*map(_describe, db.execute(query))])

    async def begin(self, agent: str, name: str, *, reason: str = "", person: str | None = None) -> bool:
        """Leaves a conversation to this person, or to any. False if it was so already. Raises `NotFound`."""

        def write(db: Connection) -> bool:
            row = db.scalar(select(conversations.c.id).where(is_named(agent, name)))
            if row is None:
                raise NotFound(f"{agent} has no conversation {name[:200]!r}")
            if (old := read_handoff(db, agent, name)) is None:
                db.execute(insert(handoffs).values(conversation=row, reason=reason, person=person, since=time.time()))
            elif person not in (None, old["person"]):
                db.execute(update(handoffs).where(handoffs.c.conversation == row).values(person=person))
            return old is None or person not in (None, old["person"])

        self._may_have_any = True
        has_changed = await self._database.write(f"conversation {agent}/{name}", write)
        self._watch.changed(agent, name)
        return has_changed

    async def end(self, agent: str, name: str) -> bool:
        """Gives a conversation back to its agent. False if the agent had it."""
        query = delete(handoffs).where(
            handoffs.c.conversation.in_(select(conversations.c.id).where(is_named(agent, name)))
        )
        count = await self._database.write(f"conversation {agent}/{name}", lambda db: db.execute(query).rowcount)
        return bool(count)


def read_handoff(db: Connection, agent: str, name: str) -> HandoffDict | None:
    """A conversation's hand-off, within the caller's transaction."""
    row = db.execute(_ALL.where(is_named(agent, name))).first()
    return _describe(row) if row else None


def _describe(row: Row[Any]) -> HandoffDict:
    return {
        "agent": row.agent,
        "id": row.name,
        "user": row.user or None,
        "reason": row.reason,
        "person": row.person,
        "since": iso_time(row.since),
        "updated": iso_time(row.updated),
    }
