"""MCP connections, counted by reference: one lives for as long as a revision, or a call in progress, holds it."""

import asyncio
import contextlib
import contextvars
import random
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from agentsd.events import Event, Events
from agentsd.settings import Settings
from agentsd.text import one_line
from agentsd.threads import Tasks
from agentsd.tools.mcp_target import Listed, Target
from agentsd.tools.tool import ToolError

if TYPE_CHECKING:
    from agentsd.tools.mcp_session import Session

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.25, 30


class Pool:
    def __init__(self, settings: Settings, events: Events, scrub: Callable[[str], str]) -> None:
        self.settings, self.events, self.scrub = settings, events, scrub
        self._connections: dict[Target, Connection] = {}
        self._owners = Tasks()

    def hold(self, target: Target) -> "Connection":
        """It connects in the background. The caller must `release` it."""
        if target not in self._connections:
            connection = self._connections[target] = Connection(self, target)
            connection.owner = contextvars.Context().run(self._owners.start, connection.keep_up())
        self._connections[target].holders += 1
        return self._connections[target]

    def release(self, connection: "Connection") -> None:
        connection.holders -= 1
        if not connection.holders and connection.target in self._connections:
            self._connections.pop(connection.target).retire()

    async def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].retire()
        await self._owners.drain()


class Connection:
    """Its owner task opens, watches and closes the session. Any task may call."""

    owner: asyncio.Task[None]

    def __init__(self, pool: Pool, target: Target) -> None:
        self._pool, self.target = pool, target
        self.holders = 0
        self.listed: tuple[Listed, ...] = ()  # These stay while it is down, so that the tools keep their names.
        self.error: str | None = None
        self.tried = asyncio.Event()
        self._session: Session | None = None
        self._doubt = asyncio.Event()
        self._calls = 0
        self._retired = False
        self._patience: asyncio.Timeout | None = None

    def status(self) -> dict[str, Any]:
        state = "up" if self._session else "down" if self.error else "connecting"
        return {"state": state, "error": self.error, "tools": len(self.listed)}

    def retire(self) -> None:
        """The owner is not cancelled, which could cut short the SDK's ending of the server's process."""
        self._retired = True
        self._doubt.set()
        if self._patience and not self._patience.expired():
            self._patience.reschedule(0)

    async def call(self, tool: str, arguments: dict[str, Any]) -> str:
        if self._session is None:
            raise ToolError(f"the MCP server {self.target.name} is down, so the call was not made: {self.error}")
        self._calls += 1
        try:
            return await self._session.call(tool, arguments)
        finally:
            self._calls -= 1

    async def keep_up(self) -> None:
        sdk = await asyncio.to_thread(import_module, "agentsd.tools.mcp_session")
        if self.target.transport != "stdio":
            await asyncio.to_thread(sdk.trust)
        delay, clock = _FIRST_RETRY_SECONDS, asyncio.get_running_loop().time
        while not self._retired:
            session, begun = sdk.Session(self.target, self._doubt.set), clock()
            try:
                await self._serve(session)
            except Exception as error:  # noqa: BLE001 - a server can fail in any way, and the answer is always to retry
                self._went_down(error, session.last_words)
            lasted = clock() - begun > _LAST_RETRY_SECONDS + self._pool.settings.mcp_connect_seconds
            delay = _FIRST_RETRY_SECONDS if lasted else delay
            await self._pause(delay * random.uniform(0.8, 1.2))
            delay = min(2 * delay, _LAST_RETRY_SECONDS)

    async def _serve(self, session: "Session") -> None:
        settings = self._pool.settings
        try:
            async with asyncio.timeout(settings.mcp_connect_seconds) as self._patience, session.opened():
                try:
                    self.listed = await session.list_tools()
                    self._patience.reschedule(None)
                    self._patience = None
                    self._came_up(session)
                    while await self._pause(settings.mcp_probe_seconds):
                        await self._probe(session)
                finally:
                    self._session = None
        finally:
            self._patience = None

    async def _probe(self, session: "Session") -> None:
        try:
            async with asyncio.timeout(self._pool.settings.mcp_connect_seconds):
                listed = await session.list_tools()
        except TimeoutError:
            if self._calls:
                return  # It may do one thing at a time.
            raise
        self.listed = self.listed if listed == self.listed else listed

    async def _pause(self, seconds: float) -> bool:
        """False once it is retired."""
        if not self._retired:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._doubt.wait(), seconds)
            self._doubt.clear()
        return not self._retired

    def _came_up(self, session: "Session") -> None:
        if self.error:
            self._announce("mcp_up", "is up")
        self._session, self.error = session, None
        self.tried.set()

    def _went_down(self, error: BaseException, last_words: str) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = "it did not answer in time" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
        said = self._pool.scrub(last_words)[-300:]
        news, self.error = self.error is None, one_line(self._pool.scrub(cause), 300)
        self.error += f"; its last words: {one_line(said)}" if said else ""
        if news and not self._retired:
            self._announce("mcp_down", f"is down: {self.error}")
        self._doubt.clear()
        self.tried.set()

    def _announce(self, kind: str, what: str) -> None:
        name = self.target.name
        self._pool.events.publish(Event(self.target.agent, kind, f"the server {name} {what}", data={"server": name}))
