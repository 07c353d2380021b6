"""Memories, with ranked full-text search."""

import itertools
import json
import time
from collections.abc import Sequence
from typing import Any, NotRequired, cast

from sqlalchemy import Connection, Select, bindparam, delete, func, insert, select, union, update

from agentsd.errors import Overloaded
from agentsd.store.database import Database
from agentsd.store.erasure.attributions import turns_spoken_by, turns_that_left_words_of, turns_with_words_of
from agentsd.store.paging import Page, read_page
from agentsd.store.sqlite.wipes_owed import owe_wipe
from agentsd.store.tables import conversations, memories
from agentsd.store.text_search import memory_index
from agentsd.store.text_search.terms import query_terms, stored_terms
from agentsd.util.shapes import Time, TypedDict, iso_time

WHOLE_AGENT = ""
"""The scope that all of an agent's conversations share. Any other is a user's, or a conversation's name."""

_OF_USER = "\x1fuser:"  # No conversation's name has a control character.
_AT_ONCE = 20
_ANY = select(memories.c.id).where(memories.c.agent == bindparam("agent")).limit(1)


class MemoryDict(TypedDict):
    """Something that an agent remembers."""

    id: int
    content: str
    tags: list[str]
    conversation: str | None
    """The one conversation that it is for."""
    user: NotRequired[str]
    """The one user that it is for."""
    created: Time


class UserMemory(MemoryDict):
    """A memory of a user, with the agent that has it."""

    agent: str


def user_scope(user: str) -> str:
    """The scope of one user's memories."""
    return _OF_USER + user


class Memory:
    """The agents' long-term memories in the database."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._agents: set[str] = set()

    async def load(self) -> None:
        """Notes which agents have memories, so that a search for any other needs no query."""
        found = await self._database.run(lambda db: set(db.scalars(select(memories.c.agent).distinct())))
        self._agents |= found

    async def store(
        self, agent: str, scope: str, content: str, tags: Sequence[str], room: int, turn: str | None = None
    ) -> int:
        """Stores a memory, and returns its id. A duplicate keeps its id. Raises `Overloaded` past `room` entries."""
        body = json.dumps({"content": content, "tags": list(tags)})
        mine = (memories.c.agent == agent, memories.c.scope == scope)

        def write(db: Connection) -> int:
            if known := db.scalar(select(memories.c.id).where(*mine, memories.c.body == body)):
                return int(known)
            if db.execute(select(func.count()).where(*mine)).scalar_one() >= room:
                raise Overloaded(f"memory is full at {room:,} entries; forget some first")
            row = insert(memories).values(agent=agent, scope=scope, body=body, created=time.time(), turn=turn)
            new = db.execute(row.returning(memories)).one()
            memory_index.add(db, [new])
            return int(new.id)

        self._agents.add(agent)
        return await self._database.write(f"memory {agent}", write)

    async def search(
        self, agent: str, scope: str | None, query: str, limit: int, *, common: bool = True
    ) -> list[MemoryDict]:
        """The memories that match, best first; for an empty query, the newest. A scope of None is every scope."""
        if not await self._has_any(agent):
            return []
        words = query_terms(query, common=common)
        if query.strip() and not words:
            return []

        def read(db: Connection) -> list[MemoryDict]:
            return [_entry(row) for row in db.execute(_best_first(db, agent, scope, words).limit(limit))]

        return await self._database.read(read, for_turn=True)

    async def page(self, agent: str, words: list[str] | None, limit: int, offset: int) -> Page[MemoryDict]:
        """A page of the memories in all scopes that have any of `words`, best first; for None, of the newest."""
        if words == [] or not await self._has_any(agent):
            return Page([], 0)

        def read(db: Connection) -> Page[MemoryDict]:
            rows, total = read_page(db, _best_first(db, agent, None, words), limit, offset)
            return Page([*map(_entry, rows)], total)

        return await self._database.read(read)

    async def ids(self, agent: str, scope: str | None) -> list[int]:
        """The ids of the memories in a scope."""
        if not await self._has_any(agent):
            return []
        query = select(memories.c.id).where(*_within(agent, scope)).order_by(memories.c.id)
        return await self._database.run(lambda db: list(db.scalars(query)))

    async def scores(self, agent: str, scope: str | None, words: list[str], limit: int) -> dict[int, float]:
        """The best matches for some words, by id."""
        return await self._database.read(lambda db: memory_index.scores(db, words, agent, scope, limit), for_turn=True)

    async def entries(self, ids: Sequence[int]) -> list[MemoryDict]:
        """These memories, in this order, as far as they still exist."""
        query = select(memories).where(memories.c.id.in_(ids))
        found = await self._database.run(lambda db: {row.id: _entry(row) for row in db.execute(query)})
        return [found[each] for each in ids if each in found]

    async def forget(self, agent: str, scope: str | None, memory_id: int) -> bool:
        """Deletes a memory. False if the agent has none with that id in the scope."""
        which = [*_within(agent, scope), memories.c.id == memory_id]
        return await self._database.write(f"memory {agent}", lambda db: _forget(db, which))

    async def of_user(self, user: str) -> list[UserMemory]:
        """A user's memories, with every agent: her own, her conversations', and those that her turns stored.

        Those that other turns made from her words are left out, since they may tell of other people.
        """
        same = (conversations.c.agent == memories.c.agent) & (conversations.c.name == memories.c.scope)
        in_conversations = select(memories.c.id).join(conversations, same).where(conversations.c.user == user)
        hers = union(*_ids_of(user, turns_spoken_by(user)), in_conversations)
        query = select(memories).where(memories.c.id.in_(hers)).order_by(memories.c.id)
        return await self._database.read(lambda db: [{"agent": row.agent, **_entry(row)} for row in db.execute(query)])

    async def for_everyone_from(self, user: str) -> list[str]:
        """The texts of the memories in an agent's scope that a user stored, or that a review made of her words."""
        which = (memories.c.scope == WHOLE_AGENT, memories.c.turn.in_(turns_that_left_words_of(user)))
        entries = await self._database.run(lambda db: [*map(_entry, db.execute(select(memories).where(*which)))])
        return [" ".join([each["content"], *each["tags"]]) for each in entries]

    async def _has_any(self, agent: str) -> bool:
        """False if the agent has no memories. In a cluster, another node may have stored its first."""
        is_unknown = agent not in self._agents and self._database.shared
        if is_unknown and await self._database.run(lambda db: db.scalar(_ANY, {"agent": agent})) is not None:
            self._agents.add(agent)
        return agent in self._agents


