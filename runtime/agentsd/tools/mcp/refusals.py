"""The ways in which an MCP server turns down a request over HTTP, and what each means."""

import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

_DEFAULT_WAIT_SECONDS = 5
_LONGEST_WAIT_SECONDS = 3600


class Refused(Exception):
    """The server, or a gateway before it, turned down a request. The message is for people and the model."""


class RateLimited(Refused):
    """The server asks for a pause, which has yet to end."""


class SessionExpired(Refused):
    """The server no longer knows the session. It has not acted on the request, which may be sent again."""


def seconds_to_wait(status: int, headers: Mapping[str, str]) -> float:
    """For how long a response asks us to send nothing. `Retry-After` is a number of seconds, or a date."""
    if status not in (429, 503):
        return 0
    given = headers.get("retry-after", "")
    try:
        date = parsedate_tz(given)
        seconds = mktime_tz(date) - time.time() if date else float(given)
    except (ValueError, OverflowError):
        return _DEFAULT_WAIT_SECONDS if status == 429 else 0
    return min(seconds, _LONGEST_WAIT_SECONDS) if seconds > 0 else 0


def explain(status: int, headers: Mapping[str, str], *, sent_credentials: bool) -> str:
    """An HTTP status, with what a person can do about it."""
    challenge = headers.get("www-authenticate", "").lower()
    if status == 403 and "insufficient_scope" in challenge:
        return "HTTP 403: the token in headers lacks a scope that the server needs"
    if status != 401:
        return f"HTTP {status}"
    if sent_credentials:
        return "HTTP 401: the server refused the credentials in headers; OAuth sign-in and renewal are not supported"
    wanted = "an OAuth sign-in" if "resource_metadata" in challenge else "credentials"
    return (
        f"HTTP 401: the server asks for {wanted}. Signing in by OAuth is not supported. "
        "A token in headers is, as in `Authorization: Bearer ${TOKEN}`"
    )
