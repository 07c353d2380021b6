"""Asks an OpenID Connect provider who someone is, by the authorization code flow with PKCE, and later again."""

import contextlib
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import httpx2

from agentsd.errors import Forbidden, Unavailable
from agentsd.settings import Settings
from agentsd.store.people import Account
from agentsd.util.text import one_line
from agentsd.util.threads import in_thread

if TYPE_CHECKING:
    from authlib.integrations.starlette_client import StarletteOAuth2App

_TIMEOUT_SECONDS = 10
_EMAIL = re.compile(r"[\w.+'-]{1,64}@[\w.-]{1,190}")
_OFFLINE = "offline_access"
# These errors of the token endpoint say nothing of the person. Providers have many words for those that do.
_NOT_ABOUT_HER = ("server_error", "temporarily_unavailable", "too_many_requests", "slow_down", "invalid_client")

Prompt = Literal["", "login", "consent"]
"""With `login`, the provider ignores a session of its own. With `consent`, it asks her to allow the scopes."""


class Withdrawn(Forbidden):
    """The provider no longer takes the tokens that it gave for someone."""


@dataclass(frozen=True)
class Grant:
    """What it takes to ask the provider about someone again. It is a secret."""

    identity: dict[str, Any]  # the claims of the first ID token that each later one must match
    access_token: str = field(repr=False)
    refresh_token: str | None = field(repr=False)


@dataclass(frozen=True)
class Challenge:
    """The values that tie a provider's answer to one attempt to sign in."""

    redirect_uri: str
    state: str
    nonce: str
    code_verifier: str


class OidcProvider:
    """The configured provider. It is first asked at a sign-in, so the daemon starts while it is away."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._discovered: StarletteOAuth2App | None = None

    async def address(self, challenge: Challenge, prompt: Prompt) -> str:
        """Where a browser goes to sign in."""
        with _explained():
            client = await self._client()
            # Some providers send groups or a refresh token only for these, and others refuse a scope that they lack.
            more = [each for each in ("groups", _OFFLINE) if each in client.server_metadata.get("scopes_supported", ())]
            found = await client.create_authorization_url(
                challenge.redirect_uri,
                scope=" ".join(["openid email profile", *more]),
                state=challenge.state,
                nonce=challenge.nonce,
                code_verifier=challenge.code_verifier,
                **({"prompt": prompt} if prompt else {}),
            )
        return str(found["url"])

    async def redeem(self, challenge: Challenge, code: str) -> tuple[Account, Grant]:
        """Redeems a code. Raises `Forbidden` if the answer does not hold, and `Unavailable` without one."""
        with _explained():
            client = await self._client()
            token = await client.fetch_access_token(
                challenge.redirect_uri, code=code, code_verifier=challenge.code_verifier
            )
            signed = await client.parse_id_token(token, challenge.nonce)
            if not signed:
                raise Forbidden("the sign-in provider sent no ID token")
            identity = {name: signed[name] for name in ("iss", "sub", "aud", "nonce") if name in signed}
            grant = Grant(identity, token["access_token"], token.get("refresh_token"))
            return await self._account(grant, signed), grant

    async def offers_refresh_tokens(self) -> bool:
        """True if the provider lists the scope that asks for one."""
        return _OFFLINE in (await self._client()).server_metadata.get("scopes_supported", ())

    async def account_now(self, grant: Grant, keep: Callable[[Grant], Awaitable[None]]) -> Account:
        """What the provider says now of someone who has signed in: by her refresh token, or else by userinfo.

        A refresh token may be good for one use, so the next goes to `keep` before anything else can fail.
        Raises `Withdrawn` if the provider says no, and `Forbidden` or `Unavailable` if it says neither.
        """
        with _explained():
            client, signed = await self._client(), None
            if grant.refresh_token:
                token = await _refreshed(client, grant.refresh_token)
                newest = token.get("refresh_token") or grant.refresh_token
                grant = Grant(grant.identity, token["access_token"], newest)
                await keep(grant)
                signed = await client.parse_refreshed_id_token(token, grant.identity)  # It need not send one.
            return await self._account(grant, signed or grant.identity)

    async def _account(self, grant: Grant, signed: Mapping[str, Any]) -> Account:
        """The account by an ID token's claims, and by userinfo for what those lack."""
        client, claims = await self._client(), dict(signed)
        is_whole = "email" in claims and _groups(claims, self._settings.oidc_groups_claim) is not None
        if not is_whole and "userinfo_endpoint" in client.server_metadata:
            more = await _userinfo(client, grant)
            claims = {**more, **claims}
            if more.get("email") != claims.get("email"):  # Then its `email_verified` is about another address.
                claims["email_verified"] = signed.get("email_verified")
        return _account_of(claims, self._settings.oidc_groups_claim)

    async def _client(self) -> "StarletteOAuth2App":
        if self._discovered is None:
            client = await in_thread(_new_client, self._settings)
            methods = (await client.load_server_metadata()).get("token_endpoint_auth_methods_supported")
            if methods and "client_secret_basic" not in methods:
                client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
            self._discovered = client
        return self._discovered


