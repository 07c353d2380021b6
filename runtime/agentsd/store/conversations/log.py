"""The append-only message log."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from sqlalchemy import Connection, Row, Select, bindparam, func, select, update

from agentsd.conversation.graph_state import GraphState, StoredState, starting_state
from agentsd.conversation.message import Message
from agentsd.store.conversations.appending import ALIAS_PREFIX, Append
from agentsd.store.conversations.delegate_links import read_first_caller, read_linked, row_of_caller
from agentsd.store.conversations.graph_states import StateRow, as_states, read_rows, write_state
from agentsd.store.conversations.lengths import Lengths
from agentsd.store.conversations.owner import NOBODY, Owner
from agentsd.store.conversations.tails import Tail, Tails
from agentsd.store.conversations.watch import ConversationWatch
from agentsd.store.database import Database
from agentsd.store.tables import DELETED, conversations, is_named, messages
from agentsd.util.shapes import Time, TypedDict, iso_time

_Write = Callable[[Connection], int]  # It returns the new length.
DEFAULT_CONVERSATION = "default"
_AT_ONCE = 500
_LAST_SEQ = 2**31 - 1

_named = (conversations.c.agent == bindparam("of_agent")) & (conversations.c.name == bindparam("of_name"))
_owner_columns = (conversations.c.user, conversations.c.shared)
_lengths = select(conversations.c.agent, conversations.c.name, conversations.c.length, *_owner_columns)
_counts = select(conversations.c.agent, conversations.c.length, func.count()).group_by(
    conversations.c.agent, conversations.c.length
)
_in_conversation = messages.c.conversation == select(conversations.c.id).where(_named).scalar_subquery()
_rows = select(messages).where(_in_conversation)
_owner = select(*_owner_columns).where(_named)
_before = (
    _rows.where(messages.c.seq < bindparam("end"), messages.c.retracted.is_(None))
    .order_by(messages.c.seq.desc())
    .limit(bindparam("count"))
)
_of_request = messages.c.request_key == bindparam("key")
_by_request = _rows.where(_of_request).order_by(messages.c.seq)
_forget_request = update(messages).where(_in_conversation, _of_request).values(request_key=None)


_Report = TypeVar("_Report", bound=Mapping[str, Any])


class ConversationLink(TypedDict):
    """Names a conversation."""

    agent: str
    id: str


class StoredConversation(ConversationLink):
    """A conversation's length, last change and user."""

    messages: int
    """How many it has."""
    updated: Time
    user: str | None


