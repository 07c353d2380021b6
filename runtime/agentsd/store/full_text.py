"""A full-text index, for memories, messages and pages alike: FTS5 on SQLite, and a row for each stem on PostgreSQL."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    Connection,
    Float,
    Select,
    Text,
    any_,
    bindparam,
    cast,
    column,
    delete,
    func,
    insert,
    literal_column,
    or_,
    select,
    table,
)

from agentsd.store import change_log
from agentsd.store.database import is_postgres, sqlite_connection
from agentsd.store.terms import Prefix, stored_terms

_LONGEST_WORD = 200  # An entry of PostgreSQL's index holds about 2,700 bytes.
_LAST_CHARACTER = "\U0010ffff"


class FullTextIndex:
    """An index of texts by their ids. Each method works within the caller's transaction."""

    def __init__(self, name: str) -> None:
        self._table = table(name, column("rowid", BigInteger), *map(column, ("terms", "rank", "stem", "weight")))
        self.id = self._table.c.rowid

    def add(self, db: Connection, texts: Mapping[int, str]) -> None:
        """Indexes texts."""
        if not is_postgres(db):
            self._tell_fts5(db, None, texts)
        elif terms := {key: words for key, text in texts.items() if (words := stored_terms(text))}:
            own = (cast(bindparam("id"), BigInteger), cast(bindparam("share"), Float))
            query = insert(self._table).from_select(
                ["stem", "rowid", "weight"], _stems(bindparam("words")).add_columns(*own)
            )
            db.execute(
                query, [{"id": key, "words": _cut(it), "share": 1 / (1 + len(it) / 50)} for key, it in terms.items()]
            )

    def remove(self, db: Connection, texts: Mapping[int, str]) -> None:
        """Removes texts. They must be those that were added, since the index keeps no copy of them."""
        if not is_postgres(db):
            self._tell_fts5(db, "delete", texts)
        elif texts:
            db.execute(delete(self._table).where(self.id == any_(cast(list(texts), ARRAY(BigInteger)))))

    def matching(self, db: Connection, words: list[str], *which: ColumnElement[bool]) -> Select[Any, Any]:
        """A query for the `id` and `score` of texts with any of `words`. Rare words and short texts score high."""
        index = self._table.c
        if not is_postgres(db):
            return select(self.id.label("id"), (-index.rank).label("score")).where(self._has_any(db, words), *which)
        weight = index.weight / func.sqrt(func.count().over(partition_by=index.stem))
        hits = select(self.id, weight.label("weight")).where(self._has_any(db, words), *which).subquery()
        return select(hits.c.rowid.label("id"), func.sum(hits.c.weight).label("score")).group_by(hits.c.rowid)

    def unranked(self, db: Connection, words: list[str]) -> Select[Any]:
        """A query for the `id` of texts with any of `words`, which costs a tenth of their scores. One may repeat."""
        return select(self.id.label("id")).where(self._has_any(db, words))

    def newest(self, db: Connection, words: list[str], limit: int) -> Select[Any]:
        """As `unranked`, but only the highest ids."""
        # The sum keeps PostgreSQL from walking through every text in the hope of early matches.
        order = self.id + 0 if is_postgres(db) else self.id
        return select(self.unranked(db, words).order_by(order.desc()).limit(limit).subquery())

    def is_among(self, db: Connection, ids: Any) -> ColumnElement[bool]:
        """A condition for `matching`, so that only the texts with these ids are scored."""
        # The sum keeps SQLite from searching anew for each id.
        return self.id.in_(ids) if is_postgres(db) else (self.id + 0).in_(ids)

    def _has_any(self, db: Connection, words: list[str]) -> ColumnElement[bool]:
        if not is_postgres(db):
            return literal_column(self._table.name).op("MATCH", is_comparison=True)(
                " OR ".join(map(_fts5_phrase, words))
            )
        stem = self._table.c.stem
        stems = db.scalars(_stems(_cut(words))).all()  # As values, they let the planner know how common each is.
        prefixes = (stem.between(each, each + _LAST_CHARACTER) for each in words if isinstance(each, Prefix))
        return or_(stem.in_(stems), *prefixes)

    def _tell_fts5(self, db: Connection, command: str | None, texts: Mapping[int, str]) -> None:
        name = self._table.name
        if rows := [(key, terms) for key in sorted(texts) if (terms := " ".join(stored_terms(texts[key])))]:
            statement = f"INSERT INTO {name} ({name}, rowid, terms) VALUES (?, ?, ?)"
            db.exec_driver_sql(statement, [(command, *row) for row in rows])
            change_log.note_terms(sqlite_connection(db), name, command, rows)


def _fts5_phrase(word: str) -> str:
    return f'"{word}"*' if isinstance(word, Prefix) else f'"{word}"'


def _cut(words: list[str]) -> list[str]:
    return [word[:_LONGEST_WORD] for word in words]


def _stems(words: Any) -> Select[Any]:
    """A query for the words' stems. A word that PostgreSQL finds too common to stem stays as it is."""
    word = func.unnest(cast(words, ARRAY(Text))).column_valued("word")
    stem = func.array_to_string(func.ts_lexize(literal_column("'english_stem'"), word), "")
    return select(func.coalesce(func.nullif(stem, ""), word)).distinct()
