"""Puts an HTTP response into words for the model."""

import codecs
import re
from collections.abc import Callable

import httpx2

from agentsd.tools.tool import OutcomeUnknown, ToolError

_TEXT = re.compile(r"text/.*|.*[/+-](json|xml|yaml|ndjson|javascript|urlencoded)")
_BINARY = re.compile(r"(image|audio|video|font)/.*|application/(pdf|zip|gzip)")
_ERROR_CHARS = 4000
_ROOM_FOR_NOTES = 200
_BEYOND_THE_CUT = 2**16  # bytes that are read too, so that a secret which lies across the cut is found whole
_GATEWAY_GAVE_UP = (502, 504)
_SEE_OTHER = (301, 302, 303)


async def result_of(response: httpx2.Response, most_chars: int, scrub: Callable[[str], str], *, is_safe: bool) -> str:
    """The result of a call. Raises `ToolError` for an error status. A request that `is_safe` changes nothing."""
    code, status = response.status_code, f"HTTP {response.status_code} {response.reason_phrase}".strip()
    if response.has_redirect_location:
        place = scrub(response.headers["Location"]).partition("?")[0][:300]
        said = f"{scrub(status)}: a redirect to {place}, which is not followed"
        if is_safe or code not in _SEE_OTHER:
            raise ToolError(said)
        raise OutcomeUnknown(f"{said}; the request may have taken effect, and its outcome is unknown")
    most_chars = max(most_chars - _ROOM_FOR_NOTES, most_chars // 2)
    body = await _body(response, most_chars if response.is_success else min(most_chars, _ERROR_CHARS), scrub)
    if response.is_success:
        return body if code == httpx2.codes.OK and body else f"{scrub(status)}: {body or 'no content'}"
    if wait := response.headers.get("Retry-After"):
        status += f" (Retry-After: {wait[:40]})"
    said = scrub(status) + (f": {body}" if body else "")
    if code in _GATEWAY_GAVE_UP and not is_safe:
        raise OutcomeUnknown(f"the request may have taken effect, and its outcome is unknown: {said}")
    raise ToolError(said)


async def _body(response: httpx2.Response, most_chars: int, scrub: Callable[[str], str]) -> str:
    """The body as text, or a note on what it is. No more of it is read than the model can be given."""
    media = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    data, most_bytes = bytearray(), 4 * most_chars + _BEYOND_THE_CUT
    async for chunk in response.aiter_bytes():
        data += chunk[: most_bytes - len(data)]
        if len(data) >= most_bytes:
            break
    is_whole, length = len(data) < most_bytes, response.headers.get("Content-Length", "")
    is_known = length.isdecimal() and "Content-Encoding" not in response.headers
    size = f"{len(data):,}" if is_whole else f"{int(length):,}" if is_known else f"at least {len(data):,}"
    text = _as_text(bytes(data), media, response.charset_encoding)
    if text is None:
        return f"[The response is {size} bytes of {scrub(media)[:100] or 'binary data'}, which can't be shown as text.]"
    text = scrub(text)
    if not is_whole:
        text = text[: -_BEYOND_THE_CUT // 4]
    if is_whole and len(text) <= most_chars:
        return text
    return f"{text[:most_chars]}\n[The response is cut here: it has {size} bytes. Ask for less, if the tool allows.]"


def _as_text(data: bytes, media: str, charset: str | None) -> str | None:
    if _TEXT.fullmatch(media) or not data:
        try:
            return data.decode(charset or "utf-8-sig", "replace")
        except (LookupError, ValueError):
            return data.decode("utf-8-sig", "replace")
    if _BINARY.fullmatch(media) or b"\0" in data:
        return None
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError:
        return None
