"""One session with one MCP server. Importing this loads the SDK, so it waits until an agent has a server."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import anyio
import httpx2
from mcp import Client, types
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from agentsd.conversation.image import Image
from agentsd.tools.mcp.listing import Listing, name_of, outline, read_listing
from agentsd.tools.mcp.refusals import RateLimited, Refused, SessionExpired
from agentsd.tools.mcp.results import result_images, result_text
from agentsd.tools.mcp.target import Target
from agentsd.tools.mcp.transport import Transport, ssl_context
from agentsd.tools.tool import Illustrated, OutcomeUnknown, ToolError
from agentsd.util.threads import in_thread

_MAX_TOOLS = 1000
_MAX_PAGES = 1000
_ENTRIES = "agentsd/entries"  # the key in a page's `_meta` under which its tools pass the SDK unchecked

# These libraries log URLs and what servers print, which may be secret. A program's own use of them logs as ever.
_OURS = ContextVar("in_mcp_session", default=False)
for _name in [*logging.root.manager.loggerDict]:
    if _name.partition(".")[0] in ("mcp", "httpx2"):
        logging.getLogger(_name).addFilter(lambda _: not _OURS.get())


def prepare(target: Target) -> None:
    """Loads what a session with `target` would otherwise load on the event loop. Blocks."""
    if "stdio" not in target.transports:
        ssl_context()


class Session:
    """One session with a server. `on_doubt` is called when the server may have died, or changed its tools."""

    def __init__(self, target: Target, kind: str, on_doubt: Callable[[], None]) -> None:
        self.transport = Transport(target, kind)
        self._on_doubt = on_doubt
        self._last_read: tuple[object, Listing] | None = None
        self._subscription: asyncio.Task[None] | None = None
        self.tools_changed = False  # Since the last listing, as far as the server has let on.
        self.has_opened = False

    def is_lost(self, error: Exception) -> bool:
        """Whether the error means that no further request can succeed."""
        return self.transport.broken or isinstance(error, ConnectionClosedError | SessionExpired)

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Connects, and closes at the end. It must be entered and left in one task."""
        _OURS.set(True)
        async with contextlib.AsyncExitStack() as stack:
            client = Client(
                await self.transport.open(stack),
                message_handler=self._on_message,
                validate_tool_results=False,
                middleware=[_lenient, self.transport.send],
            )
            self._client = await stack.enter_async_context(client)
            stack.callback(lambda: self._subscription and self._subscription.cancel())
            self.has_opened = True
            yield

    async def list_tools(self) -> Listing:
        """Reads all pages of the server's tools. While they stay the same, it returns the same object."""
        self.tools_changed = False
        self._subscribe()
        try:
            found = await self._pages()
        except BaseException:
            self.tools_changed = True
            raise
        if self._last_read is None or self._last_read[0] != found:
            entries, refused, cut_short = found
            listing = await in_thread(read_listing, entries, refused, self._client.instructions or "", cut_short)
            self._last_read = (found, listing)
        return self._last_read[1]

    async def _pages(self) -> tuple[list[Any], set[str], str | None]:
        """The entries, the names of those that the SDK refuses, and why there are no more if some remain."""
        entries: list[Any] = []
        refused: set[str] = set()
        cursors: list[str | None] = [None]
        while self._client.server_capabilities.tools is not None:
            page = await self._client.list_tools(cursor=cursors[-1])
            listed = (page.meta or {})[_ENTRIES]
            entries += listed
            refused |= set(map(name_of, listed)) - {tool.name for tool in page.tools}
            if len(entries) > _MAX_TOOLS:
                return entries[:_MAX_TOOLS], refused, f"only its first {_MAX_TOOLS:,} tools are offered"
            if not page.next_cursor:
                break
            if page.next_cursor in cursors or len(cursors) == _MAX_PAGES:
                return entries, refused, "its list of tools does not end, so some may be missing"
            cursors.append(page.next_cursor)
        return entries, refused, None

    async def answers_ping(self, seconds: float) -> bool:
        """True if the server answers a ping in time. Raises if the session is lost or rate limited."""
        session = self._client.session
        with anyio.move_on_after(seconds):
            try:
                # The protocol of 2026 has no ping.
                await (session.send_discover(self._client.protocol_version) if self._is_modern else session.send_ping())
            except (MCPError, Refused, ValueError) as error:
                if self.is_lost(error) or isinstance(error, RateLimited):
                    raise
                return isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND
            return True
        return False

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        """Calls a tool, and returns its result. Raises `ToolError`, or `SessionExpired` if it may be resent."""
        before = _OURS.set(True)
        try:
            result = await self._client.call_tool(name, arguments)
        except (MCPError, Refused) as error:
            self.tools_changed |= isinstance(error, MCPError)  # Perhaps it no longer has this one.
            self._on_doubt()
            if isinstance(error, SessionExpired):
                raise
            raise _call_failure(error) from None
        finally:
            _OURS.reset(before)
        text = "".join(block.text for block in result.content if isinstance(block, types.TextContent))
        if result.is_error:
            raise ToolError(text)
        encoded = [block.data for block in result.content if isinstance(block, types.ImageContent)]
        return Illustrated(text, await in_thread(list, map(Image.from_base64, encoded))) if encoded else text

    @property
    def _is_modern(self) -> bool:
        return self._client.session.discover_result is not None

    def _subscribe(self) -> None:
        """Subscribes to changes of tools, which the protocol of 2026 tells only on request. It renews a lost one."""
        tools = self._client.server_capabilities.tools
        is_offered = self._is_modern and tools and tools.list_changed
        if is_offered and (self._subscription is None or self._subscription.done()):
            self._subscription = asyncio.create_task(self._listen())

    async def _listen(self) -> None:
        with contextlib.suppress(MCPError, Refused, SubscriptionLost, TimeoutError):
            async with self._client.listen(tools_list_changed=True) as changes:
                async for _ in changes:
                    self._note_change()

    async def _on_message(self, message: object) -> None:
        stray_output = isinstance(message, ValueError)  # A probe would only draw more of it.
        if isinstance(message, types.ToolListChangedNotification):
            self._note_change()
        elif isinstance(message, Exception) and not stray_output:
            self._on_doubt()

    def _note_change(self) -> None:
        self.tools_changed = True
        self._on_doubt()


async def _lenient(message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """Middleware that reads listings and results before the SDK does, since it refuses one whole for any flaw."""
    result = await call_next(message)
    if message.method == "tools/list":
        entries = result.get("tools") or []
        return result | {"tools": [outline(entry) for entry in entries], "_meta": {_ENTRIES: entries}}
    if message.method == "tools/call" and result.get("resultType", "complete") == "complete":
        text, images = await in_thread(lambda: (result_text(result), result_images(result)))
        content = [{"type": "text", "text": text}]
        content += [{"type": "image", "data": each.base64, "mimeType": each.media_type} for each in images]
        return {"resultType": "complete", "content": content, "isError": bool(result.get("isError"))}
    return result


def _call_failure(error: MCPError | Refused) -> ToolError:
    if isinstance(error, RateLimited):
        return ToolError(f"the call was not made: {error}")
    if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
        return ToolError("the MCP server can't be reached, so the call was not made")
    if isinstance(error, ConnectionClosedError):
        return OutcomeUnknown("the connection to the MCP server was lost; the call's outcome is unknown")
    return ToolError(str(error))
