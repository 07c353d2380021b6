"""The full-text index of memories."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, select, true

from agentsd.store.database import is_postgres
from agentsd.store.full_text import FullTextIndex
from agentsd.store.tables import memories
from agentsd.store.terms import text_of_memory

_INDEX = FullTextIndex("memory_index")


def add(db: Connection, memory_id: int, body: str) -> None:
    """Indexes a memory."""
    _INDEX.add(db, {memory_id: text_of_memory(body)})


def remove(db: Connection, bodies: Mapping[int, str]) -> None:
    """Takes memories out of the index."""
    _INDEX.remove(db, {key: text_of_memory(body) for key, body in bodies.items()})


def matching(db: Connection, words: list[str], which: Sequence[ColumnElement[bool]]) -> Select[Any, Any]:
    """A query for the memories with any of `words`, each with its `score`, best first."""
    hits = _INDEX.scored(db, words, select(memories.c.id).where(*which))
    if not is_postgres(db):
        found = select(memories, hits.c.score).join(hits, hits.c.id == memories.c.id)
        return found.where(*which).order_by(hits.c.score.desc(), memories.c.id.desc())
    # As a plain join, a planner that takes the agent for a small one would rank anew for each of its memories.
    memory = select(memories).where(memories.c.id == hits.c.id, *which).limit(1).lateral()
    found = select(memory, hits.c.score).select_from(hits.join(memory, true()))
    return found.order_by(hits.c.score.desc(), memory.c.id.desc())
