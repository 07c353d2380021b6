"""The full-text index of memories."""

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


def _texts(rows: Iterable[Any]) -> dict[int, str]:
    return {memory_key(row.scope, row.id): text_of_memory(row.body) for row in rows}
