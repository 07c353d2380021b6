"""The words of memories, and the search among them: FTS5 on SQLite, and arrays of stems on PostgreSQL."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Connection,
    Select,
    Text,
    any_,
    cast,
    column,
    delete,
    func,
    insert,
    literal_column,
    select,
    table,
)

from agentsd.store.database import is_postgres
from agentsd.store.tables import memories
from agentsd.store.terms import stored_terms

_index = table("memory_index", column("rowid"), column("terms"), column("rank"))


def add(db: Connection, memory_id: int, body: str) -> None:
    memory = json.loads(body)
    words = stored_terms(" ".join([memory["content"], *memory["tags"]]))
    db.execute(insert(_index).values(rowid=memory_id, terms=_stems(words) if is_postgres(db) else " ".join(words)))


def remove(db: Connection, which: Sequence[ColumnElement[bool]]) -> None:
    db.execute(delete(_index).where(_index.c.rowid.in_(select(memories.c.id).where(*which))))


def matching(db: Connection, words: list[str], which: Sequence[ColumnElement[bool]]) -> Select[Any]:
    """More words and rarer ones rank higher, and so does a shorter memory."""
    indexed = memories.join(_index, _index.c.rowid == memories.c.id)
    if not is_postgres(db):
        matches = literal_column(_index.name).op("MATCH")(" OR ".join(f'"{word}"' for word in words))
        return select(memories).select_from(indexed).where(*which, matches).order_by(_index.c.rank)
    stem = func.unnest(_stems(words)).column_valued("stem")
    weight = 1 / func.sqrt(func.count().over(partition_by=stem)) / (1 + func.cardinality(_index.c.terms) / 50.0)
    found = select(memories.c.id, weight.label("weight")).select_from(indexed)
    hits = found.where(*which, stem == any_(_index.c.terms)).subquery()
    return (
        select(memories)
        .join(hits, hits.c.id == memories.c.id)
        .group_by(memories.c.id)
        .order_by(-func.sum(hits.c.weight))
    )


def _stems(words: list[str]) -> ColumnElement[Any]:
    """A word that PostgreSQL finds too common to stem stays as it is."""
    word = func.unnest(cast(words, ARRAY(Text))).column_valued("word")
    stem = func.array_to_string(func.ts_lexize(literal_column("'english_stem'"), word), "")
    return func.array(select(func.coalesce(func.nullif(stem, ""), word)).distinct().scalar_subquery())
