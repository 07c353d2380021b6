"""Named tokens. Only their hashes are stored."""

import hashlib
import json
import re
import secrets
import time
from dataclasses import dataclass
from typing import Annotated

from sqlalchemy import ColumnElement, Connection, delete, insert, select, true, update

from agentsd.errors import InvalidInput, NotFound, Reason, Refusal
from agentsd.store.database import Database
from agentsd.store.tables import tokens, user_tokens
from agentsd.util.shapes import Time, TypedDict, iso_time, one_of

PREFIX = "agd_"
ROLES = ("chat", "viewer", "editor", "approver", "admin")
_NAME = re.compile(r"\w[\w.@ -]{0,62}\w|\w")


class Rights(TypedDict):
    """What a token opens."""

    role: Annotated[str, one_of(ROLES)]
    agents: list[str] | None
    """The agents that the token is limited to. Null for all."""


class NamedTokenDict(Rights):
    """Who holds a token, and what it opens."""

    name: str
    created: Time


@dataclass(frozen=True)
class NamedToken:
    """Who holds a token, and what it opens."""

    name: str
    role: str
    agents: list[str] | None  # None for all
    hash: str
    created: float

    def as_dict(self) -> NamedTokenDict:
        """The token as JSON, without the hash."""
        created = iso_time(self.created, "seconds")
        return {"name": self.name, "role": self.role, "agents": self.agents, "created": created}


class NamedTokens:
    """The stored tokens. Nothing is cached, so that a revocation holds at once on every node."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def create(self, name: str, role: str, agents: list[str] | None) -> str:
        """Makes a token, which can't be read again. Raises `InvalidInput` or `Refusal`."""
        if not _NAME.fullmatch(name):
            raise InvalidInput("a token's name is up to 64 letters, digits, spaces, '.', '@', '-' or '_'")
        if role not in ROLES:
            raise InvalidInput(f"a role is one of {', '.join(ROLES)}")
        if agents == []:
            raise InvalidInput("name at least one agent, or leave the agents out")
        token = PREFIX + secrets.token_urlsafe(32)
        row = {
            "name": name,
            "role": role,
            "agents": json.dumps(agents),
            "hash": token_hash(token),
            "created": time.time(),
        }

        def write(db: Connection) -> None:
            if db.execute(select(tokens).where(tokens.c.name == name)).first():
                raise Refusal(Reason.CONFLICT, f"there is a token {name} already; revoke it first")
            db.execute(insert(tokens).values(row))

        await self._database.write("tokens", write)
        return token

    async def revoke(self, name: str) -> None:
        """Ends a token. Raises `NotFound`."""
        query = delete(tokens).where(tokens.c.name == name)
        count = await self._database.write("tokens", lambda db: db.execute(query).rowcount) if name.isprintable() else 0
        if not count:
            raise NotFound(f"there is no token {name[:100]!r}")

    async def find(self, token: str) -> NamedToken | None:
        """Whose token this is."""
        return await self.by_hash(token_hash(token))

    async def by_hash(self, digest: str) -> NamedToken | None:
        """The token that has this hash."""
        return next(iter(await self._select(tokens.c.hash == digest)), None)

    async def all(self) -> list[NamedToken]:
        """Every token, by name."""
        return await self._select(true())

    async def _select(self, which: ColumnElement[bool]) -> list[NamedToken]:
        query = select(tokens).where(which).order_by(tokens.c.name)
        rows = await self._database.run(lambda db: db.execute(query).all())
        return [NamedToken(row.name, row.role, json.loads(row.agents), row.hash, row.created) for row in rows]


def rename_in_tokens(db: Connection, old: str, new: str) -> None:
    """Lets the tokens that are limited to an agent follow it to its new name, within the caller's transaction."""
    for table in (tokens, user_tokens):
        for stored in db.scalars(select(table.c.agents).distinct()).all():
            if old in (agents := json.loads(stored) or ()):
                renamed = json.dumps([new if each == old else each for each in agents])
                db.execute(update(table).where(table.c.agents == stored).values(agents=renamed))


def token_hash(token: str) -> str:
    """What is stored of a token. That is random and long, so it needs no salt and no slow hash."""
    return hashlib.sha256(token.encode()).hexdigest()
