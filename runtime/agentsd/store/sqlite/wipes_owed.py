"""The record that deleted bytes may still lie in SQLite's file. It is part of each deletion's transaction."""

import time
from collections.abc import Iterable

from sqlalchemy import Connection, func, insert, select

from agentsd.store.database import is_postgres, sqlite_connection
from agentsd.store.erasure.recent import user_digest
from agentsd.store.sqlite.clean_copy import bytes_in_use
from agentsd.store.tables import wipes_owed

SMALL_BYTES = 4 * 2**20  # Up to this size a rewrite takes about a tenth of a second.
_SECONDS_PER_BYTE = 60 / 2**20
_LONGEST_SECONDS = 24 * 3600


def owe_wipe(db: Connection, users: Iterable[str] = (), *, at_once: bool = False) -> list[str]:
    """Notes a deletion, with these users' words in it. Returns the digests that it has noted."""
    digests = [] if is_postgres(db) else [*map(user_digest, set(users))]
    owe_wipe_to(db, digests, at_once=at_once)
    return digests


def owe_wipe_to(db: Connection, digests: Iterable[str], *, at_once: bool = False) -> None:
    """Notes a deletion by its users' digests. The larger the file, the longer its rewrite waits for more deletions."""
    if not is_postgres(db):
        delay = min(_LONGEST_SECONDS, _size(db) * _SECONDS_PER_BYTE)
        due = 0 if at_once or is_small(db) else time.time() + delay
        rows = [{"due": due, "user": each} for each in digests]
        db.execute(insert(wipes_owed), rows or {"due": due})


def is_wipe_due(db: Connection) -> bool:
    """True if it is time to rewrite the file."""
    due = db.scalar(select(func.min(wipes_owed.c.due)))
    return due is not None and due <= time.time()


def is_wipe_owed_to(db: Connection, user: str) -> bool:
    """True if something of a user's was deleted since the last rewrite."""
    return db.execute(select(wipes_owed).where(wipes_owed.c.user == user_digest(user)).limit(1)).first() is not None


def is_small(db: Connection) -> bool:
    """True for a SQLite database that can be rewritten in place, and at each deletion."""
    return not is_postgres(db) and _size(db) <= SMALL_BYTES


def _size(db: Connection) -> int:
    return bytes_in_use(sqlite_connection(db))