def _new_client(settings: Settings) -> "StarletteOAuth2App":
    """Blocks, to import authlib and to read the trusted certificates."""
    from authlib.integrations.starlette_client import StarletteIntegration, StarletteOAuth2App

    assert settings.oidc_issuer and settings.oidc_client_secret
    options = {"code_challenge_method": "S256", "timeout": _TIMEOUT_SECONDS, "verify": httpx2.create_ssl_context()}
    return StarletteOAuth2App(
        StarletteIntegration("oidc"),
        client_id=settings.oidc_client_id,
        client_secret=settings.oidc_client_secret.get_secret_value(),
        server_metadata_url=f"{settings.oidc_issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs=options,
    )


async def _refreshed(client: "StarletteOAuth2App", refresh_token: str) -> Mapping[str, Any]:
    from authlib.integrations.base_client import OAuthError

    try:
        return await client.fetch_access_token(grant_type="refresh_token", refresh_token=refresh_token)
    except OAuthError as error:  # Its description may quote the token.
        kind = Unavailable if error.error in _NOT_ABOUT_HER else Withdrawn
        raise kind(f"the sign-in provider answered {one_line(str(error.error), 40)}") from None


async def _userinfo(client: "StarletteOAuth2App", grant: Grant) -> Mapping[str, Any]:
    token = {"access_token": grant.access_token, "token_type": "Bearer", "userinfo": grant.identity}
    try:
        return await client.userinfo(token=token)  # This compares the two subjects.
    except httpx2.HTTPStatusError as error:
        if error.response.status_code in (401, 403):
            raise Withdrawn("the sign-in provider refused its own access token") from None
        raise


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """Turns what goes wrong with the provider into errors that a person can read."""
    try:
        yield
    except httpx2.HTTPError as error:
        raise Unavailable(f"the sign-in provider does not answer: {one_line(str(error) or repr(error), 200)}") from None
    except (Forbidden, Unavailable):
        raise
    except Exception as error:  # noqa: BLE001 - authlib lets a malformed answer through as any kind of error
        raise Forbidden(f"the sign-in provider's answer can't be accepted: {one_line(str(error), 300)}") from None


def _groups(claims: Mapping[str, Any], claim: str) -> list[str] | None:
    """The groups under a claim's name, or else under a path such as `realm_access.roles`. None if it is missing."""
    found = claims.get(claim)
    if found is None:
        found = claims
        for part in claim.split("."):
            found = found.get(part) if isinstance(found, Mapping) else None
    if isinstance(found, str):
        return [found]
    return [each for each in found if isinstance(each, str)] if isinstance(found, list) else None


def _account_of(claims: Mapping[str, Any], groups_claim: str) -> Account:
    email = str(claims.get("email"))
    is_verified = claims.get("email_verified") in (True, "true") and _EMAIL.fullmatch(email)
    return Account(
        issuer=str(claims["iss"]),
        subject=str(claims["sub"]),
        label=str(claims.get("email") or claims.get("preferred_username") or claims["sub"]),
        email=email if is_verified else None,
        groups=_groups(claims, groups_claim) or [],
    )
