"""The transport to one MCP server: a subprocess or HTTP. It knows why a request failed, which the SDK does not tell."""

import asyncio
import contextlib
import math
import os
import re
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TextIO

import anyio
import httpx2
from mcp import StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError, SessionNotFoundError

from agentsd.config.allowlists import url_allowed
from agentsd.tools.mcp.refusals import RateLimited, Refused, SessionExpired, explain, seconds_to_wait
from agentsd.tools.mcp.target import Target

_MAX_EVENT_BYTES = 64 * 2**20
_STDERR_KEPT = 8192
_NO_SUCH_SESSION = re.compile(r"session id|(unknown|invalid) session|session (not found|expired)|not initialized", re.I)
ssl_context = cache(httpx2.create_ssl_context)  # Loading the CA bundle takes a tenth of a second.


@dataclass
class _Request:
    """One request on its way, and the HTTP response to it if that is an error."""

    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    refusal: httpx2.Response | None = None


# The SDK sends in its caller's context.
_REQUEST: ContextVar[_Request | None] = ContextVar("mcp_request", default=None)


class Transport:
    """Opens the SDK's transport of one `kind`, and watches what passes over it."""

    def __init__(self, target: Target, kind: str) -> None:
        self._target = target
        self._kind = kind
        self._said = b""
        self._stderr: int | None = None
        self._quiet_until = 0.0
        self.last_status: int | None = None
        self.broken = False  # Nothing more can be sent.

    @property
    def last_output(self) -> str:
        """The end of the server's standard error, or the HTTP status with which it last refused a request."""
        self._read_stderr()
        return self._said.decode(errors="replace").strip()

    @property
    def quiet_seconds(self) -> float:
        """What is left of the pause that the server asked for."""
        return max(0, self._quiet_until - time.monotonic())

    async def open(self, stack: contextlib.AsyncExitStack) -> Any:
        """The transport to hand to the SDK's client. What it needs is closed with `stack`."""
        target = self._target
        if self._kind == "stdio":
            program = StdioServerParameters(
                command=target.address, args=[*target.args], env=dict(target.env), cwd=target.cwd
            )
            return stdio_client(program, self._stderr_pipe(stack))
        if self._kind == "sse":
            return sse_client(target.address, httpx_client_factory=self._http, max_sse_event_size=_MAX_EVENT_BYTES)
        http = await stack.enter_async_context(self._http())
        return streamable_http_client(
            target.address, http_client=http, max_sse_event_size=_MAX_EVENT_BYTES, keep_open_on_network_error=True
        )

    async def send(self, message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
        """The SDK's middleware for each message. Raises `Refused` where HTTP says more than the SDK's error."""
        if message.is_notification:
            return await call_next(message)
        if self.quiet_seconds:
            raise self._rate_limited()
        request = _Request()
        token = _REQUEST.set(request)
        try:
            with request.scope:
                return await call_next(message)
        except MCPError as error:
            if refused := self._refused(message.method, request.refusal, error):
                raise refused from None
            raise
        finally:
            _REQUEST.reset(token)
        raise self._refused(message.method, request.refusal, None) or Refused(self.last_output)

    def _refused(self, method: str, response: httpx2.Response | None, error: MCPError | None) -> Refused | None:
        if response is None:
            return None
        status = response.status_code
        if status == 429:
            return self._rate_limited()
        if method == "server/discover" and self._kind == "http":
            return None  # An older server may refuse this in any way, and the SDK then tries the older handshake.
        if isinstance(error, SessionNotFoundError) or self._is_unknown_session(response):
            return SessionExpired(f"HTTP {status}: the server does not know the session")
        if status in (401, 403):
            return Refused(self._explained(response))
        return Refused(f"{self._explained(response)}: {error}") if error and status >= 500 else None

    def _is_unknown_session(self, response: httpx2.Response) -> bool:
        """True if a response says that the session is unknown. The specification says 404, the SDKs' examples 400."""
        if self._kind == "sse":
            return response.status_code == 404
        in_a_session = "mcp-session-id" in response.request.headers
        return in_a_session and response.status_code == 400 and bool(_NO_SUCH_SESSION.search(response.text))

    def _rate_limited(self) -> RateLimited:
        return RateLimited(f"HTTP {self.last_status}: the server asks to wait {math.ceil(self.quiet_seconds)} seconds")

    def _explained(self, response: httpx2.Response) -> str:
        sent_credentials = any(name.lower() == "authorization" for name, _ in self._target.headers)
        return explain(response.status_code, response.headers, sent_credentials=sent_credentials)

    def _http(self, headers: dict[str, str] | None = None, timeout: Any = None, auth: Any = None) -> httpx2.AsyncClient:
        hooks = {"response": [self._note_response, *([self._stay_in_place] if self._target.confined else [])]}
        patience = httpx2.Timeout(30, read=None)  # Each call has a limit of its own.
        return httpx2.AsyncClient(
            headers=self._target.headers, timeout=patience, verify=ssl_context(), event_hooks=hooks
        )

    async def _note_response(self, response: httpx2.Response) -> None:
        if self._kind == "http" and response.request.method != "POST":
            return  # A server need not offer the stream of notifications, or the ending of a session.
        if not self.quiet_seconds:
            self.last_status = response.status_code
        self._said = self._explained(response).encode() if response.is_error else b""
        if not response.is_error:
            return
        if seconds := seconds_to_wait(response.status_code, response.headers):
            self._quiet_until = max(self._quiet_until, time.monotonic() + seconds)
        # Over SSE the SDK stops sending after one refusal, and leaves the request to wait for ever.
        self.broken = self._kind == "sse"
        if request := _REQUEST.get():
            request.refusal = response
            if response.status_code == 400:
                await response.aread()  # The SDK passes on only a body that is well-formed JSON-RPC.
            if self.broken:
                request.scope.cancel()

    async def _stay_in_place(self, response: httpx2.Response) -> None:
        """Refuses a redirect out of the allowed path. The SDK would follow one to any path of the same host."""
        if response.has_redirect_location:
            location = str(response.url.join(response.headers["location"]))
            if not url_allowed(location, [self._target.address]):
                raise httpx2.TooManyRedirects("the server redirects elsewhere", request=response.request)

    def _stderr_pipe(self, stack: contextlib.AsyncExitStack) -> TextIO:
        """A pipe that captures the server's standard error. It may print secrets, so it is kept from our log."""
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