class ScratchMemory:
    """A throwaway `Memory` for a test conversation. It begins empty, and ranks by shared words."""

    def __init__(self) -> None:
        self._entries: dict[int, dict[str, Any]] = {}
        self._ids = itertools.count(1)

    async def store(
        self, agent: str, scope: str, content: str, tags: Sequence[str], room: int, turn: str | None = None
    ) -> int:
        """Keeps a memory, and returns its id."""
        new = next(self._ids)
        self._entries[new] = {"id": new, "content": content, "tags": list(tags)}
        return new

    async def search(
        self, agent: str, scope: str | None, query: str, limit: int, *, common: bool = True
    ) -> list[dict[str, Any]]:
        """The memories that share the most words with the query; for an empty query, the newest."""
        words = set(query_terms(query, common=common))

        def score(entry: dict[str, Any]) -> int:
            return len(words.intersection(stored_terms(" ".join([entry["content"], *entry["tags"]]))))

        found = [entry for entry in reversed(self._entries.values()) if score(entry) or not query.strip()]
        return sorted(found, key=score, reverse=True)[:limit]

    async def forget(self, agent: str, scope: str | None, memory_id: int) -> bool:
        """Deletes a memory. False if there is none with that id."""
        return self._entries.pop(memory_id, None) is not None


def hide_scope(db: Connection, agent: str, scope: str, nobody: str) -> None:
    """Gives an agent's memories in one scope to a name that no agent has. They keep the scope, as the index does."""
    db.execute(update(memories).where(*_within(agent, scope)).values(agent=nobody, turn=None))


def forget_some(db: Connection, *, agent: str | None = None, scope: str | None = None) -> bool:
    """Deletes a few of an agent's memories, or of those in a scope with any agent. False if there was none."""
    which = [memories.c.scope == scope] if agent is None else _within(agent, None)
    return _forget(db, [memories.c.id.in_(select(memories.c.id).where(*which).limit(_AT_ONCE))])


def forget_user(db: Connection, user: str) -> None:
    """Deletes a user's own memories, and those made from her words, within the caller's transaction."""
    _forget(db, [memories.c.id.in_(union(*_ids_of(user, turns_with_words_of(user))))])


def _best_first(db: Connection, agent: str, scope: str | None, words: list[str] | None) -> Select[Any, Any]:
    """A query for the memories that have any of `words`, each with its `score`. Without words, for the newest."""
    if words:
        return memory_index.matching(db, words, agent, scope)
    return select(memories).where(*_within(agent, scope)).order_by(memories.c.id.desc())


def _ids_of(user: str, turns: Select[Any]) -> list[Select[Any]]:
    """Queries for a user's own memories, and for those of some turns. Apart, each can use its index."""
    ids = select(memories.c.id)
    return [ids.where(memories.c.scope == user_scope(user)), ids.where(memories.c.turn.in_(turns))]


def _forget(db: Connection, which: list[Any]) -> bool:
    gone = db.execute(delete(memories).where(*which).returning(memories.c.id, memories.c.scope, memories.c.body)).all()
    if gone:
        memory_index.remove(db, gone)
        owe_wipe(db, (row.scope.removeprefix(_OF_USER) for row in gone if row.scope.startswith(_OF_USER)))
    return bool(gone)


def _within(agent: str, scope: str | None) -> list[Any]:
    return [memories.c.agent == agent, *([] if scope is None else [memories.c.scope == scope])]


def _entry(row: Any) -> MemoryDict:
    created = iso_time(row.created, "seconds")
    user = row.scope.removeprefix(_OF_USER) if row.scope.startswith(_OF_USER) else None
    place = {"conversation": None if user else row.scope or None, **({"user": user} if user else {})}
    return cast(MemoryDict, {"id": row.id, **json.loads(row.body), **place, "created": created})
