"""The parts of the store, opened and closed together."""

import asyncio
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Row, delete, func, insert, literal, select, update

from agentsd.settings import Settings
from agentsd.store import tables
from agentsd.store.agent_state import AgentState
from agentsd.store.calls import Calls, forget_calls
from agentsd.store.context import Context, Contexts
from agentsd.store.conversations.deletion import begin_deletion, finish_deletions, with_delegates
from agentsd.store.conversations.handoffs import Handoffs
from agentsd.store.conversations.log import Conversations
from agentsd.store.conversations.summaries import Summaries
from agentsd.store.database import Database, take_lock
from agentsd.store.erasure.attributions import (
    Attributions,
    forget_attributions,
    is_in_a_conversation,
    turns_with_words_of,
)
from agentsd.store.evals import EvalRecords
from agentsd.store.feedback import Feedback
from agentsd.store.images import Images
from agentsd.store.inbox import Inbox
from agentsd.store.items import Items
from agentsd.store.journal import Journal, erase_from_journal, erase_quotes
from agentsd.store.memory import Memory, forget_some, forget_user, user_scope
from agentsd.store.named_tokens import NamedTokens, rename_in_tokens
from agentsd.store.people import People
from agentsd.store.rollouts import RolloutEvidence
from agentsd.store.spending import Spending, forget_spending
from agentsd.store.sqlite.wipes_owed import is_small, is_wipe_owed_to, owe_wipe
from agentsd.store.tables import of_family
from agentsd.store.text_search.message_index import MessageIndex
from agentsd.store.tool_marks import ToolMarks, forget_marks
from agentsd.store.user_tokens import UserTokens
from agentsd.store.vectors import Vectors


