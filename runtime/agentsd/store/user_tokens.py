"""The tokens that a user's browser may hold. Only their hashes are stored."""

import json
import time
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache
from sqlalchemy import ColumnElement, Connection, delete, insert, select

from agentsd.conversation.user import User
from agentsd.store.database import Database
from agentsd.store.named_tokens import token_hash
from agentsd.store.sqlite.wipes_owed import owe_wipe
from agentsd.store.tables import user_tokens
from agentsd.util.shapes import Time, TypedDict, iso_time

PREFIX = "agu_"
_CACHED = 5000


class UserTokenDict(TypedDict):
    """What a user's token says of her."""

    metadata: dict[str, Any]
    agents: list[str] | None
    """The agents that it opens. Null for all."""
    expires: Time


@dataclass(frozen=True)
class UserToken:
    """Whose a token is, and what it opens."""

    user: User
    agents: list[str] | None  # None for all
    expires: float
    maker: str  # the hash of a named token, or else a proof of the operator's or the chat token

    def as_dict(self) -> UserTokenDict:
        """The token as JSON, without its maker."""
        expires = iso_time(self.expires, "seconds")
        return {"metadata": dict(self.user.attributes), "agents": self.agents, "expires": expires}


class UserTokens:
    """The stored tokens. A cluster caches none, so that an erasure holds at once on every node."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: LRUCache[str, UserToken] = LRUCache(_CACHED)

    async def add(self, token: str, held: UserToken) -> None:
        """Stores a token, and drops those that have expired."""
        row = {"hash": token_hash(token), "user": held.user.id, "maker": held.maker, "expires": held.expires}
        row |= {"attributes": json.dumps(held.user.attributes), "agents": json.dumps(held.agents)}

        def write(db: Connection) -> None:
            expired = delete(user_tokens).where(user_tokens.c.expires < time.time()).returning(user_tokens.c.user)
            if users := set(db.scalars(expired)):
                owe_wipe(db, users)
            db.execute(insert(user_tokens).values(row))

        await self._database.write("user tokens", write)

    async def find(self, token: str) -> UserToken | None:
        """Whose token this is, unless it has expired."""
        known, digest = self._known, token_hash(token)
        held = known.get(digest) or next(iter(await self._select(user_tokens.c.hash == digest)), None)
        if held and not self._database.shared:
            known[digest] = held
        return held if held and held.expires > time.time() else None

    def changed(self) -> None:
        """Drops the cache after a write. A read that began before it fills the old one."""
        self._known = LRUCache(_CACHED)

    async def of_user(self, user: str) -> list[UserToken]:
        """A user's tokens."""
        return await self._select(user_tokens.c.user == user)

    async def forget(self, user: str) -> bool:
        """Ends a user's tokens. False if she had none."""
        query = delete(user_tokens).where(user_tokens.c.user == user)
        try:
            return bool(await self._database.write("user tokens", lambda db: db.execute(query).rowcount))
        finally:
            self.changed()

    async def _select(self, which: ColumnElement[bool]) -> list[UserToken]:
        rows = await self._database.run(lambda db: db.execute(select(user_tokens).where(which)).all())
        return [
            UserToken(User(row.user, json.loads(row.attributes)), json.loads(row.agents), row.expires, row.maker)
            for row in rows
        ]
