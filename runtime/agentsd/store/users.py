"""Lists the users of whom conversations or memories are stored."""

from typing import Any

from sqlalchemy import Connection, Row, Text, func, literal_column, select, union_all

from agentsd.store.memory import user_scope
from agentsd.store.paging import Page, read_page
from agentsd.store.tables import attributions, conversations, memories
from agentsd.util.shapes import Time, TypedDict, iso_time


class UserDict(TypedDict):
    """A user, with the counts of what is stored."""

    id: str
    conversations: int
    memories: int
    updated: Time


def list_users(db: Connection, containing: str, limit: int, offset: int) -> Page[UserDict]:
    """The users whose id contains a text, whatever its case. The most recently active comes first."""
    if not containing.isprintable():
        return Page([], 0)
    scope_prefix = user_scope("")
    one: Any = literal_column("1")
    zero: Any = literal_column("0")
    from_conversations = select(
        conversations.c.user.label("id"), one.label("conversations"), zero.label("memories"), conversations.c.updated
    ).where(conversations.c.user != "")
    user = func.substr(memories.c.scope, len(scope_prefix) + 1, type_=Text)
    from_memories = select(user, zero, one, memories.c.created).where(memories.c.scope.startswith(scope_prefix))
    same = (attributions.c.agent == conversations.c.agent) & (attributions.c.conversation == conversations.c.name)
    from_shared: Any = (
        select(attributions.c.user, one, zero, func.max(conversations.c.updated))
        .join(conversations, same & attributions.c.is_speaker)
        .group_by(attributions.c.user, conversations.c.id)
    )
    stored = union_all(from_conversations, from_memories, from_shared).subquery()
    updated = func.max(stored.c.updated).label("updated")
    counts = (func.sum(stored.c[name]).label(name) for name in ("conversations", "memories"))
    query = (
        select(stored.c.id, *counts, updated)
        .where(stored.c.id.icontains(containing, autoescape=True))
        .group_by(stored.c.id)
        .order_by(updated.desc(), stored.c.id)
    )
    rows, total = read_page(db, query, limit, offset)
    return Page([*map(_describe, rows)], total)


def _describe(row: Row[Any]) -> UserDict:
    updated = iso_time(row.updated)
    return {"id": row.id, "conversations": row.conversations, "memories": row.memories, "updated": updated}
