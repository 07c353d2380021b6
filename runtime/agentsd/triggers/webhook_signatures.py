"""Verifies that a webhook's sender has its secret, by a signature or a bearer token."""

import hashlib
import hmac
import re
from collections.abc import Mapping

from standardwebhooks import Webhook, WebhookVerificationError

from agentsd.config.schema.triggers import TriggerConfig
from agentsd.config.variables import Environment

DELIVERY_HEADERS = ("webhook-id", "x-github-delivery", "idempotency-key")
_STANDARD_SECRET = re.compile(r"(whsec_)?[A-Za-z0-9+/]+={0,2}")


def proves_secret(trigger: TriggerConfig, environment: Environment, headers: Mapping[str, str], body: bytes) -> bool:
    """True if a request proves a trigger's secret, one just replaced, or one that is in its file by now. Blocks."""

    def proves_any(secrets: set[str]) -> bool:
        return any(verify_signature(secret.strip(), trigger.auth, headers, body) for secret in secrets)

    if proves_any(known := environment.recent_expansions(trigger.secret or "")):
        return True
    environment.refresh()
    return proves_any(environment.recent_expansions(trigger.secret or "") - known)


def verify_signature(secret: str, scheme: str | None, headers: Mapping[str, str], body: bytes) -> bool:
    """True if a request proves `secret` by `scheme`, or by any if that is None. `headers` has names in lower case."""
    checks = {
        "github": signed_as_github,
        "standard": _signed_as_standard,
        "pagerduty": _signed_as_pagerduty,
        "bearer": _bears,
    }
    return bool(secret) and any(
        check(secret, headers, body) for name, check in checks.items() if scheme in (None, name)
    )


def constant_time_equal(given: str, secret: str) -> bool:
    """Compares a header's value, as the server decoded it, with a secret in constant time."""
    return hmac.compare_digest(given.strip().encode("latin-1"), secret.encode())


def signed_as_github(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
    """True if `X-Hub-Signature-256` is GitHub's signature of the body with this secret."""
    given = headers.get("x-hub-signature-256")
    return given is not None and constant_time_equal(
        given, f"sha256={hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()}"
    )


def _signed_as_standard(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
    if not _STANDARD_SECRET.fullmatch(secret):
        return False  # The library skips what is not base64, which could leave a key of a byte or none.
    try:
        Webhook(secret).verify(body, dict(headers), json_parse=False)
    except (WebhookVerificationError, ValueError):
        return False
    return True


def _signed_as_pagerduty(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
    """While a secret is rotated, the header has a signature for each."""
    if not (given := headers.get("x-pagerduty-signature")):
        return False
    expected = f"v1={hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()}"
    return any(constant_time_equal(each, expected) for each in given.split(","))


def _bears(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and constant_time_equal(token, secret)
