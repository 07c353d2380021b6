"""The routes of named tokens."""

from fastapi import FastAPI

from agentsd.app.token_admin import NewToken, TokenAdmin
from agentsd.changes.change import Outcome
from agentsd.server.access import ADMIN
from agentsd.server.requests import Asked
from agentsd.server.routing import route
from agentsd.store.named_tokens import NamedTokenDict


class _NewToken(Asked):
    name: str
    role: str
    agents: list[str] | None = None


def add_routes(app: FastAPI, admin: TokenAdmin) -> None:
    """Adds the routes that list, create and revoke tokens."""

    @route(app, "GET /api/tokens", ADMIN)
    async def tokens() -> list[NamedTokenDict]:
        """List the named tokens."""
        return await admin.report()

    @route(app, "POST /api/tokens", ADMIN)
    async def create(body: _NewToken) -> NewToken:
        """Create a named token, which is shown this once."""
        return await admin.create(body.name, body.role, body.agents, body.by)

    @route(app, "DELETE /api/tokens/{token}", ADMIN)
    async def revoke(token: str, body: Asked) -> Outcome:
        """Revoke a named token."""
        return await admin.revoke(token, body.by)
