"""Copies a SQLite database row by row, so that the copy holds no byte of what was deleted. Every function blocks.

Deleted text lingers in the unused parts of pages, in the write-ahead log, and in the full-text indexes, whose merges
may keep a deleted word. So the indexes are not copied, but filled anew from the rows.

As a program it takes the two paths, and prints its progress in percent, and at last where its copy stands in the
change log. It imports little, so that it starts quickly.
"""

import contextlib
import os
import sqlite3
import sys
import time
from collections.abc import Callable
from pathlib import Path

from agentsd.store.sqlite import change_log
from agentsd.store.text_search.terms import SEQS, memory_key, stored_terms, text_of_memory, text_of_message

OWED = "wipes_owed"  # Its rows stand for deleted bytes, of which the copy has none.
_SYNC_SECONDS = 0.02  # A large sync would keep the disk from the syncs that turns wait for.
_INDEXED = {
    "memory_index": ("SELECT memory_key(scope, id), body FROM memories ORDER BY 1", text_of_memory),
    "message_index": (
        f"SELECT conversation * {SEQS} + seq, body FROM messages JOIN conversations ON conversations.id = conversation"
        " WHERE seq <= indexed ORDER BY conversation, seq",
        text_of_message,
    ),
}


def make_clean_copy(original: Path, target: Path, on_progress: Callable[[int], None] = lambda _: None) -> int:
    """Copies one moment of a database, which holds up no writer. Returns that moment's place in the change log."""
    with (
        target.open("ab") as file,
        contextlib.closing(sqlite3.connect(target, isolation_level=None)) as copy,
    ):
        for pragma in ("journal_mode=OFF", "synchronous=OFF", "cache_size=-32000"):
            copy.execute(f"PRAGMA {pragma}")
        copy.execute("ATTACH ? AS original", [str(original)])
        copy.set_progress_handler(_pacer(file.fileno(), bytes_in_use(copy, "original"), on_progress), 500)

        copy.execute("BEGIN")
        position = change_log.position(copy, "original")
        schema = change_log.read_schema(copy, "original")
        for statement in (*schema.tables.values(), *schema.full_text.values()):
            copy.execute(statement)
        for table in schema.tables.keys() - {OWED}:
            change_log.copy_rows(copy, table, "original", "main")
        change_log.copy_counters(copy, "original", "main")
        copy.execute("COMMIT")
        copy.execute("DETACH original")

        copy.execute("BEGIN")
        for statement in schema.indexes:
            copy.execute(statement)
        refill_indexes(copy)
        copy.execute("COMMIT")
        os.fsync(file.fileno())
    return position


def holds_deleted_bytes(db: sqlite3.Connection) -> bool:
    """True if something was deleted since the database was last rewritten."""
    return OWED in change_log.read_schema(db).tables and db.execute(f"SELECT 1 FROM {OWED}").fetchone() is not None


def refill_indexes(db: sqlite3.Connection) -> None:
    """Empties the full-text indexes, and fills them from the rows, within the caller's transaction."""
    db.create_function("memory_key", 2, memory_key)
    for index, (query, text_of) in _INDEXED.items():
        db.execute(f"INSERT INTO {index} ({index}) VALUES ('delete-all')")
        terms = ((key, " ".join(stored_terms(text_of(body)))) for key, body in db.execute(query))
        db.executemany(f"INSERT INTO {index} (rowid, terms) VALUES (?, ?)", (each for each in terms if each[1]))


def bytes_in_use(db: sqlite3.Connection, schema: str = "main") -> int:
    """The size of a database without its free pages."""
    pages, free, size = (
        int(db.execute(f"PRAGMA {schema}.{name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


def _pacer(descriptor: int, expected_bytes: int, on_progress: Callable[[int], None]) -> Callable[[], None]:
    """What SQLite calls as it works: it syncs the copy in small steps, and reports how large it has grown."""
    synced = time.monotonic()

    def step() -> None:
        nonlocal synced
        if time.monotonic() - synced > _SYNC_SECONDS:
            os.fsync(descriptor)
            on_progress(min(99, 100 * os.fstat(descriptor).st_size // expected_bytes))
            synced = time.monotonic()

    return step


def _main(original: str, target: str) -> None:
    os.nice(10)  # Turns come first, and on a busy core the copy still gets a tenth.
    try:  # If the daemon has died, printing fails, and that ends the copy.
        position = make_clean_copy(Path(original), Path(target), lambda done: print("percent", done, flush=True))
    except (sqlite3.Error, OSError) as error:
        sys.exit(str(error))
    print("position", position)


if __name__ == "__main__":
    _main(*sys.argv[1:])
