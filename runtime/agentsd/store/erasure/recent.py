"""In a cluster, the record of a recent erasure, which keeps other nodes from writing that user's data back."""

import hashlib
import time
from collections.abc import Collection
from functools import partial

from sqlalchemy import Connection, delete, insert, select

from agentsd.errors import NotFound
from agentsd.store.database import FENCE, Database, is_postgres, take_lock
from agentsd.store.tables import erasures

_KEPT_SECONDS = 24 * 3600  # longer than any turn waits in a queue
_LATELY_SECONDS = 60


def user_digest(user: str) -> str:
    """What stands for a user where the id must not."""
    return hashlib.sha256(user.encode()).hexdigest()


async def record_erasure(database: Database, user: str) -> None:
    """Tells any other nodes that a user is being erased now. It waits for the writes under way for that user."""

    def write(db: Connection) -> None:
        take_lock(db, f"user {user_digest(user)}")
        is_old = erasures.c.time < time.time() - _KEPT_SECONDS
        db.execute(delete(erasures).where(is_old | (erasures.c.user == user_digest(user))))
        db.execute(insert(erasures).values(user=user_digest(user), time=time.time()))

    if database.shared:
        await database.run(write)


def require_not_erased(db: Connection, user: str, since: float) -> None:
    """Raises `NotFound` if the user was erased after `since`. No erasure begins until the transaction ends."""
    take_lock(db, f"user {user_digest(user)}")
    if db.execute(select(erasures).where(erasures.c.user == user_digest(user), erasures.c.time >= since)).first():
        raise NotFound("the user was erased, which has ended this turn")


def erased_lately(db: Connection, users: Collection[str], moment: float) -> list[str]:
    """Those of the users who were erased a minute before `moment`, or later."""
    if not (users and is_postgres(db)):
        return []
    digests = {user_digest(user): user for user in users}
    lately = (erasures.c.user.in_(digests), erasures.c.time > moment - _LATELY_SECONDS)
    return [digests[each] for each in db.scalars(select(erasures.c.user).where(*lately))]


async def fence_erasure(database: Database, user: str, since: float) -> None:
    """Makes this task's writes fail once another node has erased the user. A lone daemon ends her turns itself."""
    if not database.shared:
        return
    outer, check = FENCE.get(), partial(require_not_erased, user=user, since=since)
    await database.run(check)

    def fence(db: Connection) -> None:
        if outer:
            outer(db)
        check(db)

    FENCE.set(fence)