class Conversations:
    """Reads and appends to the message log. Its cache of lengths and recent messages belongs to the event loop."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._loop: asyncio.AbstractEventLoop | None = None
        self.lengths = Lengths()
        self.watch = ConversationWatch()
        self._tails = Tails()
        self._owners: dict[tuple[str, str], Owner] = {}

    async def load(self) -> None:
        """Reads the lengths and owners. In a cluster, where they soon go stale, only what a status needs."""
        self._loop = asyncio.get_running_loop()
        query = _lengths.where(conversations.c.name == DEFAULT_CONVERSATION) if self._database.shared else _lengths
        rows, counts = await self._database.run(lambda db: (db.execute(query).all(), db.execute(_counts).all()))
        self.lengths.load((row[:3] for row in rows), counts)
        self._owners = {
            (agent, name): Owner(user, bool(shared))
            for agent, name, _, user, shared in rows
            if user is not None or shared
        }

    async def length(self, agent: str, name: str) -> int:
        """The number of messages in a conversation, read from the database."""
        query = select(conversations.c.length).where(is_named(agent, name))
        return await self._database.run(lambda db: db.scalar(query)) or 0

    def renamed(self, old: str, new: str) -> None:
        """Updates the cache after an agent was renamed."""
        for name in self.lengths.rename(old, new):
            self._tails.drop(old, name)
            if (owner := self._owners.pop((old, name), None)) is not None:
                self._owners[new, name] = owner

    async def append(
        self,
        agent: str,
        name: str,
        new: Sequence[Message],
        retract: Collection[int] = (),
        owner: Owner = NOBODY,
        state: GraphState | None = None,
    ) -> None:
        """Appends messages, and returns once they are on disk. The same step marks those to `retract`, by `seq`.

        A conversation that is new, or is nobody's, becomes `owner`'s. A graph's `state` is stored with the messages.
        """
        if owner != NOBODY:
            self._owners[agent, name] = owner
        await asyncio.shield(self._append(Append(agent, name, new, retract, owner, state), self._database.submit))
        if new[-1].is_answer:
            self.watch.changed(agent, name)

    async def graph_states(self, agent: str, name: str) -> list[StoredState]:
        """The states that the agent's graph has left in a conversation, newest first."""

        def read(db: Connection) -> tuple[list[StateRow], list[StoredState]]:
            return (rows := read_rows(db, agent, name)), as_states(rows)

        tail = self._tails.get(agent, name)
        if tail and tail.states is not None:
            return as_states(tail.states)
        rows, states = await self._database.run(read)
        if tail and tail is self._tails.get(agent, name):  # Nothing has been written meanwhile.
            self._tails.put(agent, name, tail._replace(states=rows))
        return states

    async def graph_state(self, agent: str, name: str) -> GraphState:
        """The state that the conversation's next turn would begin with."""
        return starting_state(await self._database.read(lambda db: as_states(read_rows(db, agent, name)))).state

    async def save_graph_state(self, agent: str, name: str, commit: str, state: GraphState) -> None:
        """Stores the state of the turn that wrote the conversation's last message."""

        def write(db: Connection) -> None:
            row = db.execute(select(conversations.c.id, conversations.c.length).where(is_named(agent, name))).one()
            write_state(db, row.id, row.length, commit, state)

        self._tails.forget_states(agent, name)
        await self._database.write(f"conversation {agent}/{name}", write)

    async def owner(self, agent: str, name: str) -> Owner | None:
        """Whose a conversation is. None if it is not stored."""
        if not self._database.shared:
            return self._owners.get((agent, name), NOBODY) if self.lengths.of(agent, name) else None
        row = await self._database.run(lambda db: db.execute(_owner, {"of_agent": agent, "of_name": name}).first())
        return Owner(row.user, bool(row.shared)) if row else None

    async def was_triggered(self, agent: str, name: str) -> bool:
        """True if a trigger has had a turn in a conversation."""
        query, which = _rows.where(messages.c.request_key.startswith("delivery:")), {"of_agent": agent, "of_name": name}
        return await self._database.run(lambda db: db.execute(query.limit(1), which).first() is not None)

    async def alias(self, agent: str, name: str) -> str | None:
        """What stands for a user's conversation in commits."""
        query = select(conversations.c.alias).where(is_named(agent, name))
        return await self._database.run(lambda db: db.execute(query).scalar())

    async def resolve_aliases(self, entries: list[_Report]) -> list[_Report]:
        """Reports of commits, with the real `conversation` of each, unless that has been deleted."""
        aliases = {name for each in entries if (name := each.get("conversation") or "").startswith(ALIAS_PREFIX)}
        if not aliases:
            return [*entries]
        query = select(conversations.c.alias, conversations.c.name).where(conversations.c.alias.in_(aliases))
        real = await self._database.run(lambda db: {row.alias: {"conversation": row.name} for row in db.execute(query)})
        return [cast(_Report, {**each, **real.get(each.get("conversation"), {})}) for each in entries]

    def append_soon(self, agent: str, name: str, new: Sequence[Message]) -> None:
        """Appends without waiting. Whatever is asked afterwards sees the messages."""
        self._append(Append(agent, name, new), self._database.enqueue)

    async def tail(self, agent: str, name: str, count: int) -> list[Message]:
        """The last `count` messages that are not retracted."""
        if self._database.shared:  # Another node may have written since.
            return await self.before(agent, name, _LAST_SEQ, count)
        length = self.lengths.of(agent, name)
        known = self._tails.get(agent, name) or Tail([], is_whole=not length)
        if len(known.messages) < count and not known.is_whole:
            found = await self.before(agent, name, _LAST_SEQ, count)
            known = Tail(found, is_whole=len(found) < count)
        if length == self.lengths.of(agent, name):
            is_whole = known.is_whole and len(known.messages) <= count
            self._tails.put(agent, name, Tail(known.messages[-count:], is_whole, known.states))
        return known.messages[-count:]

    async def before(self, agent: str, name: str, seq: int, count: int) -> list[Message]:
        """The last `count` messages before number `seq` that are not retracted."""
        return (await self._select(agent, name, _before, end=seq, count=min(count, _LAST_SEQ)))[::-1]

    async def page(self, agent: str, name: str, after: int, limit: int) -> list[Message]:
        """Up to `limit` messages after number `after`, retracted ones included. Messages are numbered from 1."""
        query = _rows.where(messages.c.seq > after).order_by(messages.c.seq).limit(limit)
        return await self._database.read(partial(_messages, query, {"of_agent": agent, "of_name": name}))

    async def whole(self, agent: str, name: str) -> list[Message]:
        """All of a conversation's messages, retracted ones included."""
        return await self.page(agent, name, 0, _LAST_SEQ)

    async def listing(self, agent: str | None, name: str | None = None) -> list[StoredConversation]:
        """A summary of each conversation of one agent or of all, or of the one that is named. The latest come first."""
        which = [conversations.c.agent != DELETED if agent is None else conversations.c.agent == agent]
        which += [] if name is None else [conversations.c.name == name]
        newest = select(conversations.c.id).where(*which).order_by(conversations.c.updated.desc())
        ids = await self._database.read(lambda db: [*db.scalars(newest)])
        found = []
        for start in range(0, len(ids), _AT_ONCE):  # All rows at once would keep the turns from the interpreter.
            found += await self._database.read(partial(_described, ids[start : start + _AT_ONCE]))
        return found

    async def idle(self, since: float) -> AsyncIterator[tuple[str, str]]:
        """The agent and name of each conversation whose last message is older than that."""
        query = select(conversations.c.id, conversations.c.agent, conversations.c.name).order_by(conversations.c.id)
        query = query.where(conversations.c.updated < since, conversations.c.agent != DELETED).limit(_AT_ONCE)
        last = 0
        while rows := await self._database.read(lambda db: db.execute(query.where(conversations.c.id > last)).all()):  # noqa: B023
            last = rows[-1].id
            for row in rows:
                yield row.agent, row.name

    def deleted(self, agent: str, name: str, length: int) -> None:
        """Updates the cache after a conversation's deletion. Messages appended meanwhile begin a new conversation."""
        known = max(length, self.lengths.of(agent, name))
        self.lengths.change(agent, name, known, known - length)
        if known == length:
            self._owners.pop((agent, name), None)
        self._tails.drop(agent, name)

    def rewritten(self, agent: str, name: str) -> None:
        """Updates the cache after stored messages of a conversation have changed."""
        self._tails.drop(agent, name)

    async def by_request(self, agent: str, name: str, key: str) -> list[Message]:
        """The messages of the turn that carried this idempotency key."""
        return await self._select(agent, name, _by_request, key=key)

    async def by_turn(self, agent: str, name: str, turn: str) -> list[Message]:
        """The messages of the turn with this id."""
        return await self._select(agent, name, _rows.where(messages.c.turn == turn).order_by(messages.c.seq))

    async def linked(self, agent: str, name: str) -> tuple[str | None, list[str]]:
        """The name of the delegates' conversations for this one, or None if it is not stored, and those delegates."""
        return await self._database.run(lambda db: read_linked(db, agent, name))

    async def asked_in(self, agent: str, name: str) -> tuple[str, str]:
        """The agent and conversation for which a delegate's conversation answers, through any chain of delegates."""
        if row_of_caller(name) is None:
            return agent, name
        return await self._database.run(lambda db: read_first_caller(db, agent, name))

    async def forget_request(self, agent: str, name: str, key: str) -> None:
        """Takes a request's key off its messages, so that no retry finds them."""
        which = {"of_agent": agent, "of_name": name, "key": key}
        await self._database.write(f"conversation {agent}/{name}", lambda db: db.execute(_forget_request, which))
        if tail := self._tails.get(agent, name):
            tail.messages[:] = [replace(it, request_key=None) if it.request_key == key else it for it in tail.messages]

    async def _select(self, agent: str, name: str, query: Select[Any], **values: object) -> list[Message]:
        which = {"of_agent": agent, "of_name": name, **values}
        return await self._database.run(partial(_messages, query, which))

    def _append(self, append: Append, send: Callable[[str, _Write], Future[int]]) -> asyncio.Future[int]:
        """Updates the cache at once, sends the write, and mends the cache if that turns out otherwise."""
        agent, name, new = append.agent, append.name, append.new
        before = self.lengths.of(agent, name)
        self.lengths.change(agent, name, before, expected := before + len(new))
        if append.retract:
            self._tails.drop(agent, name)
        self._tails.extend(agent, name, new, before + 1, append.state)

        def settle(done: asyncio.Future[int]) -> None:
            if done.exception():
                self.deleted(agent, name, len(new))
            elif self._database.shared and (length := done.result()) != expected:  # Another node has had it.
                self.lengths.change(agent, name, expected, expected - len(new))
                self.lengths.change(agent, name, length - len(new), length)

        sent = send(f"conversation {agent}/{name}", append.write)
        written = asyncio.wrap_future(sent, loop=self._loop)
        written.add_done_callback(settle)
        return written


def describe_conversation(row: Row[Any]) -> StoredConversation:
    """A conversation's row as JSON."""
    updated = iso_time(row.updated)
    return {"agent": row.agent, "id": row.name, "messages": row.length, "updated": updated, "user": row.user or None}


def _described(ids: Sequence[int], db: Connection) -> list[StoredConversation]:
    """The conversations with these ids, in that order, less those that have been deleted since."""
    rows = {row.id: row for row in db.execute(select(conversations).where(conversations.c.id.in_(ids)))}
    return [describe_conversation(rows[each]) for each in ids if each in rows and rows[each].agent != DELETED]


def _messages(query: Select[Any], values: dict[str, object], db: Connection) -> list[Message]:
    return [Message.from_row(row) for row in db.execute(query, values)]
