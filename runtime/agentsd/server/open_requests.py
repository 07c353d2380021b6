"""Ends a stream, a download or a wait for news, once its sender has lost her access."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentsd.server.responses import EVENTS

_CHECK_SECONDS = 2


@dataclass(eq=False, repr=False)
class WhileAllowed:
    """ASGI middleware for one request, which it cancels once there is a refusal for it."""

    _app: ASGIApp
    _refusal: Callable[[], Awaitable[Response | None]]
    _start: Message | None = None  # of the response
    _is_sent: bool = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def noting(message: Message) -> None:
            await send(message)
            self._start = self._start or message
            self._is_sent = message["type"] == "http.response.body" and not message.get("more_body")

        try:
            async with asyncio.timeout(None) as allowed:
                watching = asyncio.create_task(self._watch(scope, allowed))
                try:
                    await self._app(scope, receive, noting)
                finally:
                    watching.cancel()
        except TimeoutError:
            if not allowed.expired():
                raise
            await self._refuse(watching.result(), scope, receive, send)

    async def _refuse(self, refusal: Response, scope: Scope, receive: Receive, send: Send) -> None:
        if self._start is None:
            await refusal(scope, receive, send)
        elif not self._is_sent and Headers(raw=self._start["headers"]).get("content-type", "").startswith(EVENTS):
            await send({"type": "http.response.body", "body": b"data: %s\n\n" % refusal.body})
        # Any other response stays unfinished, so that no client takes it for whole.

    async def _watch(self, scope: Scope, allowed: asyncio.Timeout) -> Response:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            is_sending = self._start or scope["method"] == "GET"  # A change that is under way is not cut in half.
            if is_sending and (refusal := await self._refusal()):
                allowed.reschedule(0)
                return refusal
