"""The routes by which a person takes a conversation over, answers in it, and hands it back."""

from fastapi import FastAPI, Request
from pydantic import Field

from agentsd.changes.change import Outcome
from agentsd.customers.handoffs import HandoffDesk
from agentsd.server.access import APPROVE, READ, Scope, principal_of
from agentsd.server.requests import Asked
from agentsd.server.routes.proposals import wanted
from agentsd.server.routing import route
from agentsd.store.conversations.handoffs import HandoffDict


class _InConversation(Asked):
    """Which conversation. The customer reads `by`, which under a named token is its holder."""

    conversation: str
    by: str = "Support"


class _TakeOver(_InConversation):
    """Who takes which conversation."""

    recorded_as: str = Field("", description="Whom the journal names, if not `by`. A named token's holder always is.")

    def for_journal(self, request: Request) -> str:
        """The name for the journal."""
        return principal_of(request).name or self.recorded_as


class _Reply(_TakeOver):
    """A person's words to the customer."""

    text: str


def add_routes(app: FastAPI, desk: HandoffDesk) -> None:
    """Adds the routes of hand-offs."""

    @route(app, "GET /api/handoffs", READ, Scope.FILTERED)
    async def handoffs(request: Request, agent: str | None = None) -> list[HandoffDict]:
        """List the conversations that wait for a person, or that one has."""
        return wanted(request, await desk.store.handoffs.all(), agent)

    @route(app, "POST /api/agents/{name}/take_over", APPROVE)
    async def take_over(request: Request, name: str, body: _TakeOver) -> Outcome:
        """Take a conversation over. Its messages are then stored, and the model is not called."""
        return await desk.take_over(name, body.conversation, body.by, body.for_journal(request))

    @route(app, "POST /api/agents/{name}/reply", APPROVE)
    async def reply(request: Request, name: str, body: _Reply) -> Outcome:
        """Answer a customer as a person, which takes her conversation over."""
        return await desk.reply(name, body.conversation, body.by, body.text, body.for_journal(request))

    @route(app, "POST /api/agents/{name}/hand_back", APPROVE)
    async def hand_back(name: str, body: _InConversation) -> Outcome:
        """Give a conversation back to its agent, with all that was said."""
        return await desk.hand_back(name, body.conversation, body.by)
