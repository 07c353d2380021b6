"""Watches an open MCP session: whether the server still answers, and whether its tools have changed."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from agentsd.settings import Settings
from agentsd.tools.mcp.listing import Listing
from agentsd.tools.mcp.refusals import RateLimited

if TYPE_CHECKING:
    from agentsd.tools.mcp.session import Session

_PROGRAM_SECONDS = 5
_URL_SECONDS = 30  # A hosted server counts our requests.
_PING_SECONDS = 5
_PROBES_PER_LISTING = 10  # Not every server says when its tools change.


class Probe:
    """A health check that tells a hung server from a busy one. Many do one thing at a time, and then answer no ping."""

    def __init__(self, session: "Session", settings: Settings, *, is_program: bool) -> None:
        self.session = session
        self._settings = settings
        self.interval = settings.mcp_probe_seconds or (_PROGRAM_SECONDS if is_program else _URL_SECONDS)
        self._calls: set[object] = set()
        self._answered_at = 0.0
        self._listed_at = time.monotonic()

    @property
    def busy(self) -> bool:
        """Whether a call is under way."""
        return bool(self._calls)

    @contextlib.contextmanager
    def during_call(self) -> Iterator[None]:
        """Takes note of a call, and of whether it gets a result."""
        self._calls.add(call := object())
        try:
            yield
            self._answered_at = time.monotonic()
        finally:
            self._calls.remove(call)

    async def check(self) -> Listing | None:
        """Asks the server once, and returns its tools if it listed them. Raises if the session must end."""
        session = self.session
        if session.transport.broken:
            raise ConnectionError("the server refused a request")
        was_busy = self.busy
        listing_is_due = (
            session.tools_changed or time.monotonic() > self._listed_at + _PROBES_PER_LISTING * self.interval
        )
        try:
            if listing_is_due or not await session.answers_ping(min(_PING_SECONDS, self._settings.mcp_connect_seconds)):
                return await self._list_tools()
        except Exception as error:
            is_rate_limited = isinstance(error, RateLimited) and session.transport.last_status == 429
            is_excused = is_rate_limited or was_busy or self.busy
            if not is_excused or isinstance(error, TimeoutError) or session.is_lost(error):
                raise
        return None

    async def _list_tools(self) -> Listing:
        """Lists the tools. Only calls that were sent earlier may delay it, and each of those ends by its timeout."""
        patience = self._settings.mcp_connect_seconds
        ahead = set(self._calls)
        listing = asyncio.create_task(self.session.list_tools())
        try:
            while not (await asyncio.wait([listing], timeout=patience))[0]:
                if not ahead & self._calls and time.monotonic() > self._answered_at + patience:
                    raise TimeoutError
        finally:
            listing.cancel()
        self._listed_at = time.monotonic()
        return listing.result()
