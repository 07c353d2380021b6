"""The marks that a request without a conversation has begun a tool. A mark has digests, and none of its words."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Literal

from sqlalchemy import Connection, delete, insert, select, update

from agentsd.store.database import Database
from agentsd.store.erasure.recent import user_digest
from agentsd.store.tables import tool_marks

RETRY_SECONDS = 900  # longer than a client's usual timeout of 600
_LOCK = "tool marks"
_DROPPED_AT_ONCE = 100

TurnState = Literal["running", "failed", "over"]
"""A turn whose process has died stays `running`. It is `over` once it is answered, or its client has stopped it."""


@dataclass(frozen=True)
class ToolMark:
    """Says which try at a request has begun a tool."""

    request: str  # the request's fingerprint, which nobody can compute without its token
    holder: str  # a random id, known to the process that remembers the try
    user: str | None  # a digest


class ToolMarks:
    """The stored marks, which all nodes share and which outlive a restart."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, mark: ToolMark, *, yields_to: Callable[[TurnState, float], bool]) -> bool:
        """Stores a mark. False if it `yields_to` another holder's, given that one's state and when that began."""

        def write(db: Connection) -> bool:
            now, is_same = time.time(), tool_marks.c.request == mark.request
            earlier = db.execute(select(tool_marks).where(is_same, tool_marks.c.expires > now)).first()
            if earlier and earlier.holder != mark.holder and yields_to(earlier.state, earlier.expires - RETRY_SECONDS):
                return False
            expired = select(tool_marks.c.request).where(tool_marks.c.expires < now).limit(_DROPPED_AT_ONCE)
            db.execute(delete(tool_marks).where(tool_marks.c.request.in_(expired)))
            db.execute(delete(tool_marks).where(is_same))
            db.execute(insert(tool_marks).values(**asdict(mark), state="running", expires=now + RETRY_SECONDS))
            return True

        return await self._database.write(_LOCK, write)

    async def end(self, mark: ToolMark, state: TurnState) -> None:
        """Notes how the turn has ended, unless its mark is gone or another's."""
        is_own = (tool_marks.c.request == mark.request) & (tool_marks.c.holder == mark.holder)
        query = update(tool_marks).where(is_own).values(state=state, expires=time.time() + RETRY_SECONDS)
        await self._database.run(lambda db: db.execute(query).rowcount)


def forget_marks(db: Connection, user: str) -> bool:
    """Deletes the marks of a user's requests. False if there were none."""
    return bool(db.execute(delete(tool_marks).where(tool_marks.c.user == user_digest(user))).rowcount)
