"""The sessions of people who have signed in. Each lasts only while the provider goes on vouching for its holder.

The provider is asked when a session is used, by one request of one node at a time: a refresh token may be good for one
use. Its tokens are encrypted with the browser's pass, of which only a hash is stored, so the database can't give them.
"""

import asyncio
import base64
import contextlib
import hmac
import json
import logging
import secrets
import time
from collections.abc import Collection
from dataclasses import asdict, replace

from cryptography.fernet import Fernet

from agentsd.errors import Forbidden, Unavailable
from agentsd.server.access import Principal
from agentsd.server.oidc import Grant, OidcProvider, Withdrawn
from agentsd.server.tokens import PASS_SECONDS
from agentsd.settings import CONSOLE_ROLES, Settings
from agentsd.store.people import Account, People, Session, SessionHolder
from agentsd.telemetry.events import Event, Events
from agentsd.util.threads import Tasks

log = logging.getLogger(__name__)
SESSION_PREFIX = "ags_"
SIGN_INS = "(sign-in)"  # stands in the place of an agent's name

# These three count from the provider's last yes.
_ASK_AFTER_SECONDS = 2 * 60  # It is asked again, and requests go on meanwhile.
_TRUSTED_SECONDS = 4 * 60  # Requests wait for its answer.
_OUTAGE_SECONDS = 15 * 60  # If it gives none, requests go on until then.

_AGAIN_SECONDS = 15  # between two questions to a provider that does not answer
_ANSWER_SECONDS = 25
_TAKEN_OVER_SECONDS = 30  # By then, whoever asked has died.
_POLL_SECONDS = 0.1


class Unconfirmed(Unavailable):
    """The provider has been away for too long to trust a session. That goes on when the provider is back."""


class CompanySessions:
    """Begins and ends sessions, and tells whose one is."""

    def __init__(self, settings: Settings, *, key: str, provider: OidcProvider, people: People, events: Events) -> None:
        """A session's secret is the `key` and its pass, so another key ends all sessions."""
        self._settings, self._key, self._provider, self._people, self._events = settings, key, provider, people, events
        self._questions = Tasks()

    async def begin(self, person: SessionHolder, grant: Grant) -> str:
        """Begins a session, and returns its pass."""
        given = SESSION_PREFIX + secrets.token_urlsafe(32)
        secret = self._key + given
        await self._people.begin_session(secret, person, _sealed(secret, grant), PASS_SECONDS["session"])
        return given

    async def end(self, given: str) -> None:
        """Ends the session of this pass, on every node."""
        await self._people.end_session(self._key + given)

    async def principal(self, given: str) -> Principal | None:
        """Who holds a pass, with the roles that her groups give now. Raises `Unconfirmed`."""
        secret = self._key + given
        while session := await self._people.session(secret):
            # A task asks, or a new refresh token would be lost with a client that leaves.
            if (is_due := _is_due(session)) and await self._people.begin_asking(secret, session):
                self._questions.start(self._ask(secret, session))
            if _is_trusted(session):
                return self.with_roles(session.person)
            if not (is_due or _is_being_asked(session)):
                raise Unconfirmed("the sign-in provider does not answer; your session goes on when it is back")
            await asyncio.sleep(_POLL_SECONDS)
        return None

    def listed_groups(self, account: Account) -> list[str]:
        """Those of an account's groups that give a role."""
        return sorted({group for group, _ in self._settings.oidc_roles if group in account.groups})

    def with_roles(self, person: SessionHolder) -> Principal | None:
        """A person with the roles of her groups. None if they give none."""
        roles = _highest_first({role for group, role in self._settings.oidc_roles if group in person.groups})
        return Principal(roles[0], person.name, email=person.email, other_roles=frozenset(roles[1:])) if roles else None

    async def _ask(self, secret: str, session: Session) -> None:
        """Asks the provider about a session's holder, and stores what follows from the answer."""

        async def keep(grant: Grant) -> None:
            await self._people.keep_sealed(secret, _sealed(secret, grant))

        with contextlib.suppress(Unavailable):  # The database is away, and a later request asks again.
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    account = await self._provider.account_now(_unsealed(secret, session.sealed), keep)
            except Withdrawn as cause:
                await self._shut_out(secret, session.person, str(cause))
            except (Forbidden, Unavailable, TimeoutError) as error:
                log.warning("could not confirm a session: %s", str(error) or "the sign-in provider is too slow")
                await self._people.note_unanswered(secret)
            else:
                await self._go_on(secret, session.person, self.listed_groups(account))

    async def _go_on(self, secret: str, before: SessionHolder, groups: list[str]) -> None:
        person = replace(before, groups=groups)
        if (who := self.with_roles(person)) is None:
            await self._shut_out(secret, person, "the account is in no listed group any more")
            return
        await self._people.note_confirmed(secret, person)
        if who != self.with_roles(before):
            self._record(person, f"{person.name} is now {' and '.join(sorted(who.roles))}", who.roles)

    async def _shut_out(self, secret: str, person: SessionHolder, why: str) -> None:
        await self._people.end_session(secret)
        self._record(person, f"ended the session of {person.name}: {why}", ())

    def _record(self, person: SessionHolder, message: str, roles: Collection[str]) -> None:
        data = {"by": person.name, "method": "recheck", "roles": sorted(roles)}
        self._events.publish(Event(SIGN_INS, "sign_in", message, data=data))


def _is_being_asked(session: Session) -> bool:
    return session.asked > max(session.confirmed, session.unanswered, time.time() - _TAKEN_OVER_SECONDS)


def _is_due(session: Session) -> bool:
    due = max(session.confirmed + _ASK_AFTER_SECONDS, session.unanswered + _AGAIN_SECONDS)
    return time.time() > due and not _is_being_asked(session)


def _is_trusted(session: Session) -> bool:
    is_outage = session.unanswered > session.confirmed
    return time.time() < session.confirmed + (_OUTAGE_SECONDS if is_outage else _TRUSTED_SECONDS)


def _cipher(secret: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(hmac.digest(secret.encode(), b"the provider's tokens", "sha256")))


def _sealed(secret: str, grant: Grant) -> str:
    return _cipher(secret).encrypt(json.dumps(asdict(grant)).encode()).decode()


def _unsealed(secret: str, sealed: str) -> Grant:
    return Grant(**json.loads(_cipher(secret).decrypt(sealed)))


def _highest_first(roles: Collection[str]) -> list[str]:
    """Some roles, without those that another of them includes."""
    ordered = [each for each in reversed(CONSOLE_ROLES) if each in roles]
    return ["admin"] if "admin" in roles else [each for each in ordered if each != "viewer"] or ordered
