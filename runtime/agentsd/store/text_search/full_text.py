"""A full-text index, for memories, messages and pages alike: FTS5 on SQLite, and a row for each stem on PostgreSQL."""

import contextlib
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import (
    ARRAY,
    CTE,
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
    union_all,
)

from agentsd.store.database import is_postgres, sqlite_connection
from agentsd.store.sqlite import change_log
from agentsd.store.text_search.terms import Prefix, stored_terms

TOKENIZER = "porter unicode61 remove_diacritics 2"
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
            return select(self.id.label("id"), (-index.rank).label("score")).where(or_(*self._ways(db, words)), *which)
        weight = index.weight / func.sqrt(func.count().over(partition_by=index.stem))
        hits = select(self.id, weight.label("weight")).where(or_(*self._ways(db, words)), *which).subquery()
        return select(hits.c.rowid.label("id"), func.sum(hits.c.weight).label("score")).group_by(hits.c.rowid)

    def unranked(self, db: Connection, words: list[str]) -> Select[Any]:
        """A query for the `id` of texts with any of `words`, which costs a tenth of their scores. One may repeat."""
        # Apart, each condition is answered by PostgreSQL's index alone.
        return select(
            union_all(*(select(self.id.label("id")).where(each) for each in self._ways(db, words))).subquery()
        )

    def newest(self, db: Connection, words: list[str], limit: int) -> Select[Any]:
        """A query for the `id` of texts with any of `words`: the highest `limit` for each of their `_ways`."""
        # In the order of its key, PostgreSQL reads no more than that.
        order = (self._table.c.stem.desc(), self.id.desc()) if is_postgres(db) else (self.id.desc(),)
        hits = select(self.id.label("id")).order_by(*order).limit(limit)
        return select(union_all(*(select(hits.where(each).subquery()) for each in self._ways(db, words))).subquery())

    def scored(self, db: Connection, words: list[str], *which: ColumnElement[bool]) -> CTE:
        """The `matching` query, ready to be joined. Without MATERIALIZED, SQLite would search anew for each row."""
        return self.matching(db, words, *which).cte().prefix_with("MATERIALIZED")

    def is_among(self, db: Connection, ids: Any) -> ColumnElement[bool]:
        """A condition for `matching`: a query gives the text's id. The sum keeps SQLite from searching for each."""
        known = ids.cte().prefix_with("MATERIALIZED")
        is_known = (self.id if is_postgres(db) else self.id + 0).in_(select(known))
        return is_known & (self.id >= select(func.min(known.c.id)).scalar_subquery())

    def _ways(self, db: Connection, words: list[str]) -> list[ColumnElement[bool]]:
        """Conditions, of which a text with any of `words` meets one."""
        if not is_postgres(db):
            phrases = " OR ".join(map(_fts5_phrase, _distinct(words)))
            return [literal_column(self._table.name).op("MATCH", is_comparison=True)(phrases)]
        stem, prefixes = self._table.c.stem, tuple(each for each in words if isinstance(each, Prefix))
        # As values, the stems let the planner know how common each is.
        stems = [each for each in db.scalars(_stems(_cut(words))) if not each.startswith(prefixes)]
        return [stem.in_(stems), *(begins_with(stem, each) for each in prefixes)]

    def _tell_fts5(self, db: Connection, command: str | None, texts: Mapping[int, str]) -> None:
        name = self._table.name
        if rows := [(key, terms) for key in sorted(texts) if (terms := " ".join(stored_terms(texts[key])))]:
            statement = f"INSERT INTO {name} ({name}, rowid, terms) VALUES (?, ?, ?)"
            db.exec_driver_sql(statement, [(command, *row) for row in rows])
            change_log.note_terms(sqlite_connection(db), name, command, rows)


def begins_with(stem: ColumnElement[Any], prefix: str) -> ColumnElement[bool]:
    """A condition that an index of stems can answer."""
    return stem.between(prefix, prefix + _LAST_CHARACTER)


def _distinct(words: Sequence[str]) -> list[str]:
    """Drops the words that share a stem, or that a `Prefix` among them finds. FTS5 tries each on every row."""
    prefixes = [place for place, word in enumerate(words) if isinstance(word, Prefix)]
    if not prefixes:
        return list(words)
    with contextlib.closing(sqlite3.connect(":memory:")) as db:  # FTS5 shows its stems only through an index.
        db.execute(f"CREATE VIRTUAL TABLE words USING fts5(word, tokenize='{TOKENIZER}')")
        db.execute("CREATE VIRTUAL TABLE stems USING fts5vocab(words, instance)")
        db.executemany("INSERT INTO words (rowid, word) VALUES (?, ?)", enumerate(words))
        stems = dict(db.execute("SELECT doc, term FROM stems"))
    covered = tuple(stems.get(place, words[place]) for place in prefixes)
    others = {stem: words[place] for place, stem in stems.items() if not stem.startswith(covered)}
    return [*others.values(), *(words[place] for place in prefixes)]


def _fts5_phrase(word: str) -> str:
    return f'"{word}"*' if isinstance(word, Prefix) else f'"{word}"'


def _cut(words: list[str]) -> list[str]:
    return [word[:_LONGEST_WORD] for word in words]


def _stems(words: Any) -> Select[Any]:
    """A query for the words' stems. A word that PostgreSQL finds too common to stem stays as it is."""
    word = func.unnest(cast(words, ARRAY(Text))).column_valued("word")
    stem = func.array_to_string(func.ts_lexize(literal_column("'english_stem'"), word), "")
    return select(func.coalesce(func.nullif(stem, ""), word)).distinct()
