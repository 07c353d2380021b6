"""The routes of a customer's own conversations, and of the token that her browser holds."""

import time
from typing import Annotated, Any, Literal, NotRequired

from fastapi import FastAPI, Query, Request, Response
from pydantic import Field

from agentsd.changes.change import Outcome
from agentsd.conversation.user import User
from agentsd.customers.conversations import ConversationNews, OwnConversations, SeenConversationDict
from agentsd.errors import Forbidden
from agentsd.server.access import CHAT, CUSTOMER, Scope, principal_of
from agentsd.server.auth import Tokens
from agentsd.server.protocols import ag_ui, ai_sdk
from agentsd.server.protocols.reading import USER_HEADERS, NamesUser, customer_of
from agentsd.server.requests import Body, IdInQuery, Limit, Offset
from agentsd.server.responses import JSON, Sends, as_response
from agentsd.server.routes.conversations import StopReceipt, stop_receipt
from agentsd.server.routing import route
from agentsd.store.conversations.of_customer import OwnConversationDict
from agentsd.store.paging import Page
from agentsd.store.user_tokens import UserTokenDict
from agentsd.turns.dispatcher import TurnDispatcher

_MOST_SECONDS = 30 * 86_400
_User = Annotated[str, Query(description="The user that the caller vouches for. A user's own token needs none.")]
_After = Annotated[int, Query(ge=0, lt=2**31, description="Keeps to what came later. Send the last answer's `after`.")]
_Wait = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for a reply or a change of hands.")]
_Format = Annotated[Literal["ai-sdk", "ag-ui"] | None, Query(description="Gives `messages` as that client takes them.")]


class ClientsConversation(ConversationNews):
    """A conversation, with its messages in the form of a protocol."""

    messages: list[dict[str, Any]]
    interrupts: NotRequired[list[dict[str, Any]]]
    """For AG-UI, those that are open."""
    state: NotRequired[dict[str, Any]]
    """For AG-UI, the `initialState`, by which an edit under a new id is told from a new message."""


class NewUserToken(UserTokenDict):
    """A user's token, which is shown this once."""

    token: str
    user: str


class _Wanted(Body):
    """For whom a token is to be, what it opens and for how many seconds."""

    user: Any
    metadata: dict[str, Any] | None = None
    agents: (
        Annotated[list[Annotated[str, Field(pattern=r"^[\w-]{1,100}$")]], Field(min_length=1, max_length=100)] | None
    ) = None
    expires_in: float = Field(3600, gt=0, le=_MOST_SECONDS)


class _Stop(NamesUser):
    """Which conversation's turn to stop."""

    conversation: str


def add_routes(app: FastAPI, own: OwnConversations, turns: TurnDispatcher, tokens: Tokens) -> None:
    """Adds the routes that make a user's token, and that list, read, stop and delete her conversations."""

    @route(app, "POST /v1/user_tokens", CHAT, Scope.FILTERED)
    async def user_token(request: Request, body: _Wanted) -> NewUserToken:
        """Make a token that a user's browser may hold."""
        user = User.of(body.user, body.metadata)
        token, held = await tokens.issue(principal_of(request), user, body.agents, time.time() + body.expires_in)
        return {"token": token, "user": user.id, **held.as_dict()}

    @route(app, "GET /v1/agents/{name}/conversations", CUSTOMER, headers=USER_HEADERS)
    async def conversations(
        request: Request, name: str, user: _User = "", limit: Limit = 50, offset: Offset = 0
    ) -> Page[OwnConversationDict]:
        """List a user's conversations, newest first."""
        customer = customer_of(request, NamesUser(user=user))
        return await own.listing(customer, (await turns.find(name)).name, limit, offset)

    @route(app, "GET /v1/agents/{name}/conversations/{conversation:path}", CUSTOMER, headers=USER_HEADERS)
    async def conversation(
        request: Request,
        name: str,
        conversation: str,
        user: _User = "",
        after: _After = 0,
        wait: _Wait = 0,
        limit: Limit = 1000,
        format: _Format = None,
        in_query: IdInQuery = "",
    ) -> Annotated[Response, Sends(JSON, SeenConversationDict | ClientsConversation)]:
        """Get one of a user's conversations as she saw it, or wait for what comes later."""
        customer, agent = customer_of(request, NamesUser(user=user)), (await turns.find(name)).name
        seen = await own.read(customer, agent, conversation or in_query, after, limit, wait)
        if wait and seen["messages"] and not await tokens.principal(request.headers["authorization"], request.url.path):
            raise Forbidden("the token has ended meanwhile")
        return as_response(_in_format(seen, format))

    @route(app, "DELETE /v1/agents/{name}/conversations/{conversation:path}", CUSTOMER, headers=USER_HEADERS)
    async def delete(
        request: Request, name: str, conversation: str, user: _User = "", in_query: IdInQuery = ""
    ) -> Outcome:
        """Delete one of a user's conversations."""
        customer = customer_of(request, NamesUser(user=user))
        return await own.delete(customer, (await turns.find(name)).name, conversation or in_query)

    @route(app, "POST /v1/agents/{name}/stop", CUSTOMER, headers=USER_HEADERS)
    async def stop(request: Request, name: str, body: _Stop) -> StopReceipt:
        """Stop the turn that runs in one of a user's conversations."""
        agent = (await turns.find(name)).name
        return stop_receipt(await own.stop(customer_of(request, body), agent, body.conversation))


def _in_format(seen: SeenConversationDict, protocol: str | None) -> object:
    messages, waiting = seen["messages"], seen["waiting"]
    if protocol == "ai-sdk":
        return {**seen, "messages": ai_sdk.as_messages(messages, waiting)}
    if protocol == "ag-ui":
        interrupts = ag_ui.as_interrupts(waiting, messages[-1]["content"] if messages else "")
        state = ag_ui.as_state(messages)
        return {**seen, "messages": ag_ui.as_messages(messages), "interrupts": interrupts, "state": state}
    return seen
