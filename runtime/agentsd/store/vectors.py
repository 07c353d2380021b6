"""Stored embeddings, each under the model that made it."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, delete, select

from agentsd.store.database import Database, upsert
from agentsd.store.tables import conversations, memories, vectors


class Vectors:
    """Reads and writes embeddings. A corpus is `memory`, `page`, or `conversation` and its row."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def load(self, model: str, corpus: str, keys: Sequence[Any]) -> dict[str, bytes]:
        """The stored vectors of these keys. A key without one is left out."""
        which = (vectors.c.model == model, vectors.c.corpus == corpus, vectors.c.key.in_([*map(str, keys)]))
        query = select(vectors.c.key, vectors.c.data).where(*which)
        return await self._database.run(lambda db: {row.key: row.data for row in db.execute(query)})

    async def put(self, model: str, corpus: str, new: Mapping[Any, bytes]) -> None:
        """Stores vectors, in place of another model's, but none whose memory or conversation has gone meanwhile."""
        kind, _, row = corpus.partition(" ")

        def write(db: Connection) -> None:
            rows: list[dict[str, Any]] = [
                {"model": model, "corpus": corpus, "key": str(key), "data": data} for key, data in new.items()
            ]
            if kind != "page":  # Agents with different models may share a page.
                table = memories if kind == "memory" else conversations
                rows = [each | {kind: int(row or str(each["key"]))} for each in rows]
                owners = select(table.c.id).where(table.c.id.in_({each[kind] for each in rows}))
                alive = set(db.scalars(owners.with_for_update(read=True)))
                rows = [each for each in rows if each[kind] in alive]
                db.execute(delete(vectors).where(vectors.c[kind].in_(alive), vectors.c.model != model))
            if rows:
                db.execute(upsert(db, vectors).on_conflict_do_nothing(), rows)

        await self._database.write("vectors", write)
