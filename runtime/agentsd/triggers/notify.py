"""Posts a reply to a `notify` URL, as text that notifies nobody in a chat and hides no link's target."""

import asyncio
import html
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from agentsd.util.threads import in_thread

if TYPE_CHECKING:
    import httpx2

CHAIN_HEADER = "X-Agentsd-Chain"
_PAUSES = (0, 1, 5)


class Notifier:
    """Posts JSON to `notify` URLs, and retries after a network error, a 429 or a 5xx."""

    def __init__(self) -> None:
        self._client: httpx2.AsyncClient | None = None
        self._opening = asyncio.Lock()

    async def close(self) -> None:
        """Closes the HTTP client."""
        if self._client:
            await self._client.aclose()

    async def post(self, url: str, body: Mapping[str, Any], headers: Mapping[str, str]) -> str | None:
        """Posts the body, and returns why it failed, or None. The reason leaves out the URL, often a secret."""
        async with self._opening:
            try:
                self._client = self._client or await in_thread(_client)
            except ValueError as error:  # A proxy variable has a scheme that httpx does not know.
                return str(error)
        import httpx2

        for pause in _PAUSES:
            await asyncio.sleep(pause)
            try:
                async with self._client.stream("POST", url, json=body, headers=headers) as response:
                    status = response.status_code
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                problem = type(error).__name__
                continue
            problem = f"HTTP {status}"
            if status < 500 and status != 429:
                return None if status < 300 else problem
        return problem


def _client() -> "httpx2.AsyncClient":
    import httpx2

    return httpx2.AsyncClient(timeout=10)


_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")
# Slack's mentions and labelled links, which Mattermost and Discord also read. `<!DOCTYPE html>` is neither.
_CONTROL_SEQUENCE = re.compile(
    r"<(?:!(?:channel|here|everyone|group|all|subteam)\b|[@#][\w!&]|[a-z]+:[^\s<>|]+\|)[^<>]*>", re.IGNORECASE
)
_BARE_MENTION = re.compile(r"(?<![^\W_])@(?=(?:channel|here|everyone|all)(?![^\W_]))", re.IGNORECASE)
_ZERO_WIDTH_SPACE = "\u200b"


def as_plain_text(text: str, url: str, notify_format: str | None) -> str:
    """The reply as it is posted to `url`.

    Slack undoes the escaping of `&`, `<` and `>`, so it gets all of them escaped. An unknown receiver may be a program,
    or may pass the text on to a chat, so there only what a chat would act on is changed.
    """
    if notify_format == "raw":
        return text
    text = _BARE_MENTION.sub(f"@{_ZERO_WIDTH_SPACE}", text)
    if notify_format == "slack" or _is_slack(url):
        return html.escape(text, quote=False)
    return _CONTROL_SEQUENCE.sub(lambda found: html.escape(found[0], quote=False), text)


def _is_slack(url: str) -> bool:
    try:
        return urlsplit(url).hostname in _SLACK_HOSTS
    except ValueError:
        return False  # The post fails, and says why.
