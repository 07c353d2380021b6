"""Notes which rows of a SQLite database change while it is being copied, so that the copy can catch up.

Triggers fill the log, so it has the writes of every process, and none that was rolled back. A full-text table can have
no trigger, so its writer notes its changes itself. Every function blocks, and works within the caller's transaction.
"""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

_LOG = "change_log"
_LATER = f"FROM main.{_LOG} WHERE id > :after AND target = :target"


class Schema(NamedTuple):
    """The statements that make a database, without the log and the tables that SQLite makes for itself."""

    tables: dict[str, str]
    full_text: dict[str, str]
    indexes: list[str]


def read_schema(db: sqlite3.Connection, schema: str = "main") -> Schema:
    """Reads the schema of the main database, or of an attached one."""
    entries = db.execute(f"SELECT type, name, sql FROM {schema}.sqlite_master WHERE sql IS NOT NULL").fetchall()
    full_text = {name: sql for _, name, sql in entries if sql.startswith("CREATE VIRTUAL")}
    left_out = ("sqlite_", _LOG, *full_text)  # A full-text table's own tables begin with its name.
    tables = {name: sql for kind, name, sql in entries if kind == "table" and not name.startswith(left_out)}
    return Schema(tables, full_text, [sql for kind, _, sql in entries if kind == "index"])


def begin(db: sqlite3.Connection) -> None:
    """Begins an empty log, in place of one that a crash has left."""
    end(db)
    db.execute(f"CREATE TABLE {_LOG} (id INTEGER PRIMARY KEY, target TEXT, row INTEGER, command TEXT, terms TEXT)")
    for table in read_schema(db).tables:
        for action, sides in (("INSERT", ["new"]), ("UPDATE", ["old", "new"]), ("DELETE", ["old"])):
            rows = " UNION ".join(f"SELECT '{table}', {side}.rowid" for side in sides)
            db.execute(
                f'CREATE TRIGGER "{_LOG}_{table}_{action}" AFTER {action} ON "{table}"'
                f" BEGIN INSERT INTO {_LOG} (target, row) {rows}; END"
            )


def end(db: sqlite3.Connection) -> None:
    """Removes the log and its triggers, if there are any."""
    triggers = f"SELECT name FROM sqlite_master WHERE type = 'trigger' AND name GLOB '{_LOG}_*'"
    for (name,) in db.execute(triggers).fetchall():
        db.execute(f'DROP TRIGGER "{name}"')
    db.execute(f"DROP TABLE IF EXISTS {_LOG}")


def note_terms(db: sqlite3.Connection, index: str, command: str | None, rows: Iterable[tuple[int, str]]) -> None:
    """Notes that rows were added to a full-text table, or with the command `delete` removed, if a log is kept."""
    if _is_kept(db, "main"):
        statement = f"INSERT INTO {_LOG} (target, command, row, terms) VALUES (?, ?, ?, ?)"
        db.executemany(statement, ((index, command, *row) for row in rows))


def position(db: sqlite3.Connection, schema: str = "main") -> int:
    """The number of the last change in the log."""
    last = db.execute(f"SELECT max(id) FROM {schema}.{_LOG}").fetchone()[0] if _is_kept(db, schema) else None
    return last or 0


def catch_up(db: sqlite3.Connection, copy: str, after: int) -> int:
    """Repeats in the attached database `copy` what has changed `after` a position. Returns the new position."""
    schema = read_schema(db)
    for (target,) in db.execute(f"SELECT DISTINCT target FROM main.{_LOG} WHERE id > ?", [after]).fetchall():
        later = {"after": after, "target": target}
        if target in schema.full_text:
            into = f"{copy}.{target} ({target}, rowid, terms)"
            db.execute(f"INSERT INTO {into} SELECT command, row, terms {_LATER} ORDER BY id", later)
        else:
            changed = f"WHERE rowid IN (SELECT row {_LATER})"
            db.execute(f'DELETE FROM {copy}."{target}" {changed}', later)
            copy_rows(db, target, "main", copy, changed, **later)
    copy_counters(db, "main", copy)
    return position(db)


def copy_rows(db: sqlite3.Connection, table: str, source: str, copy: str, where: str = "", **values: object) -> None:
    """Copies rows with their rowids, by which the log knows them."""
    columns = ", ".join(["rowid", *(f'"{row[1]}"' for row in db.execute(f'PRAGMA {source}.table_info("{table}")'))])
    db.execute(f'INSERT INTO {copy}."{table}" ({columns}) SELECT {columns} FROM {source}."{table}" {where}', values)


def copy_counters(db: sqlite3.Connection, source: str, copy: str) -> None:
    """Copies the counters that keep an id from being given twice."""
    db.execute(f"DELETE FROM {copy}.sqlite_sequence")
    db.execute(f"INSERT INTO {copy}.sqlite_sequence SELECT * FROM {source}.sqlite_sequence")


def _is_kept(db: sqlite3.Connection, schema: str) -> bool:
    return db.execute(f"SELECT 1 FROM {schema}.sqlite_master WHERE name = '{_LOG}'").fetchone() is not None
