"""The routes of proposals."""

from typing import TypeVar

from fastapi import FastAPI, Request

from agentsd.approvals.calls import ListedCall
from agentsd.approvals.proposal import ProposalDict
from agentsd.approvals.service import Approvals
from agentsd.changes.change import Outcome
from agentsd.server.access import APPROVE, EDIT, READ, Scope, person_of, principal_of
from agentsd.server.requests import Asked
from agentsd.server.routing import route
from agentsd.store.conversations.handoffs import HandoffDict
from agentsd.store.conversations.log import Conversations

_Waiting = TypeVar("_Waiting", ProposalDict, ListedCall, HandoffDict)


class Rejection(Asked):
    """A decision against, with its reason."""

    reason: str = ""


def wanted(request: Request, found: list[_Waiting], agent: str | None) -> list[_Waiting]:
    """The proposals or calls that the request's token may see, of all agents or of one."""
    caller = principal_of(request)
    return [each for each in found if caller.sees(each["agent"]) and agent in (None, each["agent"])]


def add_routes(app: FastAPI, approvals: Approvals, conversations: Conversations) -> None:
    """Adds the routes that list and decide proposals."""

    @route(app, "GET /api/proposals", READ, Scope.FILTERED)
    async def proposals(request: Request, decided: bool = False, agent: str | None = None) -> list[ProposalDict]:
        """List the changes that wait for a person."""
        found, person = wanted(request, await approvals.report(decided=decided), agent), person_of(request)
        return await conversations.resolve_aliases([it for it in found if person.is_allowed(it.get("agents", ()))])

    @route(app, "POST /api/proposals/{proposal}/approve", APPROVE, Scope.FILTERED)
    async def approve(request: Request, proposal: str, body: Asked) -> Outcome:
        """Approve a proposal."""
        return await approvals.approve(proposal, person_of(request, body.by))

    @route(app, "POST /api/proposals/{proposal}/reject", APPROVE | EDIT, Scope.FILTERED)
    async def reject(request: Request, proposal: str, body: Rejection) -> Outcome:
        """Reject a proposal. An editor can only withdraw her own."""
        return await approvals.reject(proposal, person_of(request, body.by), body.reason)
