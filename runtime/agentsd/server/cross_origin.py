"""Lets the pages of other sites call `/v1` and `/mcp`, and nothing else."""

import logging
from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from agentsd.server.access import is_for_customers
from agentsd.util.text import one_line

log = logging.getLogger(__name__)

_MOST_LOGGED = 10  # origins, since a preflight needs no token


class CrossOrigin:
    """ASGI middleware for CORS. It comes before the guard, since a browser's preflight has no token."""

    def __init__(self, app: ASGIApp, origins: Sequence[str]) -> None:
        self._app, self._is_open = app, bool(origins)
        self._logged: set[str] = set()
        exposed = ["X-Total-Count", "Retry-After", "x-should-retry"]
        self._opened = CORSMiddleware(app, origins, ["GET", "POST", "DELETE"], ["*"], expose_headers=exposed)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_shared = scope["type"] == "http" and is_for_customers(scope["path"])
        if is_shared and scope["method"] == "OPTIONS":
            self._log_if_refused(Headers(scope=scope).get("origin"))
        await (self._opened if is_shared and self._is_open else self._app)(scope, receive, send)

    def _log_if_refused(self, origin: str | None) -> None:
        """Names the setting, once for each origin. The browser tells the page only that its request failed."""
        if not origin or self._opened.is_allowed_origin(origin):
            return
        if origin not in self._logged and len(self._logged) < _MOST_LOGGED:
            self._logged.add(origin)
            log.warning("a page at %r was refused, since it is not in AGENTSD_ALLOWED_ORIGINS", one_line(origin, 100))
