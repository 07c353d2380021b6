"""One session with one MCP server. Importing this loads the SDK, so it waits until an agent has a server."""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator, Callable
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
_STDERR_KEPT = 8192
trust = cache(httpx2.create_ssl_context)  # Loading the CA bundle takes a tenth of a second.


class Session:
    def __init__(self, target: Target, on_doubt: Callable[[], None]) -> None:
        """`on_doubt` is called when the server may have died, or changed its tools."""
        self._target, self._on_doubt = target, on_doubt
        self._stderr = b""

    @property
    def last_words(self) -> str:
        return self._stderr.decode(errors="replace").strip()

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """It must be entered and left in one task."""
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
        return tuple(Listed(tool.name, tool.description or tool.name, tool.input_schema) for tool in found)

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        try:
            result = await self._client.call_tool(name, arguments)
        except (ConnectionClosedError, SessionNotFoundError):
            self._on_doubt()
            raise ToolError("the connection to the MCP server was lost; the call's outcome is unknown") from None
        except MCPError as error:
            raise ToolError(str(error)) from None
        text = "\n".join(map(_as_text, result.content))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise ToolError(text)
        return text

    async def _on_message(self, message: object) -> None:
        if isinstance(message, Exception | types.ToolListChangedNotification):
            self._on_doubt()

    async def _transport(self, stack: contextlib.AsyncExitStack) -> Any:
        target = self._target
        if target.transport == "stdio":
            program = StdioServerParameters(
                command=target.address, args=[*target.args], env=dict(target.env), cwd=target.cwd
            )
            return stdio_client(program, self._stderr_pipe(stack))
        if target.transport == "sse":
            return sse_client(target.address, httpx_client_factory=self._http)
        return streamable_http_client(target.address, http_client=await stack.enter_async_context(self._http()))

    def _http(self, headers: dict[str, str] | None = None, timeout: Any = None, auth: Any = None) -> httpx2.AsyncClient:
        hooks = {"response": [self._stay_in_place] if self._target.confined else []}
        patience = httpx2.Timeout(30, read=None)  # Each call has a limit of its own.
        return httpx2.AsyncClient(headers=self._target.headers, timeout=patience, verify=trust(), event_hooks=hooks)

    async def _stay_in_place(self, response: httpx2.Response) -> None:
        """The SDK follows a redirect to any path of the same host, and only this path was allowed."""
        if response.has_redirect_location:
            location = str(response.url.join(response.headers["location"]))
            if not url_allowed(location, [self._target.address]):
                raise httpx2.TooManyRedirects("the server redirects elsewhere", request=response.request)

    def _stderr_pipe(self, stack: contextlib.AsyncExitStack) -> TextIO:
        """A server may print its secrets, so its output is kept from our log."""
        reading, writing = os.pipe()
        loop = asyncio.get_running_loop()

        def read() -> None:
            self._stderr = (self._stderr + os.read(reading, 65536))[-_STDERR_KEPT:]

        stack.callback(os.close, reading)
        loop.add_reader(reading, read)
        stack.callback(loop.remove_reader, reading)
        return stack.enter_context(os.fdopen(writing, "w"))


def _as_text(block: Any) -> str:
    if isinstance(block, types.ResourceLink):
        return f"[{block.name}: {block.uri}]"
    text = getattr(getattr(block, "resource", block), "text", None)
    return f"[{block.type} left out: only text is passed on]" if text is None else str(text)
