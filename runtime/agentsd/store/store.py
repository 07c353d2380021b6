"""The parts of the store, opened and closed together."""

from collections import defaultdict
from pathlib import Path

from sqlalchemy import Connection, delete, insert, select, update

from agentsd.store import tables
from agentsd.store.context import Context
from agentsd.store.conversations import Conversations
from agentsd.store.database import Database


class Store:
    def __init__(self, state_dir: Path) -> None:
        self.database = Database(state_dir)
        self.conversations = Conversations(self.database)
        self._contexts: dict[str, dict[str, str]] = defaultdict(dict)

    async def open(self) -> None:
        await self.database.open()
        await self.conversations.load()
        for row in await self.database.run(lambda db: db.execute(select(tables.context)).all()):
            self._contexts[row.agent][row.key] = row.value

    async def close(self) -> None:
        await self.database.close()

    def context(self, agent: str) -> Context:
        return Context(self.database, agent, self._contexts[agent])

    async def knows(self, agent: str) -> bool:
        """Whether anything is stored under this name."""
        queries = [select(table).where(table.c.agent == agent).limit(1) for table in tables.OWNED]
        return await self.database.run(lambda db: any(db.execute(query).first() for query in queries))

    async def begin_rename(self, old: str, new: str) -> None:
        await self.database.run(lambda db: db.execute(insert(tables.renames).values(old=old, new=new)))

    async def unfinished_renames(self) -> list[tuple[str, str]]:
        return await self.database.run(lambda db: [(row.old, row.new) for row in db.execute(select(tables.renames))])

    async def end_rename(self, old: str, new: str, *, happened: bool) -> None:
        def write(connection: Connection) -> None:
            for table in tables.OWNED if happened else ():
                connection.execute(update(table).where(table.c.agent == old).values(agent=new))
            connection.execute(delete(tables.renames).where(tables.renames.c.old == old))

        await self.database.run(write)
        if happened:
            self.conversations.renamed(old, new)
            self._contexts[new] = self._contexts.pop(old, {})
