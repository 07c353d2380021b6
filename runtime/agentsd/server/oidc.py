"""Asks an OpenID Connect provider who someone is, by the authorization code flow with PKCE."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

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

    async def address(self, challenge: Challenge, *, ask_again: bool) -> str:
        """Where a browser goes to sign in. With `ask_again`, the provider ignores a session of its own."""
        with _explained():
            client = await self._client()
            # Some providers send groups only for this scope, and others refuse a scope that they don't know.
            has_groups = "groups" in client.server_metadata.get("scopes_supported", ())
            found = await client.create_authorization_url(
                challenge.redirect_uri,
                scope="openid email profile" + (" groups" if has_groups else ""),
                state=challenge.state,
                nonce=challenge.nonce,
                code_verifier=challenge.code_verifier,
                **({"prompt": "login"} if ask_again else {}),
            )
        return str(found["url"])

    async def account(self, challenge: Challenge, code: str) -> Account:
        """Redeems a code. Raises `Forbidden` if the answer does not hold, and `Unavailable` without one."""
        with _explained():
            client = await self._client()
            token = await client.fetch_access_token(
                challenge.redirect_uri, code=code, code_verifier=challenge.code_verifier
            )
            signed = await client.parse_id_token(token, challenge.nonce)
            if not signed:
                raise Forbidden("the sign-in provider sent no ID token")
            claims = dict(signed)
            is_whole = "email" in claims and _groups(claims, self._settings.oidc_groups_claim) is not None
            if not is_whole and "userinfo_endpoint" in client.server_metadata:
                more = await client.userinfo(token={**token, "userinfo": signed})  # This compares the two subjects.
                claims = {**more, **claims}
                if more.get("email") != claims.get("email"):  # Then its `email_verified` is about another address.
                    claims["email_verified"] = signed.get("email_verified")
        return _account(claims, self._settings.oidc_groups_claim)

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


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """Turns what goes wrong with the provider into errors that a person can read."""
    try:
        yield
    except httpx2.HTTPError as error:
        raise Unavailable(f"the sign-in provider does not answer: {one_line(str(error) or repr(error), 200)}") from None
    except Forbidden:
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


def _account(claims: Mapping[str, Any], groups_claim: str) -> Account:
    email = str(claims.get("email"))
    is_verified = claims.get("email_verified") in (True, "true") and _EMAIL.fullmatch(email)
    return Account(
        issuer=str(claims["iss"]),
        subject=str(claims["sub"]),
        label=str(claims.get("email") or claims.get("preferred_username") or claims["sub"]),
        email=email if is_verified else None,
        groups=_groups(claims, groups_claim) or [],
    )
