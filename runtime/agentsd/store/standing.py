"""The runtime's own few facts about each agent, such as that it is suspended."""

import asyncio
import json
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from agentsd.store.database import Database
from agentsd.store.tables import standing


class Standing:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[tuple[str, str], Any] = {}

    async def load(self) -> None:
        rows = await self._database.run(lambda db: db.execute(select(standing)).all())
        self._known = {(row.agent, row.key): json.loads(row.value) for row in rows}

    def get(self, agent: str, key: str) -> Any:
        return self._known.get((agent, key))

    async def put(self, agent: str, key: str, value: Any) -> None:
        """It holds at once, and is on disk when this returns. None removes it."""

        def write(db: Connection) -> None:
            db.execute(delete(standing).where(standing.c.agent == agent, standing.c.key == key))
            if value is not None:
                db.execute(insert(standing).values(agent=agent, key=key, value=json.dumps(value)))

        self._known[agent, key] = value
        await asyncio.shield(asyncio.wrap_future(self._database.submit(write)))

    def renamed(self, old: str, new: str) -> None:
        """In place of `load`, which would lose what is put for other agents while it reads."""
        kept = {(agent, key): value for (agent, key), value in self._known.items() if agent.partition(".")[0] != new}
        self._known = {
            (new + agent.removeprefix(old) if agent.partition(".")[0] == old else agent, key): value
            for (agent, key), value in kept.items()
        }