class Store:
    """All that outlives a revision, in one database."""

    def __init__(self, state_dir: Path, settings: Settings, client: str = "agentsd") -> None:
        """With a database URL in the settings it lies in PostgreSQL, where `client` names its connections."""
        postgres = None
        if url := settings.shared_database():
            from agentsd.store.postgres import Postgres

            postgres = Postgres(url, client)
        self.database = Database(state_dir, postgres)
        self.conversations = Conversations(self.database)
        self.journal = Journal(self.database, settings.max_journal_entries)
        self.spending = Spending(self.database)
        self.agent_state = AgentState(self.database)
        self.inbox = Inbox(self.database)
        self.memory = Memory(self.database)
        self.items = Items(self.database)
        self.images = Images(self.database, settings)
        self.feedback = Feedback(self.database)
        self.rollouts = RolloutEvidence(self.database)
        self.message_index = MessageIndex(self.database)
        self.vectors = Vectors(self.database)
        self.summaries = Summaries(self.database)
        self.calls = Calls(self.database)
        self.tool_marks = ToolMarks(self.database)
        self.attributions = Attributions(self.database)
        self.evals = EvalRecords(self.database)
        self.tokens = NamedTokens(self.database)
        self.user_tokens = UserTokens(self.database)
        self.people = People(self.database)
        self.handoffs = Handoffs(self.database, self.conversations.watch)
        self._contexts = Contexts(self.database)

    async def open(self) -> None:
        """Opens the database, and loads what is kept in memory."""
        await self.database.open()
        for part in (self.conversations, self.spending, self.agent_state, self.memory, self.handoffs, self._contexts):
            await part.load()

    async def refresh(self, agent: str | None = None) -> None:
        """Learns what other nodes have written: all of it, or what a turn of this agent goes by."""
        family = agent and agent.partition(".")[0]
        agent_state = self.agent_state.load(*filter(None, (agent, family)))
        loads = [agent_state, self.spending.load(family), self._contexts.load(agent)]
        await asyncio.gather(*loads, *([] if agent else [self.conversations.load()]))

    async def close(self) -> None:
        """Finishes the writes, and closes the database."""
        self.journal.flush()
        await self.database.close()

    def context(self, agent: str) -> Context:
        """An agent's context."""
        return Context(self._contexts, agent)

    async def knows(self, agent: str) -> bool:
        """Whether anything that must not be lost is stored under this name."""
        queries = [select(table).where(of_family(table, agent)).limit(1) for table in tables.OWNED]
        return await self.database.read(lambda db: any(db.execute(query).first() for query in queries))

    async def delete_conversation(self, agent: str, name: str, idle_since: float | None) -> bool:
        """Deletes a conversation with its memories, its images and its delegates' conversations.

        False if there is none as idle as that. Of its decided calls, the record of the decision stays.
        """
        rows = await self.hide_conversation(agent, name, idle_since)
        await finish_deletions(self.database, rows)
        return bool(rows)

    async def hide_conversation(self, agent: str, name: str, idle_since: float | None) -> list[int]:
        """The first step of `delete_conversation`, which frees the name. Returns the rows for `finish_deletions`."""
        lock, attributed = f"conversation {agent}/{name}", set[int]()

        def write(db: Connection) -> tuple[list[Row[Any]], list[Row[Any]]]:
            rows = with_delegates(db, agent, name, idle_since)
            if claimed := [row for row in rows if row.user and row.claimed_after and row.id not in attributed]:
                return [], claimed  # Their earlier journal entries must become hers first, which takes a search.
            begin_deletion(db, rows)
            return rows, []

        deleted, claimed = await self.database.write(lock, write)
        while claimed:
            for row in claimed:
                await self.journal.attribute_entries(row.agent, row.name, row.user)
                attributed.add(row.id)
            deleted, claimed = await self.database.write(lock, write)
        for row in deleted:
            self.conversations.deleted(row.agent, row.name, row.length)
            self.conversations.watch.changed(row.agent, row.name)
        return [row.id for row in deleted]

    async def forget_user(self, user: str, *, had_data: bool) -> bool:
        """Deletes what is a user's beside the conversations: memories, items, calls, spending and journal entries.

        False, and unfinished, while some other conversation still holds the user's words. A wipe is then due at
        once, unless that is slow and there was nothing of the user's to wipe.
        """

        def write(db: Connection) -> bool:
            take_lock(db, "attributions")
            if is_in_a_conversation(db, user):
                return False
            forget_user(db, user)
            has_left = [forget_calls(db, user), forget_spending(db, user), forget_marks(db, user)]
            erase_from_journal(db, user)
            erase_quotes(db, "turn", turns, among=tables.journal.c.id > searched)
            erase_quotes(db, "turn", set(db.scalars(turns_with_words_of(user))) - turns)
            forget_attributions(db, user)
            if had_data or had_items or any(has_left) or is_wipe_owed_to(db, user) or is_small(db):
                owe_wipe(db, at_once=True)
            return True

        await finish_deletions(self.database)  # Someone else may have begun one of hers.
        # What may be much goes in small steps, which leaves the last one little to do.
        await self.journal.forget(user)
        had_items = await self.items.forget(user)
        turns = await self.attributions.turns_of(user)
        had_items |= await self.evals.forget(turns)
        searched = await self.journal.forget_quotes(turns)
        while await self.database.write_gently("journal", lambda db: forget_some(db, scope=user_scope(user))):
            pass
        return await self.database.write("journal", write)

    async def begin_rename(self, old: str, new: str) -> None:
        """Notes that an agent is about to be renamed."""
        await self.database.run(lambda db: db.execute(insert(tables.renames).values(old=old, new=new)))

    async def unfinished_renames(self) -> list[tuple[str, str]]:
        """The renames that were begun and not ended."""
        return await self.database.run(lambda db: [(row.old, row.new) for row in db.execute(select(tables.renames))])

    async def end_rename(self, old: str, new: str, *, happened: bool) -> None:
        """Ends a rename, and if it `happened` moves the agent's rows."""

        def write(db: Connection) -> set[str]:
            moved = _move_rows(db, old, new) if happened else set()
            db.execute(delete(tables.renames).where(tables.renames.c.old == old))
            return moved

        self.journal.flush()
        for was in await self.database.run(write):
            now = new + was.removeprefix(old)
            self.conversations.renamed(was, now)
            self._contexts.encoded[now] = self._contexts.encoded.pop(was, {})
        self.user_tokens.changed()
        for part in (self.spending, self.memory, self.agent_state):
            await part.load()


def _move_rows(db: Connection, old: str, new: str) -> set[str]:
    """Gives the rows of an agent and its children to its new name. Returns the old names that had any."""
    moved: set[str] = set()
    for table in tables.BOOKKEEPING:
        db.execute(delete(table).where(of_family(table, new)))
    for table in (*tables.OWNED, *tables.BOOKKEEPING, *tables.RECORDS):
        moved.update(db.scalars(select(table.c.agent).where(of_family(table, old)).distinct()))
        renamed = literal(new).concat(func.substr(table.c.agent, len(old) + 1))
        db.execute(update(table).where(of_family(table, old)).values(agent=renamed))
    rename_in_tokens(db, old, new)
    return moved
