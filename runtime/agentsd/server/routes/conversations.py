"""The routes of conversations."""

from dataclasses import asdict
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Query, Request, Response

from agentsd.config.overlay import digest as digest_of
from agentsd.conversation.message import Message
from agentsd.conversation.request import CHAT_PREFIX, checked_id
from agentsd.errors import NotFound
from agentsd.registry.registry import Registry
from agentsd.search.conversations import find_conversations
from agentsd.server.access import Principal, principal_of
from agentsd.server.downloads import Download
from agentsd.server.openapi import takes
from agentsd.server.paging import Offset, send_page
from agentsd.server.requests import Asked, Body, Limit, body_of
from agentsd.store.conversations.details import ConversationDetails, read_details
from agentsd.store.conversations.listing import ConversationFilter
from agentsd.store.store import Store
from agentsd.turns.dispatcher import TurnDispatcher
from agentsd.turns.retention import Retention

IdInQuery = Annotated[str, Query(alias="id", description="The id, if the path has none: a URL can't end in . or ..")]


class _Stop(Body):
    """Which conversation's turn to stop."""

    conversation: str


def add_routes(app: FastAPI, registry: Registry, store: Store, retention: Retention, turns: TurnDispatcher) -> None:
    """Adds the routes that list, read and delete conversations, and stop their turns."""

    @app.get("/api/agents/{name}/conversations")
    async def conversations(
        response: Response,
        name: str,
        limit: Limit = 200,
        query: str = "",
        offset: Offset = 0,
        prefix: bool = False,
        rated: Literal["bad"] | None = None,
    ) -> list[dict[str, Any]]:
        """List or search an agent's conversations."""
        known = name if store.conversations.lengths.counts(name) else registry.get(name).name
        which = ConversationFilter(agent=known, badly_rated=rated == "bad")
        return send_page(response, await find_conversations(store, which, query, limit, offset, as_typed=prefix))

    @app.delete("/api/agents/{name}/conversations/{conversation:path}", openapi_extra=takes(Asked))
    async def delete(request: Request, name: str, conversation: str, given_id: IdInQuery = "") -> dict[str, Any]:
        """Delete a conversation."""
        body = await body_of(request, Asked)
        return (await retention.delete(name, conversation or given_id, body.by)).as_dict()

    @app.get("/api/agents/{name}/conversations/{conversation:path}")
    async def messages(
        request: Request,
        name: str,
        conversation: str,
        after: Offset = 0,
        limit: Limit = 200,
        given_id: IdInQuery = "",
        allow_empty: bool = False,
    ) -> dict[str, Any]:
        """Get a page of a conversation's messages, even if its agent's file is gone."""
        conversation = conversation or given_id
        if not conversation.isprintable():
            raise NotFound(f"{name[:100]} has no conversation {conversation[:200]!r}")
        # Asked first, so that an answer which says that no turn runs has all that the last one stored.
        running = await turns.is_running(name, conversation)
        details = await store.database.read(partial(read_details, agent=name, name=conversation))
        if not details.total:
            agent = registry.get(name).name
            if not allow_empty:
                raise NotFound(f"{agent} has no conversation {conversation[:200]!r}")
        page = await store.conversations.page(name, conversation, after, limit)
        end = after + len(page)
        summary = await store.summaries.get(name, conversation)
        return {
            "messages": [_describe_message(seq, message) for seq, message in enumerate(page, after + 1)],
            "next": end if end < details.total else None,
            "summary": asdict(summary) if summary else None,
            "running": running,
            **_describe_details(details, principal_of(request)),
        }

    @app.post("/api/agents/{name}/stop", openapi_extra=takes(_Stop))
    async def stop(request: Request, name: str) -> dict[str, Any]:
        """Stop the turn that runs in a conversation."""
        conversation = (await body_of(request, _Stop)).conversation
        checked_id(conversation.removeprefix(CHAT_PREFIX))
        if await turns.stop_turn((await turns.find(name)).name, conversation):
            return {"changed": True, "message": "the turn is being stopped"}
        return {"changed": False, "message": "no turn runs in that conversation"}

    @app.get("/api/agents/{name}/images/{digest}")
    async def image(name: str, digest: str) -> Response:
        """Get an image of one of an agent's conversations."""
        found = await store.images.of_agent(name, digest) if digest.isalnum() else None
        if found is None:
            raise NotFound(f"{name[:100]} has no image {digest[:100]!r}")
        headers = {"X-Content-Type-Options": "nosniff", "Content-Length": str(found.size)}
        return Download(store.images.downloads, store.images.in_pieces(found), found.media_type, headers)


def _describe_message(seq: int, message: Message) -> dict[str, Any]:
    described = {"seq": seq, **message.as_dict()}
    if message.idempotency_key:
        described["idempotency_key"] = message.idempotency_key
    return described


def _describe_details(details: ConversationDetails, reader: Principal) -> dict[str, Any]:
    """The details as JSON, without the conversations of agents that the reader's token is not for."""
    return {
        "total": details.total,
        "updated": details.updated,
        "user": details.user,
        "shared": details.is_shared,
        "caller": details.caller if details.caller and reader.sees(details.caller["agent"]) else None,
        "delegates": [each for each in details.delegates if reader.sees(each["agent"])],
        "feedback": [_describe_rating(each, details.user, reader) for each in details.feedback],
    }


def _describe_rating(rating: dict[str, Any], user: str | None, reader: Principal) -> dict[str, Any]:
    """A rating that says who gave it. The store has only a digest of the turn and the rater's name."""
    names = {user or "chat": "user", reader.name or "operator": "you"}
    raters = {digest_of([rating["turn"], name]): who for name, who in names.items()}
    public = {key: value for key, value in rating.items() if key != "rater"}
    return public | {"by": raters.get(rating["rater"], "other")}
