"""The people who sign in with their company's account: their lasting names, and their sessions."""

import hashlib
import json
import re
import time
from dataclasses import asdict, dataclass

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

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
    """Who holds a session, with the groups that the provider last gave her."""

    name: str
    email: str | None
    groups: list[str]


@dataclass(frozen=True)
class Session:
    """A session, with the times of the last questions to the provider. A time is 0 if there was none."""

    person: SessionHolder
    sealed: str  # the provider's tokens, encrypted
    asked: float
    confirmed: float
    unanswered: float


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

    async def begin_session(self, secret: str, person: SessionHolder, sealed: str, seconds: float) -> None:
        """Stores a session under its secret's hash, and drops those that have expired."""
        now = time.time()
        row = {"hash": token_hash(secret), "person": json.dumps(asdict(person)), "sealed": sealed}
        times = {"expires": now + seconds, "asked": 0, "confirmed": now, "unanswered": 0}

        def write(db: Connection) -> None:
            db.execute(delete(sessions).where(sessions.c.expires < now))
            db.execute(insert(sessions).values(row | times))

        await self._database.write("people", write)

    async def session(self, secret: str) -> Session | None:
        """The session with this secret, unless it has ended."""
        query = select(sessions).where(sessions.c.hash == token_hash(secret), sessions.c.expires > time.time())
        if (row := await self._database.run(lambda db: db.execute(query).first())) is None:
            return None
        return Session(SessionHolder(**json.loads(row.person)), row.sealed, row.asked, row.confirmed, row.unanswered)

    async def begin_asking(self, secret: str, seen: Session) -> bool:
        """Takes the job of asking the provider about a session. False if someone has taken it since it was `seen`."""
        return await self._change(secret, sessions.c.asked == seen.asked, asked=time.time())

    async def keep_sealed(self, secret: str, sealed: str) -> None:
        """Stores the provider's newest tokens."""
        await self._change(secret, sealed=sealed)

    async def note_confirmed(self, secret: str, person: SessionHolder) -> None:
        """Stores what the provider has just said of a session's holder."""
        await self._change(secret, person=json.dumps(asdict(person)), confirmed=time.time())

    async def note_unanswered(self, secret: str) -> None:
        """Notes that the provider gave no answer about a session."""
        await self._change(secret, unanswered=time.time())

    async def end_session(self, secret: str) -> None:
        """Ends a session, if there is one."""
        query = delete(sessions).where(sessions.c.hash == token_hash(secret))
        await self._database.write("people", lambda db: db.execute(query).rowcount)

    async def _change(self, secret: str, *only_if: ColumnElement[bool], **values: object) -> bool:
        query = update(sessions).where(sessions.c.hash == token_hash(secret), *only_if).values(values)
        return bool(await self._database.write("people", lambda db: db.execute(query).rowcount))


def _known_name(db: Connection, account: Account) -> str | None:
    name: str | None = db.scalar(select(people.c.name).where(people.c.account == account.digest))
    return name
