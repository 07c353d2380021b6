"""The full-text index of memories."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sqlalchemy import BigInteger, Connection, Select, and_, func, literal_column, select, true

from agentsd.store.database import is_postgres
from agentsd.store.tables import memories
from agentsd.store.text_search.full_text import FullTextIndex
from agentsd.store.text_search.terms import MEMORY_IDS, memory_key, text_of_memory

_INDEX = FullTextIndex("memory_index")


def add(db: Connection, rows: Iterable[Any]) -> None:
    """Indexes memories, given their `id`, `scope` and `body`."""
    _INDEX.add(db, _texts(rows))


def remove(db: Connection, rows: Iterable[Any]) -> None:
    """Takes memories out of the index."""
    _INDEX.remove(db, _texts(rows))


def matching(db: Connection, words: list[str], agent: str, scope: str | None) -> Select[Any, Any]:
    """A query for an agent's memories with any of `words`, each with its `score`, best first."""
    which, near = [memories.c.agent == agent], []
    if scope is not None:
        which.append(memories.c.scope == scope)
        near.append(_INDEX.id.between(memory_key(scope, 0), memory_key(scope, MEMORY_IDS - 1)))
    hits = _INDEX.scored(db, words, *near)
    is_hit = memories.c.id == hits.c.id.op("%")(literal_column(str(MEMORY_IDS), BigInteger))
    # In a plain join, a planner that takes the agent for a small one would read all hits for each of its memories.
    if not is_postgres(db):
        found = select(memories, hits.c.score).select_from(hits.outerjoin(memories, and_(is_hit, *which)))
        is_found = func.coalesce(memories.c.id, 0) > 0  # With IS NOT NULL, SQLite would make it a plain join again.
        return found.where(is_found).order_by(hits.c.score.desc(), memories.c.id.desc())
    memory = select(memories).where(is_hit, *which).limit(1).lateral()
    found = select(memory, hits.c.score).select_from(hits.join(memory, true()))
    return found.order_by(hits.c.score.desc(), memory.c.id.desc())


def scores(db: Connection, words: list[str], agent: str, scope: str | None, limit: int) -> dict[int, float]:
    """The best matches by id, where a word counts by how rare it is in this scope.

    FTS5 goes by its whole index. There a user's name is rare, though it may be in every other memory of hers.
    """
    if is_postgres(db):
        return {row.id: row.score for row in db.execute(matching(db, words, agent, scope).limit(limit))}
    within, values = "agent = ?", [agent]
    keys = (0, 2**63 - 1)
    if scope is not None:
        within, values = "agent = ? AND scope = ?", [agent, scope]
        keys = (memory_key(scope, 0), memory_key(scope, MEMORY_IDS - 1))
    total = db.exec_driver_sql(f"SELECT count(*) FROM memories WHERE {within}", (*values,)).scalar_one()
    statement = (
        f"SELECT id, -rank FROM memory_index CROSS JOIN memories ON id = memory_index.rowid % {MEMORY_IDS} "
        f"WHERE memory_index MATCH ? AND memory_index.rowid BETWEEN ? AND ? AND {within}"
    )
    found: defaultdict[int, float] = defaultdict(float)
    for word in words:
        if hits := db.exec_driver_sql(statement, (f'"{word}"', *keys, *values)).all():
            rarity = math.log((max(total, len(hits)) + 1) / (len(hits) + 0.5))  # as in BM25
            weight = rarity * len(hits) / sum(score for _, score in hits)  # Their mean holds FTS5's own rarity.
            for memory_id, score in hits:
                found[memory_id] += weight * score
    return dict(heapq.nlargest(limit, found.items(), key=lambda each: (each[1], each[0])))


def _texts(rows: Iterable[Any]) -> dict[int, str]:
    return {memory_key(row.scope, row.id): text_of_memory(row.body) for row in rows}
