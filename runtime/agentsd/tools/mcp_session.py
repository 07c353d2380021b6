"""One session with one MCP server. Importing this loads the SDK, so it waits until an agent has a server."""

import asyncio
import contextlib
import json
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from functools import cache
from typing import Any, TextIO

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from agentsd.config.places import url_allowed
from agentsd.tools.mcp_target import Listed, Target
from agentsd.tools.tool import ToolError

_MAX_TOOLS = 1000
_MAX_EVENT_BYTES = 64 * 2**20
_STDERR_KEPT = 8192
trust = cache(httpx2.create_ssl_context)  # Loading the CA bundle takes a tenth of a second.

# These libraries log URLs and what servers print, which may be secret. A program's own use of them logs as ever.
_OURS = ContextVar("in_mcp_session", default=False)
for _name in [*logging.root.manager.loggerDict]:
    if _name.partition(".")[0] in ("mcp", "httpx2"):
        logging.getLogger(_name).addFilter(lambda _: not _OURS.get())


class Session:
    def __init__(self, target: Target, on_doubt: Callable[[], None]) -> None:
        """`on_doubt` is called when the server may have died, or changed its tools."""
        self._target, self._on_doubt = target, on_doubt
        self._said = b""
        self._stderr: int | None = None

    @property
    def last_words(self) -> str:
        """The end of its standard error, or the HTTP status with which it last refused a request."""
        self._read_stderr()
        return self._said.decode(errors="replace").strip()

    @staticmethod
    def is_lost(error: Exception) -> bool:
        return isinstance(error, ConnectionClosedError | SessionNotFoundError)

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """It must be entered and left in one task."""
        _OURS.set(True)
        async with contextlib.AsyncExitStack() as stack:
            client = Client(await self._transport(stack), message_handler=self._on_message, validate_tool_results=False)
            self._client = await stack.enter_async_context(client)
            yield

    async def list_tools(self) -> tuple[Listed, ...]:
        found: list[types.Tool] = []
        cursor = None
        while len(found) < _MAX_TOOLS and self._client.server_capabilities.tools is not None:
            page = await self._client.list_tools(cursor=cursor, cache_mode="refresh")
            found += page.tools
            if not (cursor := page.next_cursor) or not page.tools:
                break
        return tuple(Listed(it.name, it.description or it.name, it.input_schema) for it in found[:_MAX_TOOLS])

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        before = _OURS.set(True)
        try:
            result = await self._client.call_tool(name, arguments)
        except MCPError as error:
            self._on_doubt()  # Servers have many ways to say that they have forgotten the session.
            lost = "the connection to the MCP server was lost; the call's outcome is unknown"
            raise ToolError(lost if self.is_lost(error) else str(error)) from None
        finally:
            _OURS.reset(before)
        text = "\n".join(map(_as_text, result.content))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise ToolError(text)
        return text

    async def _on_message(self, message: object) -> None:
        stray_output = isinstance(message, ValueError)  # A probe would only draw more of it.
        if isinstance(message, Exception | types.ToolListChangedNotification) and not stray_output:
            self._on_doubt()

    async def _transport(self, stack: contextlib.AsyncExitStack) -> Any:
        target = self._target
        if target.transport == "stdio":
            program = StdioServerParameters(
                command=target.address, args=[*target.args], env=dict(target.env), cwd=target.cwd
            )
            return stdio_client(program, self._stderr_pipe(stack))
        if target.transport == "sse":
            return sse_client(target.address, httpx_client_factory=self._http, max_sse_event_size=_MAX_EVENT_BYTES)
        http = await stack.enter_async_context(self._http())
        return streamable_http_client(target.address, http_client=http, max_sse_event_size=_MAX_EVENT_BYTES)

    def _http(self, headers: dict[str, str] | None = None, timeout: Any = None, auth: Any = None) -> httpx2.AsyncClient:
        hooks = {"response": [self._note_refusal, *([self._stay_in_place] if self._target.confined else [])]}
        patience = httpx2.Timeout(30, read=None)  # Each call has a limit of its own.
        return httpx2.AsyncClient(headers=self._target.headers, timeout=patience, verify=trust(), event_hooks=hooks)

    async def _note_refusal(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._said = f"HTTP {response.status_code}".encode() if response.is_error else b""

    async def _stay_in_place(self, response: httpx2.Response) -> None:
        """The SDK follows a redirect to any path of the same host, and only this path was allowed."""
        if response.has_redirect_location:
            location = str(response.url.join(response.headers["location"]))
            if not url_allowed(location, [self._target.address]):
                raise httpx2.TooManyRedirects("the server redirects elsewhere", request=response.request)

    def _stderr_pipe(self, stack: contextlib.AsyncExitStack) -> TextIO:
        """A server may print its secrets, so its output is kept from our log."""
        reading, writing = os.pipe()
        os.set_blocking(reading, False)
        loop = asyncio.get_running_loop()

        def close() -> None:
            self._read_stderr()
            self._stderr = None
            loop.remove_reader(reading)
            os.close(reading)

        self._stderr = reading
        loop.add_reader(reading, self._read_stderr)
        stack.callback(close)
        return stack.enter_context(os.fdopen(writing, "w"))

    def _read_stderr(self) -> None:
        if self._stderr is not None:
            with contextlib.suppress(BlockingIOError):
                self._said = (self._said + os.read(self._stderr, 65536))[-_STDERR_KEPT:]


def _as_text(block: Any) -> str:
    if isinstance(block, types.ResourceLink):
        return f"[{block.name}: {block.uri}]"
    text = getattr(getattr(block, "resource", block), "text", None)
    return f"[{block.type} left out: only text is passed on]" if text is None else str(text)
