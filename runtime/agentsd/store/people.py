"""The people who sign in with their company's account: their lasting names, and their sessions."""

import hashlib
import json
import re
import time
from dataclasses import asdict, dataclass

from sqlalchemy import Connection, delete, insert, select

from agentsd.store.database import Database
from agentsd.store.named_tokens import token_hash
from agentsd.store.tables import people, sessions


@dataclass(frozen=True)
class Account:
    """What an OIDC provider says of someone. Only the issuer and subject are sure to be hers alone, and to last."""

    issuer: str
    subject: str
    label: str  # an address or a user name
    email: str | None  # only if the provider has verified it
    groups: list[str]

    @property
    def digest(self) -> str:
        """Stands for the issuer and subject."""
        return hashlib.sha256(json.dumps([self.issuer, self.subject]).encode()).hexdigest()

    def name_with_digest(self, length: int) -> str:
        """A name that tells this account from others with the same label."""
        label = re.sub(r"[^\w.@+'-]+", " ", self.label)[:80].strip() or "someone"
        return f"{label} (sso {self.digest[:length]})"

    def names(self) -> list[str]:
        """Names for the record, best first. No token's name has brackets, and only a verified address stands alone."""
        with_digest = [self.name_with_digest(8), self.name_with_digest(32)]
        return [f"{self.email} (sso)", *with_digest] if self.email else with_digest


@dataclass(frozen=True)
class SessionHolder:
    """Who holds a session, with the groups that she had when it began."""

    name: str
    email: str | None
    groups: list[str]


class People:
    """The stored names and sessions. Nothing is cached, so that signing out holds at once on every node."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def name_of(self, account: Account) -> str:
        """The name given at an account's first sign-in. It never changes, and nobody else ever gets it."""

        def write(db: Connection) -> str:
            if known := _known_name(db, account):
                return known
            taken = set(db.scalars(select(people.c.name).where(people.c.name.in_(account.names()))))
            name = next(each for each in account.names() if each not in taken)
            db.execute(insert(people).values(name=name, account=account.digest))
            return name

        return await self._database.write("people", write)

    async def name_if_refused(self, account: Account) -> str:
        """An account's name if it has one, and else one that is nobody else's. Nothing is stored."""
        return await self._database.run(lambda db: _known_name(db, account)) or account.name_with_digest(8)

    async def begin_session(self, secret: str, person: SessionHolder, seconds: float) -> None:
        """Stores a session under its secret's hash, and drops those that have expired."""
        row = {"hash": token_hash(secret), "person": json.dumps(asdict(person)), "expires": time.time() + seconds}

        def write(db: Connection) -> None:
            db.execute(delete(sessions).where(sessions.c.expires < time.time()))
            db.execute(insert(sessions).values(row))

        await self._database.write("people", write)

    async def in_session(self, secret: str) -> SessionHolder | None:
        """Whose session this is, unless it has ended."""
        query = select(sessions.c.person).where(sessions.c.hash == token_hash(secret), sessions.c.expires > time.time())
        stored = await self._database.run(lambda db: db.scalar(query))
        return SessionHolder(**json.loads(stored)) if stored else None

    async def end_session(self, secret: str) -> None:
        """Ends a session, if there is one."""
        query = delete(sessions).where(sessions.c.hash == token_hash(secret))
        await self._database.write("people", lambda db: db.execute(query).rowcount)


def _known_name(db: Connection, account: Account) -> str | None:
    name: str | None = db.scalar(select(people.c.name).where(people.c.account == account.digest))
    return name
