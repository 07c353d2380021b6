"""The steps that rewrite SQLite's file without what was deleted: in place if it is small, and else by a swap.

Each blocks, and uses a connection of its own. One that `is_busy` can be tried again.
"""

import contextlib
import glob
import io
import os
import secrets
import shutil
import sqlite3
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from agentsd.store.sqlite import change_log
from agentsd.store.sqlite import file as sqlite_file
from agentsd.store.sqlite.clean_copy import OWED, refill_indexes
from agentsd_watcher import durable

_SHRINK_BYTES = 8 * 2**20
_PAGE_BYTES = 4096
_SPARE_BYTES = 16 * 2**20  # for what turns write during a copy


def is_busy(error: sqlite3.Error) -> bool:
    """True if a step failed because another process is using the database."""
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")


def rewrite_in_place(file: Path) -> None:
    """Rewrites a database whose other connections in this process are closed. Every writer waits meanwhile."""
    with contextlib.closing(_connect(file)) as db:
        _empty_log(db)
        db.execute("BEGIN IMMEDIATE")
        change_log.end(db)
        refill_indexes(db)
        paid = db.execute(f"SELECT max(id) FROM {OWED}").fetchone()
        db.execute("COMMIT")
        db.execute("VACUUM")
        _empty_log(db)
        db.execute(f"DELETE FROM {OWED} WHERE id <= ?", paid)
        _empty_log(db)


def require_room(file: Path, size: int) -> None:
    """Raises `OSError` if a copy of that size would fill the disk, which would fail every turn."""
    needed, free = size + _SPARE_BYTES, shutil.disk_usage(file.parent).free
    if free < needed:
        raise OSError(f"its rewrite needs {needed // 2**20:,} MiB of free disk, and there are {free // 2**20:,}")


def new_draft(file: Path) -> Path:
    """Makes an empty file for a copy of the database, beside it and with its owner and permissions."""
    draft = file.with_name(f"{file.name}-draft-{secrets.token_hex(4)}")
    draft.touch(0o600)
    status = file.stat()
    for owner in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(PermissionError):  # Only root may give a file away.
            os.chown(draft, *owner)
    shutil.copymode(file, draft)
    return draft


def remove_drafts(file: Path) -> None:
    """Deletes the copies that were never swapped in."""
    for draft in file.parent.glob(f"{glob.escape(file.name)}-draft-*"):
        draft.unlink()


def catch_up(file: Path, draft: Path, after: int) -> int:
    """Repeats the latest changes in the draft, which holds up no writer. Returns its new position."""
    with contextlib.closing(_connect(file, timeout=5)) as db:
        return _catch_up(db, draft, after)


@dataclass(frozen=True)
class ReplacedFile:
    """The file that a swap has replaced. It stays locked, so that a program which has it open can't use it."""

    connection: sqlite3.Connection
    file: io.FileIO
    since: float = field(default_factory=time.monotonic)
    _in_use: threading.Lock = field(default_factory=threading.Lock)  # A stop may close it while it shrinks.

    def shrink(self) -> None:
        """Gives its space back in steps, since freeing a large file at once holds up other files' syncs."""
        while self._shrink_once():
            pass

    def close(self) -> None:
        """Lets go of it."""
        with self._in_use:
            self.connection.close()
            self.file.close()

    def _shrink_once(self) -> bool:
        with self._in_use:
            if self.file.closed:
                return False
            status = os.fstat(self.file.fileno())
            if status.st_nlink or status.st_size <= _PAGE_BYTES:  # With a name left, it is somebody's hard link.
                return False
            self.file.truncate(max(_PAGE_BYTES, status.st_size - _SHRINK_BYTES))
            os.fsync(self.file)
            return True


def swap(file: Path, draft: Path, after: int) -> ReplacedFile:
    """Puts the draft in the place of a database whose other connections in this process are closed.

    Both files are whole and on disk at the rename, and neither has a write-ahead log. So a crash leaves one of them.
    """
    with sqlite_file.replacing(file):
        try:
            return _swap(file, draft, after)
        finally:  # Only in this mode does a connection keep its lock. Of two that switch to it at once, one fails.
            with contextlib.suppress(sqlite3.Error), contextlib.closing(_connect(file)) as db:
                db.execute("PRAGMA journal_mode=WAL")


def _swap(file: Path, draft: Path, after: int) -> ReplacedFile:
    with contextlib.ExitStack() as on_failure:
        db = on_failure.enter_context(contextlib.closing(_connect(file)))
        db.execute("PRAGMA main.locking_mode=EXCLUSIVE")  # The lock is kept, and needs every other process gone.
        db.execute("BEGIN EXCLUSIVE")
        db.execute("COMMIT")
        db.execute("PRAGMA main.journal_mode=MEMORY")
        _catch_up(db, draft, after)
        old = on_failure.enter_context(io.FileIO(file, "r+"))
        draft.replace(file)
        durable.sync(file.parent)
        on_failure.pop_all()
    return ReplacedFile(db, old)


def _connect(file: Path, timeout: float = 0) -> sqlite3.Connection:
    db = sqlite3.connect(file, timeout, isolation_level=None, check_same_thread=False)
    db.execute("PRAGMA secure_delete=ON")
    return db


def _empty_log(db: sqlite3.Connection) -> None:
    if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        raise sqlite_file.InUse


def _catch_up(db: sqlite3.Connection, draft: Path, after: int) -> int:
    db.execute("ATTACH ? AS draft", [str(draft)])
    db.execute("PRAGMA draft.journal_mode=OFF")  # A draft that fails is thrown away.
    db.execute("PRAGMA draft.synchronous=FULL")
    db.execute("BEGIN")
    position = change_log.catch_up(db, "draft", after)
    db.execute("COMMIT")
    db.execute("DETACH draft")
    return position
