"""The routes of tool calls that wait for a person."""

from typing import Any

from fastapi import FastAPI, Request

from agentsd.approvals.calls import CallApprovals
from agentsd.server.access import principal_of
from agentsd.server.openapi import takes
from agentsd.server.requests import Asked, body_of
from agentsd.server.routes.proposals import Rejection, wanted


def add_routes(app: FastAPI, calls: CallApprovals) -> None:
    """Adds the routes that list and decide calls."""

    @app.get("/api/calls")
    async def waiting(request: Request, decided: bool = False, agent: str | None = None) -> list[dict[str, Any]]:
        """List the tool calls that wait for a person."""
        return wanted(request, await calls.report(decided=decided), agent)

    @app.post("/api/calls/{call}/approve", openapi_extra=takes(Asked))
    async def approve(request: Request, call: str) -> dict[str, Any]:
        """Approve a tool call, which then runs once."""
        body = await body_of(request, Asked)
        return (await calls.decide(call, "approved", body.by, agents=principal_of(request).agents)).as_dict()

    @app.post("/api/calls/{call}/reject", openapi_extra=takes(Rejection))
    async def reject(request: Request, call: str) -> dict[str, Any]:
        """Reject a tool call."""
        body = await body_of(request, Rejection)
        return (
            await calls.decide(call, "rejected", body.by, body.reason, agents=principal_of(request).agents)
        ).as_dict()
