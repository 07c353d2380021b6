"""Lets the pages of other sites call `/v1` and `/mcp`, and nothing else."""

from collections.abc import Sequence

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from agentsd.server.access import is_for_customers


class CrossOrigin:
    """ASGI middleware for CORS. It comes before the guard, since a browser's preflight has no token."""

    def __init__(self, app: ASGIApp, origins: Sequence[str]) -> None:
        self._app = app
        exposed = ["X-Total-Count", "Retry-After", "x-should-retry"]
        self._opened = CORSMiddleware(app, origins, ["GET", "POST", "DELETE"], ["*"], expose_headers=exposed)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._opened if is_for_customers(scope["path"]) else self._app)(scope, receive, send)
