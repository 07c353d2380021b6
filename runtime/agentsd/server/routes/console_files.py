"""The console's files."""

from pathlib import Path

from fastapi import FastAPI, Response

from agentsd.errors import NotFound
from agentsd.server.access import ANYONE
from agentsd.server.routing import route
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


def add_routes(app: FastAPI) -> None:
    """Adds the routes of the console's page and its files."""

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
