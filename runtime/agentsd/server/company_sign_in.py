"""Signs people in with their company's account, and gives them the roles of their groups.

The browser's tab keeps an `attempt`: a signed random text, from which the state, the nonce and the PKCE verifier are
derived. So only that tab can finish the sign-in, and any node can serve it, also after a restart.
"""

import hmac
import secrets
from collections.abc import Collection

from cachetools import TTLCache

from agentsd.errors import Forbidden, Unavailable
from agentsd.server.access import Principal
from agentsd.server.oidc import Challenge, OidcProvider
from agentsd.server.tokens import PASS_SECONDS, is_pass, issue_pass
from agentsd.settings import CONSOLE_ROLES, Settings
from agentsd.store.people import Account, People, SessionHolder
from agentsd.telemetry.events import Event, Events
from agentsd.triggers.webhook_signatures import constant_time_equal

SESSION_PREFIX = "ags_"
_SIGN_INS = "(sign-in)"  # stands in the place of an agent's name
_QUIET_SECONDS = 60


def sign_in_event(who: Principal, method: str) -> Event:
    """The record of a sign-in, whose `method` is `oidc`, `token` or `link`."""
    name, roles = who.name or "the operator's token", sorted(who.roles)
    data = {"by": name, "method": method, "roles": roles}
    return Event(_SIGN_INS, "sign_in", f"{name} signed in as {' and '.join(roles)} ({method})", data=data)


class CompanySignIn:
    """Begins and finishes sign-ins, and tells whose a session is."""

    def __init__(self, settings: Settings, *, operator_token: str, people: People, events: Events) -> None:
        self._settings, self._people, self._events = settings, people, events
        self._provider = OidcProvider(settings)
        self._key = f"{operator_token} {settings.oidc_issuer} {settings.oidc_client_id} "  # A change ends all sessions.
        self._refused_lately: TTLCache[str, bool] = TTLCache(1000, _QUIET_SECONDS)

    async def begin(self, console_url: str, *, ask_again: bool) -> tuple[str, str]:
        """The provider's address for a browser to go to, and the attempt for it to keep."""
        seed = secrets.token_urlsafe(32)
        attempt = f"{seed}:{issue_pass(self._key + seed, 'attempt')}"
        return await self._provider.address(self._challenge(attempt, console_url), ask_again=ask_again), attempt

    async def finish(self, console_url: str, *, attempt: str, state: str, code: str, error: str) -> str:
        """Checks what the provider sent the browser back with, and returns a session's pass. Raises `Forbidden`."""
        challenge = self._challenge(attempt, console_url)
        seed, _, signed = attempt.partition(":")
        if not is_pass(signed, self._key + seed, "attempt") or not constant_time_equal(state, challenge.state):
            raise self._refusal("state", "this sign-in was not begun in this tab, or took too long; try again")
        if not code:
            raise self._refusal("declined", f"the sign-in provider declined: {error or 'it gave no reason'}")
        try:
            account = await self._provider.account(challenge, code)
        except (Forbidden, Unavailable) as failure:
            raise self._refusal("provider", str(failure)) from None
        return await self._admit(account)

    async def principal(self, session: str) -> Principal | None:
        """Who holds a session's pass, with the roles that her groups give now."""
        person = await self._people.in_session(self._key + session)
        return self._with_roles(person) if person else None

    async def sign_out(self, session: str) -> None:
        """Ends a session on every node."""
        await self._people.end_session(self._key + session)

    async def _admit(self, account: Account) -> str:
        listed = sorted({group for group, _ in self._settings.oidc_roles if group in account.groups})
        if not listed:
            name, claim = await self._people.name_if_refused(account), self._settings.oidc_groups_claim
            hint = "" if account.groups else f" (the provider named none in the claim `{claim}`)"
            message = f"the account {name} is in no group that may use this console{hint}; ask an admin for access"
            raise self._refusal(account.digest, message, by=name)
        person = SessionHolder(await self._people.name_of(account), account.email, listed)
        session = SESSION_PREFIX + secrets.token_urlsafe(32)
        await self._people.begin_session(self._key + session, person, PASS_SECONDS["session"])
        if who := self._with_roles(person):
            self._events.publish(sign_in_event(who, "oidc"))
        return session

    def _with_roles(self, person: SessionHolder) -> Principal | None:
        roles = _highest_first({role for group, role in self._settings.oidc_roles if group in person.groups})
        return Principal(roles[0], person.name, email=person.email, other_roles=frozenset(roles[1:])) if roles else None

    def _challenge(self, attempt: str, console_url: str) -> Challenge:
        def derived(purpose: str) -> str:
            return hmac.new(self._key.encode(), f"{purpose} {attempt} {console_url}".encode(), "sha256").hexdigest()

        return Challenge(console_url, derived("state"), derived("nonce"), derived("verifier"))

    def _refusal(self, cause: str, message: str, by: str | None = None) -> Forbidden:
        """Records a refusal, but each `cause` only once a minute: anyone can be refused, without end."""
        message = self._events.scrub(message)
        if cause not in self._refused_lately:
            self._refused_lately[cause] = True
            data = {"by": by, "method": "oidc", "refused": True}
            self._events.publish(Event(_SIGN_INS, "sign_in", f"refused a sign-in: {message}", data=data))
        return Forbidden(message)


def _highest_first(roles: Collection[str]) -> list[str]:
    """Some roles, without those that another of them includes."""
    ordered = [each for each in reversed(CONSOLE_ROLES) if each in roles]
    return ["admin"] if "admin" in roles else [each for each in ordered if each != "viewer"] or ordered
