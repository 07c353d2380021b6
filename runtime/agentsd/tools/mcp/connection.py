"""Keeps one MCP server connected, through one session after another."""

import asyncio
import contextlib
import math
import random
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, NotRequired

import anyio

from agentsd.settings import Settings
from agentsd.telemetry.events import Event, Events
from agentsd.tools.mcp.listing import Listed, Listing
from agentsd.tools.mcp.probe import Probe
from agentsd.tools.mcp.refusals import SessionExpired
from agentsd.tools.mcp.target import Target
from agentsd.tools.tool import ToolError
from agentsd.util.shapes import TypedDict
from agentsd.util.text import one_line
from agentsd.util.threads import in_thread

if TYPE_CHECKING:
    from agentsd.tools.mcp.session import Session

_FIRST_RETRY_SECONDS = 0.25
_LAST_RETRY_SECONDS = 30
_PROBE_GAP_SECONDS = 0.05
_SHORT_WAIT_SECONDS = 5  # A call sits out a pause of this length that the server asks for.
_DRAIN_SECONDS = 5
_WRONG_TRANSPORT = (400, 404, 405)
_URL = re.compile(r"(https?://)(?:[^/\s]*@)?([^/?#\s'\"]*)[^\s'\"]*")  # Any part but the host may be a key.


class McpServerStatus(TypedDict):
    """The connection to an MCP server."""

    state: Literal["up", "down", "connecting"]
    error: str | None
    tools: int
    """How many tools the server lists."""
    warnings: NotRequired[list[str]]


