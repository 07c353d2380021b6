"""Reads a provider's failure, from whichever library raised it: its status, its `Retry-After` and what it says."""

import contextlib
import email.utils
import json
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from agentsd.errors import ContextOverflow, ProviderError
from agentsd.models.failures.overflow import is_overflow, overflow_sizes
from agentsd.util.text import one_line, well_formed

_LONGEST_TEXT = 20_000  # Some refusals quote the whole request.
_LONGEST_WITHOUT_QUOTE = 1500  # A customer's own words must not pass for the provider's.
_STATUS_IN_WORDS = {
    **{"rate_limit": 429, "overloaded": 503, "invalid_request": 400, "invalid_prompt": 400},
    **{"throttlingException": 429, "validationException": 400},  # in a stream of Bedrock's
}
# Some providers answer 400 where others answer 402 for an empty account, or 404 for a retired model.
_MEANT_BY_400 = {
    402: re.compile(r"credit balance is too low|insufficient (?:balance|credits)|Arrearage|API usage limits", re.I),
    404: re.compile(
        r"model_(?:not_found|decommissioned)|invalid.model(?: name|\W*$|: |')|not a valid model ID|Model Not Exist"
        r"|model identifier is invalid",
        re.I,
    ),
}
_OTHER_CAUSE_THAN_SIZE = re.compile(
    r"content.(?:filter|policy|management)|safety|moderation|inappropriate|usage policy|api.key|\btools\b", re.I
)
_RETRY_DELAY = re.compile(r"retryDelay\W+(\d+(?:\.\d+)?)s")  # Gemini says it in the body.


class Failed(Exception):
    """A failed model call, as raised by our own provider clients."""

    def __init__(
        self, message: str, status_code: int | None = None, headers: Mapping[str, str] | None = None, body: Any = None
    ) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.headers = headers
        self.body = body

    @classmethod
    def from_body(cls, body: Any, status: int, headers: Mapping[str, str]) -> "Failed":
        """Reads an error body in any of the shapes that chat APIs use. Inside a 200, its own code is the status."""
        error = body[0] if isinstance(body, list) and body else body
        if isinstance(error, dict):
            error = error.get("error") or error
        if not isinstance(error, dict):
            return cls(str(error), status, headers, body)
        message = error.get("message")
        if not isinstance(message, str):
            message = json.dumps(error, ensure_ascii=False)
        elif isinstance(error.get("metadata"), dict) and (upstream := error["metadata"].get("raw")):
            message = f"{message}: {upstream}"  # OpenRouter's own words are only "Provider returned error".
        if status < 400 and re.fullmatch(r"[45]\d\d", str(error.get("code"))):
            status = int(error["code"])
        return cls(message, status, headers, body)


class UnexplainedRefusal(ProviderError):
    """A request was called invalid in words that we don't know, which may mean that its prompt is too large."""


@dataclass(frozen=True)
class Failure:
    """What is known of one failed attempt."""

    message: str  # for a person
    text: str  # all that the provider said, to be searched
    status: int | None
    retry_after: float | None
    retry_forbidden: bool

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        """Reads a failure from an exception and its causes, since LangChain wraps some of its providers' errors."""
        causes = list(_causes(error))
        message = (str(error) or type(error).__name__)[:_LONGEST_TEXT]
        text = f"{message} {getattr(error, 'body', None) or ''}"[:_LONGEST_TEXT]
        status = next(filter(None, map(_status, causes)), None)
        if status is None or status < 400:
            status = next((code for word, code in _STATUS_IN_WORDS.items() if word in text), status and 502)
        if isinstance(error, Failed) and status:
            message = f"{status} {message}"
        if status == 400 and len(text) < _LONGEST_WITHOUT_QUOTE:
            status = next((code for code, words in _MEANT_BY_400.items() if words.search(text)), status)
        headers = next(filter(None, map(_headers, causes)), {})
        forbidden = headers.get("x-should-retry") == "false"
        return cls(_lost_connection(causes) or message, text, status, _retry_after(headers, text), forbidden)

    @property
    def is_overflow(self) -> bool:
        """True if the prompt was too large."""
        return is_overflow(self.text, self.status)

    @property
    def is_retryable(self) -> bool:
        """True if the same request may succeed a little later."""
        transient = self.status is None or self.status in (408, 409, 429) or self.status >= 500
        return transient and not self.retry_forbidden

    def as_error(self, model: str, scrub: Callable[[str], str], *, may_shrink: bool = True) -> ProviderError:
        """The error that the rest of the runtime sees. If `may_shrink`, its class may ask for a smaller prompt."""
        message = one_line(scrub(well_formed(f"{model} failed: {self.message}")))
        if may_shrink and self.is_overflow:
            return ContextOverflow(message, *overflow_sizes(self.text))
        if may_shrink and self.status in (400, 422) and not _OTHER_CAUSE_THAN_SIZE.search(self.text):
            return UnexplainedRefusal(message, self.status)
        return ProviderError(message, self.status, self.retry_after)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):  # Causes can form a circle.
        if error is None:
            return
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    found = [getattr(error, name, None) for name in ("status_code", "code", "status")]
    found += [getattr(getattr(error, "response", None), "status_code", None), _of_boto(error, "HTTPStatusCode")]
    return next((each for each in found if isinstance(each, int) and 200 <= each < 600), None)


def _headers(error: BaseException) -> Mapping[str, str] | None:
    headers = getattr(error, "headers", None) or getattr(getattr(error, "response", None), "headers", None)
    headers = headers or _of_boto(error, "HTTPHeaders")
    return headers if isinstance(headers, Mapping) else None


def _of_boto(error: BaseException, key: str) -> Any:
    """A fact of the response from Bedrock, which boto gives as a dict."""
    response = getattr(error, "response", None)
    return response.get("ResponseMetadata", {}).get(key) if isinstance(response, dict) else None


def _retry_after(headers: Mapping[str, str], text: str) -> float | None:
    seconds = math.nan
    with contextlib.suppress(ValueError):
        if milliseconds := headers.get("retry-after-ms"):
            seconds = float(milliseconds) / 1000
        elif given := headers.get("retry-after"):
            date = email.utils.parsedate_tz(given)
            seconds = email.utils.mktime_tz(date) - time.time() if date else float(given)
        elif delay := _RETRY_DELAY.search(text):
            seconds = float(delay[1])
    return seconds if 0 < seconds < math.inf else None


def _lost_connection(causes: list[BaseException]) -> str | None:
    """Describes a network error, if there is one. It names the address, without the credentials that a URL can hold."""
    for error in causes:
        # Providers' packages use httpx or httpx2, whose errors share their names but no base class.
        if any(kind.__name__ == "TransportError" for kind in type(error).__mro__):
            with contextlib.suppress(RuntimeError):  # It has no request.
                url = error.request.url  # type: ignore[attr-defined]
                reason = str(error) or type(error).__name__
                return f"the connection to {url.scheme}://{url.netloc.decode()} failed: {reason}"
    return None
