"""The routes that list, search and export conversations across agents, even of one whose file is gone."""

import json
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import StreamingResponse

from agentsd.conversation.message_fields import MessageDict
from agentsd.errors import Forbidden, InvalidInput, NotFound
from agentsd.registry.registry import Registry
from agentsd.search.conversations import search_conversations
from agentsd.server.access import READ, Scope, principal_of
from agentsd.server.requests import Asker, Limit, Offset
from agentsd.server.responses import EVENTS, JSON, Sends, long_list
from agentsd.server.routing import route
from agentsd.store.conversations.listing import ConversationDict
from agentsd.store.conversations.log import StoredConversation
from agentsd.store.store import Store
from agentsd.telemetry.events import Events
from agentsd.telemetry.staff_events import export_event
from agentsd.util.shapes import TypedDict
from agentsd.util.threads import in_thread

_Agent = Annotated[str | None, Query(description="Keeps to this agent.")]
_PAGE = 200


class ExportedMessage(TypedDict):
    """A message, and where it is."""

    agent: str
    conversation: str
    seq: int
    message: MessageDict


def add_routes(app: FastAPI, registry: Registry, store: Store, events: Events) -> None:
    """Adds the routes behind `agentsd conversations`."""

    def require(request: Request, agent: str | None) -> None:
        if agent is not None:
            principal_of(request).require(agent)
            if not store.conversations.lengths.counts(agent):
                registry.get(agent)

    async def visible(request: Request, agent: str | None, name: str | None = None) -> list[StoredConversation]:
        require(request, agent)
        found, sees = await store.conversations.listing(agent, name), principal_of(request).sees
        return await in_thread(lambda: [each for each in found if sees(each["agent"])])

    @route(app, "GET /api/conversations", READ, Scope.FILTERED)
    async def listing(
        request: Request, agent: _Agent = None
    ) -> Annotated[Response, Sends(JSON, list[StoredConversation])]:
        """List every conversation, the latest first."""
        return long_list(await visible(request, agent))

    @route(app, "GET /api/conversations/search", READ, Scope.FILTERED)
    async def search(
        request: Request,
        query: Annotated[str, Query(description="Words to find in the messages.")] = "",
        agent: _Agent = None,
        limit: Limit = 20,
        offset: Offset = 0,
    ) -> list[ConversationDict]:
        """Search the conversations of all agents, best match first."""
        if agent is None and principal_of(request).agents is not None:
            raise Forbidden("this token is for some agents only, so name one")
        require(request, agent)
        return await search_conversations(store, agent, query, limit, offset)

    @route(
        app, "GET /api/conversations/export", READ, Scope.FILTERED, answers="A message in each event, then `[DONE]`."
    )
    async def export(
        request: Request,
        by: Asker,
        agent: _Agent = None,
        conversation: Annotated[str | None, Query(description="Keeps to this conversation of `agent`.")] = None,
    ) -> Annotated[Response, Sends(EVENTS, ExportedMessage)]:
        """Export messages. The journal says who did."""
        if conversation is not None and agent is None:
            raise InvalidInput("a conversation needs its agent")
        found = await visible(request, agent, conversation)
        if conversation is not None and not found:
            raise NotFound(f"{agent} has no conversation {conversation[:200]!r}")
        events.publish(export_event(agent, found, by))
        return StreamingResponse(_messages(store, found), media_type=EVENTS, headers={"X-Accel-Buffering": "no"})


async def _messages(store: Store, conversations: list[StoredConversation]) -> AsyncIterator[str]:
    for each in conversations:
        agent, name, after = each["agent"], each["id"], 0
        while page := await store.conversations.page(agent, name, after, _PAGE):
            exported: list[ExportedMessage] = [
                {"agent": agent, "conversation": name, "seq": seq, "message": message.as_dict()}
                for seq, message in enumerate(page, after + 1)
            ]
            yield "".join(f"data: {json.dumps(message)}\n\n" for message in exported)
            after += len(page)
    yield "data: [DONE]\n\n"
