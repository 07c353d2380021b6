"""Opens SQLite's file so that a rewrite in another process can't replace it meanwhile. Every function blocks.

SQLite locks a file only at its first read. Whoever had opened the old file by then would use it with the new one's
write-ahead log. So opening and replacing take turns, by a lock on the folder. After that, SQLite's own lock holds.
"""

import contextlib
import fcntl
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path


class InUse(sqlite3.OperationalError):
    """Another process is using the database."""

    sqlite_errorname = "SQLITE_BUSY"


def connect(file: Path, *, create: bool = False) -> sqlite3.Connection:
    """A connection for any thread, which begins no transaction by itself. The file stays until it is closed."""
    uri = f"{file.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
    with _folder_lock(file, fcntl.LOCK_SH), contextlib.ExitStack() as on_failure:
        db = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
        on_failure.callback(db.close)
        db.execute("PRAGMA schema_version").fetchall()
        on_failure.pop_all()
    return db


def replacing(file: Path) -> contextlib.AbstractContextManager[None]:
    """Makes every `connect` wait until the block ends. Raises `InUse` if one is under way."""
    return _folder_lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextlib.contextmanager
def _folder_lock(file: Path, how: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            folder = os.open(file.resolve().parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, how)
        except BlockingIOError:
            raise InUse from None
        except OSError as error:
            raise sqlite3.OperationalError(f"unable to open database file: {error.strerror}") from error
        stack.callback(fcntl.flock, folder, fcntl.LOCK_UN)  # A child that was forked meanwhile would keep it.
        yield
