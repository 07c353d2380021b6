"""Deletes a conversation in steps so small that no turn notices them.

The first step takes it from everyone's sight at once, by giving its row to no agent. Later ones remove its messages,
memories, vectors and images, and at last the row. After a crash, anyone may finish those.
"""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Row, delete, select, tuple_, update

from agentsd.store.calls import close_calls
from agentsd.store.conversations.delegate_links import linked_name
from agentsd.store.database import Database, take_lock
from agentsd.store.erasure.attributions import remove_attributions
from agentsd.store.images import remove_images
from agentsd.store.items import forget_scope
from agentsd.store.memory import forget_some, hide_scope
from agentsd.store.sqlite.wipes_owed import owe_wipe, owe_wipe_to
from agentsd.store.tables import DELETED, conversations, image_uses, is_named, messages, vectors
from agentsd.store.text_search.message_index import LOCK, next_batch, unindex

_VECTORS_AT_ONCE = 200
_hidden = select(conversations.c.id).where(conversations.c.agent == DELETED)


def with_delegates(db: Connection, agent: str, name: str, idle_since: float | None) -> list[Row[Any]]:
    """The rows of a conversation and of its delegates' conversations. Empty if it was updated after `idle_since`."""
    idle = [] if idle_since is None else [conversations.c.updated < idle_since]
    rows = list(db.execute(select(conversations).where(is_named(agent, name), *idle)))
    for row in rows:
        rows += db.execute(select(conversations).where(conversations.c.name == linked_name(row.id)))
    return rows


def begin_deletion(db: Connection, rows: Collection[Row[Any]]) -> None:
    """Takes the first step for these conversations, within the caller's transaction."""
    take_lock(db, LOCK)
    for row in rows:
        close_calls(db, row.agent, row.name, row.user or None)
        hide_scope(db, row.agent, row.name, _nobody(row.id))
        forget_scope(db, row.agent, row.name)
        quoted = remove_attributions(db, row.agent, row.name)
        owed_to = " ".join(owe_wipe(db, filter(None, [row.user, *quoted])))  # for the last step
        nobodys = {"agent": DELETED, "name": str(row.id), "user": None, "alias": owed_to, "shared": None, "length": 0}
        db.execute(update(conversations).where(conversations.c.id == row.id).values(nobodys))


async def finish_deletions(database: Database, rows: Collection[int] | None = None) -> None:
    """Takes the later steps of these conversations' deletions, or of all that were begun."""
    for row in await database.run(lambda db: list(db.scalars(_hidden))) if rows is None else rows:
        while await database.write_gently(LOCK, lambda db: _next_step(db, row)):  # noqa: B023 - awaited at once
            pass


def _next_step(db: Connection, row: int) -> bool:
    """True if more is left."""
    if db.scalar(_hidden.where(conversations.c.id == row)) is None:
        return False
    owe_wipe(db)  # A rewrite may have come since the step before.
    if batch := next_batch(db, row, 0):
        unindex(db, row, batch)
        db.execute(delete(messages).where(messages.c.conversation == row, messages.c.seq <= max(batch)))
        if db.execute(select(messages.c.seq).where(messages.c.conversation == row).limit(1)).first():
            return True
    if forget_some(db, agent=_nobody(row)):
        return True
    if image := db.scalar(select(image_uses.c.digest).where(image_uses.c.conversation == row).limit(1)):
        remove_images(db, row, [image])
        return True
    keys = vectors.primary_key.columns
    some = select(*keys).where(vectors.c.conversation == row).limit(_VECTORS_AT_ONCE)
    if db.execute(delete(vectors).where(tuple_(*keys).in_(some))).rowcount == _VECTORS_AT_ONCE:
        return True
    owed_to = db.scalar(delete(conversations).where(conversations.c.id == row).returning(conversations.c.alias))
    owe_wipe_to(db, (owed_to or "").split())  # So her erasure wipes these bytes too, though a rewrite came between.
    return False


def _nobody(row: int) -> str:
    """What stands for the agent of a hidden conversation's memories."""
    return f"(deleted {row})"
