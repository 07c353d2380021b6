"""Makes a SQLite database too large to be rewritten in place, and looks for bytes in its files."""

import contextlib
import sqlite3
import subprocess

from agentsd.store.sqlite.wipes_owed import SMALL_BYTES


def make_large(file, is_large=True, times=1.1):
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        rows = [(str(number), bytes(2**16)) for number in range(int(SMALL_BYTES * times) // 2**16 * is_large)]
        db.executemany("INSERT INTO images (digest, data) VALUES (?, ?)", rows)


def holds(folder, text):
    """Another process looks, since closing a file here would drop this one's locks on it."""
    for _ in range(10):  # grep fails if a journal has gone since the listing.
        found = subprocess.run(
            ["grep", "--quiet", "--text", "--fixed-strings", text, *folder.glob("state.db*")], check=False
        )
        if found.returncode in (0, 1):
            return found.returncode == 0
    raise AssertionError(f"grep can't read the database in {folder}")