@dataclass(eq=False, repr=False)
class Connection:
    """The connection to one server. The task of `keep_up` opens, watches and closes each session. Any task may call."""

    target: Target
    _settings: Settings
    _events: Events
    _scrub: Callable[[str], str]

    def __post_init__(self) -> None:
        self.references = 0
        self.listing: Listing | None = None  # It stays while the server is down, so that the tools keep their names.
        self.on_listing: set[Callable[[], None]] = set()
        self.error: str | None = None
        self.tried = asyncio.Event()  # Set once it is up or down, and clear while it renews an expired session.
        self._probe: Probe | None = None  # with the session that serves
        self._doubt = asyncio.Event()
        self._retired = asyncio.Event()
        self._scope: anyio.CancelScope | None = None
        self._warned: set[str] = set()

    @property
    def listed(self) -> tuple[Listed, ...]:
        """The tools that the server last listed."""
        return self.listing.tools if self.listing else ()

    def status(self) -> McpServerStatus:
        """This server's entry under `mcp_servers` in an agent's status."""
        return {
            "state": "up" if self._probe else "down" if self.error else "connecting",
            "error": self.error,
            "tools": len(self.listed),
        }

    def warn(self, warnings: Iterable[str]) -> None:
        """Publishes the warnings that are new since the last call."""
        known, self._warned = self._warned, set(warnings)
        for warning in sorted(self._warned - known):
            self._announce("warning", f"mcp_servers.{self.target.name}: {warning}")

    def retire(self) -> None:
        """Closes the connection for good: it ends the session, and begins no other."""
        self._retired.set()
        self.tried.set()
        if self._scope:
            self._scope.cancel()

    async def call(self, tool: Listed, arguments: dict[str, Any]) -> str:
        """Calls a tool, and returns its result's text. It is resent only if the server no longer knew the session."""
        with contextlib.suppress(SessionExpired):
            return await self._call_once(tool, arguments)
        try:
            return await self._call_once(tool, arguments)
        except SessionExpired as error:
            raise ToolError(f"the call was not made: {error}") from None

    async def _call_once(self, tool: Listed, arguments: dict[str, Any]) -> str:
        if self._probe and 0 < (pause := self._probe.session.transport.quiet_seconds) <= _SHORT_WAIT_SECONDS:
            await asyncio.sleep(pause + _PROBE_GAP_SECONDS)
        await self.tried.wait()
        if (probe := self._probe) is None:
            raise ToolError(f"the MCP server {self.target.name} is down, so the call was not made: {self.error}")
        try:
            with probe.during_call():
                return await probe.session.call(tool.name, tool.arguments_for_server(arguments))
        except SessionExpired:
            self._withdraw(probe)
            raise
        except asyncio.CancelledError:
            self._doubt.set()  # It ran out of time, so the server may hang.
            raise

    async def keep_up(self) -> None:
        """Connects, and connects again after each failure, until it is retired."""
        sdk = await in_thread(import_module, "agentsd.tools.mcp.session")
        await in_thread(sdk.prepare, self.target)
        delay = _FIRST_RETRY_SECONDS
        while not self._retired.is_set():
            begun = time.monotonic()
            session, error = await self._attempt_each_transport(sdk.Session)
            if error is None:
                continue
            self._went_down(error, session)
            if time.monotonic() - begun > _LAST_RETRY_SECONDS + self._settings.mcp_connect_seconds:
                delay = _FIRST_RETRY_SECONDS
            pause = max(delay * random.uniform(0.8, 1.2), session.transport.quiet_seconds)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._retired.wait(), pause)
            delay = min(2 * delay, _LAST_RETRY_SECONDS)

    async def _attempt_each_transport(self, session_type: type["Session"]) -> tuple["Session", Exception | None]:
        """Tries each transport. Returns the session that served or else the likeliest, and the error that ended it."""
        turned_away = []
        for kind in self.target.transports:
            session = session_type(self.target, kind, self._doubt.set)
            error = await self._attempt(session)
            is_wrong_transport = not session.has_opened and session.transport.last_status in _WRONG_TRANSPORT
            if not is_wrong_transport or self._retired.is_set():
                return session, error
            turned_away.append((session, error))
        return turned_away[0]

    async def _attempt(self, session: "Session") -> Exception | None:
        """Serves with one session, and returns the error that ended it. None means that it only expired.

        It ends by a cancel scope: asyncio's own cancellation would cut short the SDK's ending of a process.
        """
        scope = self._scope = anyio.move_on_after(self._settings.mcp_connect_seconds)
        outcome: Exception | None = TimeoutError()
        try:
            with scope:
                async with session.opened():
                    try:
                        await self._serve(session, scope)
                        outcome = None
                    except Exception as error:  # noqa: BLE001 - said at once, since closing can take seconds
                        outcome = error
                        self._went_down(error, session)
                    finally:
                        self._probe = None
                        scope.cancel()  # Closing must not wait for a server that hangs.
        except Exception as error:  # noqa: BLE001 - a server can fail in any way, and the answer is always to retry
            return error if isinstance(outcome, TimeoutError) else outcome
        return outcome

    async def _serve(self, session: "Session", scope: anyio.CancelScope) -> None:
        """Returns when the session has expired, and raises when it has failed."""
        self._take(await session.list_tools())
        scope.deadline = math.inf
        probe = Probe(session, self._settings, is_program="stdio" in self.target.transports)
        self._came_up(probe)
        with contextlib.suppress(SessionExpired):
            while await self._next_probe(probe):
                if listing := await probe.check():
                    self._take(listing)
        self._withdraw(probe)
        # Each call that is under way must get its own refusal, to know that it may be sent again.
        with anyio.move_on_after(_DRAIN_SECONDS):
            while probe.busy:  # noqa: ASYNC110
                await asyncio.sleep(_PROBE_GAP_SECONDS)

    async def _next_probe(self, probe: Probe) -> bool:
        """Waits until a probe is due, or there is a doubt. False if the session has been withdrawn."""
        await asyncio.sleep(_PROBE_GAP_SECONDS)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._doubt.wait(), probe.interval)
        self._doubt.clear()
        return self._probe is probe

    def _withdraw(self, probe: Probe) -> None:
        """Takes an expired session out of service, so that calls wait for a new one."""
        if self._probe is probe and not self._retired.is_set():
            self._probe = None
            self.tried.clear()
            self._doubt.set()

    def _take(self, listing: Listing) -> None:
        if listing != self.listing:
            self.listing = listing
            for listener in self.on_listing:
                listener()

    def _came_up(self, probe: Probe) -> None:
        if self.error:
            self._announce("mcp_up", f"the server {self.target.name} is up")
        self._probe = probe
        self.error = None
        self._doubt.clear()
        self.tried.set()

    def _went_down(self, error: BaseException, session: "Session") -> None:
        is_news = self.error is None and not self._retired.is_set()
        cause = one_line(self._discreet(self._cause(error)), 300)
        said = one_line(self._discreet(session.transport.last_output)[-300:], 300)
        self.error = f"{cause}; its last words: {said}" if said not in cause else cause
        if is_news:
            self._announce("mcp_down", f"the server {self.target.name} is down: {self.error}")
        self.tried.set()

    def _cause(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return "it did not answer in time"
        if isinstance(error, FileNotFoundError) and " " in self.target.address:
            return f"{error}; command is the program alone, and its arguments go in args"
        if str(error).startswith("HTTP request failed") and error.__cause__:
            error = error.__cause__  # The SDK gives only the name of a network error.
        return str(error) or type(error).__name__

    def _discreet(self, text: str) -> str:
        return _URL.sub(r"\1\2", self._scrub(text))

    def _announce(self, kind: str, message: str) -> None:
        self._events.publish(Event(self.target.agent, kind, message, data={"server": self.target.name}))
