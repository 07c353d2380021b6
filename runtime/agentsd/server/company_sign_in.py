"""Signs people in with their company's account. `company_sessions.py` takes it from there.

The browser's tab keeps an `attempt`: a signed random text, from which the state, the nonce and the PKCE verifier are
derived. So only that tab can finish the sign-in, and any node can serve it, also after a restart.
"""

import hmac
import logging
import secrets

from cachetools import TTLCache

from agentsd.errors import Forbidden, Unavailable
from agentsd.server.access import Principal
from agentsd.server.company_sessions import SIGN_INS, CompanySessions
from agentsd.server.oidc import Challenge, OidcProvider, Prompt
from agentsd.server.tokens import is_pass, issue_pass
from agentsd.settings import Settings
from agentsd.store.people import Account, People, SessionHolder
from agentsd.telemetry.events import Event, Events
from agentsd.triggers.webhook_signatures import constant_time_equal
from agentsd.util.shapes import TypedDict

log = logging.getLogger(__name__)
_QUIET_SECONDS = 60


class Redirection(TypedDict):
    """The provider's address for a browser to go to, and the attempt for it to keep."""

    url: str
    attempt: str


def sign_in_event(who: Principal, method: str) -> Event:
    """The record of a sign-in, whose `method` is `oidc`, `token` or `link`."""
    name, roles = who.name or "the operator's token", sorted(who.roles)
    data = {"by": name, "method": method, "roles": roles}
    return Event(SIGN_INS, "sign_in", f"{name} signed in as {' and '.join(roles)} ({method})", data=data)


class CompanySignIn:
    """Begins and finishes sign-ins."""

    def __init__(self, settings: Settings, *, operator_token: str, people: People, events: Events) -> None:
        self._settings, self._people, self._events = settings, people, events
        self._provider = OidcProvider(settings)
        self._key = f"{operator_token} {settings.oidc_issuer} {settings.oidc_client_id} "  # A change ends all sessions.
        self.sessions = CompanySessions(settings, key=self._key, provider=self._provider, people=people, events=events)
        self._refused_lately: TTLCache[str, bool] = TTLCache(1000, _QUIET_SECONDS)

    async def begin(self, console_url: str, prompt: Prompt) -> Redirection:
        """Sends a browser to the provider."""
        seed = f"{prompt}.{secrets.token_urlsafe(32)}"
        attempt = f"{seed}:{issue_pass(self._key + seed, 'attempt')}"
        return {"url": await self._provider.address(self._challenge(attempt, console_url), prompt), "attempt": attempt}

    async def finish(self, console_url: str, *, attempt: str, state: str, code: str, error: str) -> str | Redirection:
        """Checks what the provider sent the browser back with. Raises `Forbidden`.

        It returns a session's pass, or sends the browser to the provider once more.
        """
        challenge = self._challenge(attempt, console_url)
        seed, _, signed = attempt.partition(":")
        if not is_pass(signed, self._key + seed, "attempt") or not constant_time_equal(state, challenge.state):
            raise self._refusal("state", "this sign-in was not begun in this tab, or took too long; try again")
        if not code:
            raise self._refusal("declined", f"the sign-in provider declined: {error or 'it gave no reason'}")
        try:
            account, grant = await self._provider.redeem(challenge, code)
        except (Forbidden, Unavailable) as failure:
            raise self._refusal("provider", str(failure)) from None
        if not (groups := self.sessions.listed_groups(account)):
            raise await self._refusal_for_no_group(account)
        if not grant.refresh_token:
            # By the standard a refresh token takes `prompt=consent`. Most providers give one without, and under some
            # that prompt needs an admin each time. So it is only the second try.
            if not seed.startswith("consent.") and await self._provider.offers_refresh_tokens():
                return await self.begin(console_url, "consent")
            log.warning("the sign-in provider gave no refresh token, so this session ends with its access token")
        person = SessionHolder(await self._people.name_of(account), account.email, groups)
        session = await self.sessions.begin(person, grant)
        if who := self.sessions.with_roles(person):
            self._events.publish(sign_in_event(who, "oidc"))
        return session

    async def _refusal_for_no_group(self, account: Account) -> Forbidden:
        name, claim = await self._people.name_if_refused(account), self._settings.oidc_groups_claim
        hint = "" if account.groups else f" (the provider named none in the claim `{claim}`)"
        message = f"the account {name} is in no group that may use this console{hint}; ask an admin for access"
        return self._refusal(account.digest, message, by=name)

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
            self._events.publish(Event(SIGN_INS, "sign_in", f"refused a sign-in: {message}", data=data))
        return Forbidden(message)
