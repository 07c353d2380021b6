"""Moves a daemon's state from SQLite into an empty PostgreSQL database, all of it or none."""

import contextlib
from typing import Any

from sqlalchemy import Connection, func, insert, select, text

from agentsd.cluster.shared_history import SharedHistory
from agentsd.errors import InvalidInput, Unavailable
from agentsd.history.sources.source import Source
from agentsd.store.database import Database
from agentsd.store.postgres import Postgres
from agentsd.store.tables import DELETED, conversations, images, memories, metadata, wipes_owed
from agentsd.store.text_search import memory_index
from agentsd.util.threads import in_thread

_BATCH = 2000


async def move_state(source: Source, url: str) -> tuple[str, dict[str, int]]:
    """The database's name, and the number of rows by table. The SQLite file stays as it is."""
    sqlite, target = Database(source.state_dir), Database(source.state_dir, Postgres(url, "agentsd"))
    async with contextlib.AsyncExitStack() as stack:
        for database in (sqlite, target):
            stack.push_async_callback(database.close)
            await database.open()

        def move(there: Connection) -> dict[str, int]:
            # A node that starts meanwhile waits, and then finds everything.
            there.execute(text(f"LOCK TABLE {', '.join(metadata.tables)}"))
            if any(there.execute(select(table).limit(1)).first() for table in metadata.sorted_tables):
                raise InvalidInput(f"{target.name} has been used already; give an empty database. Nothing was changed")
            with sqlite.engine.begin() as here:
                counts = _copy(here, there)
            if source.live_branch:
                SharedHistory(source, target).seed(there)
            return counts

        return target.name, await in_thread(target.transact, move)


def _moved(conversation: dict[str, Any]) -> dict[str, Any]:
    """A conversation's row for PostgreSQL: not indexed yet, and without the digests that only SQLite's wipe needs."""
    return conversation | {"indexed": 0} | ({"alias": None} if conversation["agent"] == DELETED else {})


def _copy(here: Connection, there: Connection) -> dict[str, int]:
    counts = {}
    for table in (each for each in metadata.sorted_tables if each is not wipes_owed):  # That is about the file.
        for rows in here.execute(select(table)).partitions(1 if table is images else _BATCH):
            values = (row._asdict() for row in rows)
            there.execute(insert(table), [*map(_moved, values)] if table is conversations else [*values])
            if table is memories:
                memory_index.add(there, rows)
        had, has = (db.execute(select(func.count()).select_from(table)).scalar_one() for db in (here, there))
        if had != has:
            raise Unavailable(f"{has:,} of the {had:,} rows of {table.name} arrived. Nothing was changed")
        counts[table.name] = has
        if (column := table.autoincrement_column) is not None:
            # An id that was used once, as for a memory since forgotten, is not given out again.
            used = here.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = :name"), {"name": table.name})
            following = max(used or 0, here.scalar(select(func.max(column))) or 0) + 1
            there.execute(select(func.setval(func.pg_get_serial_sequence(table.name, column.name), following, False)))
    return counts
