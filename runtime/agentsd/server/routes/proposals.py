"""The routes of proposals."""

from typing import Any

from fastapi import FastAPI, Request

from agentsd.approvals.service import Approvals
from agentsd.server.access import principal_of
from agentsd.server.openapi import takes
from agentsd.server.requests import Asked, body_of
from agentsd.store.conversations.log import Conversations


class Rejection(Asked):
    """A decision against, with its reason."""

    reason: str = ""


def wanted(request: Request, found: list[dict[str, Any]], agent: str | None) -> list[dict[str, Any]]:
    """The proposals or calls that the request's token may see, of all agents or of one."""
    caller = principal_of(request)
    return [each for each in found if caller.sees(each["agent"]) and agent in (None, each["agent"])]


def add_routes(app: FastAPI, approvals: Approvals, conversations: Conversations) -> None:
    """Adds the routes that list and decide proposals."""

    @app.get("/api/proposals")
    async def proposals(request: Request, decided: bool = False, agent: str | None = None) -> list[dict[str, Any]]:
        """List the self-changes that wait for a person."""
        return await conversations.resolve_aliases(wanted(request, await approvals.report(decided=decided), agent))

    @app.post("/api/proposals/{proposal}/approve", openapi_extra=takes(Asked))
    async def approve(request: Request, proposal: str) -> dict[str, Any]:
        """Approve a proposal."""
        body = await body_of(request, Asked)
        return (await approvals.approve(proposal, body.by, agents=principal_of(request).agents)).as_dict()

    @app.post("/api/proposals/{proposal}/reject", openapi_extra=takes(Rejection))
    async def reject(request: Request, proposal: str) -> dict[str, Any]:
        """Reject a proposal."""
        body = await body_of(request, Rejection)
        return (await approvals.reject(proposal, body.by, body.reason, agents=principal_of(request).agents)).as_dict()
