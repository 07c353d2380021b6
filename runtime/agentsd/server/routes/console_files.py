"""The console's files, and its sign-in."""

from pathlib import Path

from fastapi import FastAPI, Request, Response

from agentsd.errors import NotFound
from agentsd.server.access import ANYONE, READ, Scope, principal_of
from agentsd.server.auth import Tokens
from agentsd.server.routing import route, routes_open_to
from agentsd.store.named_tokens import Rights
from agentsd.util.shapes import TypedDict
from agentsd.util.threads import in_thread

_FILES = Path(__file__).parents[1] / "console"
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class BrowserPass(TypedDict):
    """An expiring pass."""

    token: str
    """Send it as a bearer token."""


class Identity(Rights):
    """Whose token a request has."""

    name: str | None
    """Null unless it is a named token."""
    routes: list[str]
    """The routes that it opens, such as `GET /api/agents`."""


def add_routes(app: FastAPI, tokens: Tokens) -> None:
    """Adds the routes that a browser needs before it can use the API."""

    @route(app, "GET /", ANYONE)
    async def index() -> Response:
        return await console_file("index.html")

    @route(app, "GET /console/{name:path}", ANYONE)
    async def console_file(name: str) -> Response:
        def read() -> Response:
            for file in _FILES.rglob("*"):  # The name is only compared, so it can't lead out of the folder.
                if file.relative_to(_FILES).as_posix() == name and file.suffix in _TYPES:
                    return Response(file.read_bytes(), media_type=_TYPES[file.suffix], headers=_HEADERS)
            raise NotFound("the console has no such file")

        return await in_thread(read)

    @route(app, "POST /api/session", READ, Scope.FILTERED)
    async def sign_in(request: Request) -> BrowserPass:
        """Exchange a token or a sign-in link for a browser's expiring pass."""
        return {"token": tokens.session_for(principal_of(request))}

    @route(app, "GET /api/me", READ, Scope.FILTERED)
    async def me(request: Request) -> Identity:
        """Tell whose token this is, and which routes it may use."""
        who = principal_of(request)
        agents = None if who.agents is None else sorted(who.agents)
        return {"name": who.name, "role": who.role, "agents": agents, "routes": routes_open_to(app, who)}
