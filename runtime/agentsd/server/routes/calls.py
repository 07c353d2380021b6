"""The routes of tool calls that wait for a person."""

from fastapi import FastAPI, Request

from agentsd.approvals.calls import CallApprovals, ListedCall
from agentsd.changes.change import Outcome
from agentsd.server.access import APPROVE, READ, Scope, principal_of
from agentsd.server.requests import Asked
from agentsd.server.routes.proposals import Rejection, wanted
from agentsd.server.routing import route


def add_routes(app: FastAPI, calls: CallApprovals) -> None:
    """Adds the routes that list and decide calls."""

    @route(app, "GET /api/calls", READ, Scope.FILTERED)
    async def waiting(request: Request, decided: bool = False, agent: str | None = None) -> list[ListedCall]:
        """List the tool calls that wait for a person."""
        return wanted(request, await calls.report(decided=decided), agent)

    @route(app, "POST /api/calls/{call}/approve", APPROVE, Scope.FILTERED)
    async def approve(request: Request, call: str, body: Asked) -> Outcome:
        """Approve a tool call, which then runs once."""
        return await calls.decide(call, "approved", body.by, agents=principal_of(request).agents)

    @route(app, "POST /api/calls/{call}/reject", APPROVE, Scope.FILTERED)
    async def reject(request: Request, call: str, body: Rejection) -> Outcome:
        """Reject a tool call."""
        return await calls.decide(call, "rejected", body.by, body.reason, agents=principal_of(request).agents)
