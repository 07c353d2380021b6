"""The routes of named tokens."""

from typing import Any

from fastapi import FastAPI, Request

from agentsd.app.token_admin import TokenAdmin
from agentsd.server.openapi import takes
from agentsd.server.requests import Asked, body_of


class _NewToken(Asked):
    name: str
    role: str
    agents: list[str] | None = None


def add_routes(app: FastAPI, admin: TokenAdmin) -> None:
    """Adds the routes that list, create and revoke tokens."""

    @app.get("/api/tokens")
    async def tokens() -> list[dict[str, Any]]:
        """List the named tokens."""
        return await admin.report()

    @app.post("/api/tokens", openapi_extra=takes(_NewToken))
    async def create(request: Request) -> dict[str, Any]:
        """Create a named token, which is shown this once."""
        body = await body_of(request, _NewToken)
        return await admin.create(body.name, body.role, body.agents, body.by)

    @app.delete("/api/tokens/{token}", openapi_extra=takes(Asked))
    async def revoke(request: Request, token: str) -> dict[str, Any]:
        """Revoke a named token."""
        return (await admin.revoke(token, (await body_of(request, Asked)).by)).as_dict()
