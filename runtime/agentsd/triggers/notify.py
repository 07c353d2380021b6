"""Posts a trigger's reply to its `notify` URL."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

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
