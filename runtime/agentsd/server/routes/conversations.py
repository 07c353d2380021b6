"""The routes of conversations."""

import time
from collections.abc import Callable
from typing import Annotated, Any, Literal, NotRequired

from fastapi import FastAPI, Query, Request, Response

from agentsd.changes.change import Outcome
from agentsd.conversation.graph_state import QuestionDict
from agentsd.conversation.message import Message
from agentsd.conversation.message_fields import MessageDict
from agentsd.conversation.request import checked_id, given_id
from agentsd.errors import NotFound
from agentsd.registry.registry import Registry
from agentsd.search.conversations import find_conversations
from agentsd.server.access import ADMIN, READ, principal_of
from agentsd.server.requests import Asked, Body, IdInQuery, Limit, Offset
from agentsd.server.responses import Download, Sends
from agentsd.server.routing import route
from agentsd.store.conversations.details import ConversationDetails, read_details
from agentsd.store.conversations.listing import ConversationDict, ConversationFilter
from agentsd.store.conversations.summaries import Summary
from agentsd.store.conversations.unstored import UnstoredConversation, unstored_conversations
from agentsd.store.paging import Page
from agentsd.store.store import Store
from agentsd.turns.dispatcher import TurnDispatcher
from agentsd.turns.retention import Retention
from agentsd.util.shapes import TypedDict
from agentsd.util.threads import in_thread

_QUERY = "Words to find: all of them, if any conversation has all. The best match leads, or without words the newest."
_PREFIX = "Searches as one types: the last word may be unfinished, and ids and users' ids match. A whole id leads."
_RATED = "`bad` keeps to the conversations with a rating below 0.5."
_AFTER = "Begins after the message with this `seq`. Send the last page's `next`."
_ALLOW_EMPTY = "Answers with an empty page, and not 404, if the conversation is not stored."
_Image = Annotated[Response, Sends("image/png"), Sends("image/jpeg"), Sends("image/gif"), Sends("image/webp")]


class NumberedMessage(MessageDict):
    """A message, with its place in the conversation."""

    seq: int
    """From 1."""
    idempotency_key: NotRequired[str]


class MessagePage(ConversationDetails):
    """A page of a conversation's messages, oldest first, and what else is known of it."""

    messages: list[NumberedMessage]
    next: int | None
    """The next page's `after`. Null on the last page."""
    summary: Summary | None
    state: dict[str, Any] | None
    """What the agent's graph keeps beside the messages. Null if that is nothing."""
    questions: list[QuestionDict]
    """Those that the graph has asked, and that wait for an answer."""
    running: bool
    """True while a turn runs in it."""


class StopReceipt(TypedDict):
    """What became of a request to stop a turn."""

    changed: bool
    """False if no turn was running."""
    message: str


class _Stop(Body):
    """Which conversation's turn to stop."""

    conversation: str


def add_routes(
    app: FastAPI,
    registry: Registry,
    store: Store,
    retention: Retention,
    turns: TurnDispatcher,
    scrub: Callable[[str], str],
) -> None:
    """Adds the routes that list, read and delete conversations, and stop their turns."""

    @route(app, "GET /api/agents/{name}/conversations", READ)
    async def conversations(
        name: str,
        limit: Limit = 200,
        query: Annotated[str, Query(description=_QUERY)] = "",
        offset: Offset = 0,
        prefix: Annotated[bool, Query(description=_PREFIX)] = False,
        rated: Annotated[Literal["bad"] | None, Query(description=_RATED)] = None,
    ) -> Page[ConversationDict]:
        """List or search an agent's conversations."""
        known = name if store.conversations.lengths.counts(name) else registry.get(name).name
        which = ConversationFilter(agent=known, badly_rated=rated == "bad")
        return await find_conversations(store, which, query, limit, offset, as_typed=prefix)

    @route(app, "GET /api/agents/{name}/unanswered", READ)
    async def unanswered(name: str) -> list[UnstoredConversation]:
        """List the conversations whose first turn runs, or has failed in the last week."""
        known = name if store.conversations.lengths.counts(name) else registry.get(name).name
        running = await turns.running_conversations(known)
        await store.journal.written()
        return await store.database.read(lambda db: unstored_conversations(db, known, running))

    @route(app, "DELETE /api/agents/{name}/conversations/{conversation:path}", ADMIN)
    async def delete(name: str, conversation: str, body: Asked, in_query: IdInQuery = "") -> Outcome:
        """Delete a conversation."""
        return await retention.delete(name, conversation or in_query, body.by)

    @route(app, "GET /api/agents/{name}/conversations/{conversation:path}", READ)
    async def messages(
        request: Request,
        name: str,
        conversation: str,
        after: Annotated[int, Query(ge=0, lt=2**31, description=_AFTER)] = 0,
        limit: Annotated[int, Query(ge=1, le=1000, description="The most messages to return.")] = 200,
        in_query: IdInQuery = "",
        allow_empty: Annotated[bool, Query(description=_ALLOW_EMPTY)] = False,
    ) -> MessagePage:
        """Get a page of a conversation's messages, even if its agent's file is gone."""
        conversation = conversation or in_query
        if not conversation.isprintable():
            raise NotFound(f"{name[:100]} has no conversation {conversation[:200]!r}")
        # Asked first, so that an answer which says that no turn runs has all that the last one stored.
        running = await turns.is_running(name, conversation)
        reader = principal_of(request)
        details = await store.database.read(lambda db: read_details(db, name, conversation, reader.name or "operator"))
        if not details["total"]:
            agent = registry.get(name).name
            if not allow_empty:
                raise NotFound(f"{agent} has no conversation {conversation[:200]!r}")
        page = await store.conversations.page(name, conversation, after, limit)
        end, caller = after + len(page), details["caller"]
        state = await store.conversations.graph_state(name, conversation)
        return {
            "messages": [_describe_message(seq, message) for seq, message in enumerate(page, after + 1)],
            "next": end if end < details["total"] else None,
            "summary": await store.summaries.get(name, conversation),
            "state": await in_thread(state.shown_values, scrub) or None,
            "questions": state.open_questions(time.time()),
            "running": running,
            **details,
            # A token that is limited to some agents does not learn of the others' conversations.
            "caller": caller if caller and reader.sees(caller["agent"]) else None,
            "delegates": [each for each in details["delegates"] if reader.sees(each["agent"])],
        }

    @route(app, "POST /api/agents/{name}/stop", ADMIN)
    async def stop(name: str, body: _Stop) -> StopReceipt:
        """Stop the turn that runs in a conversation."""
        checked_id(given_id(body.conversation))
        return stop_receipt(await turns.stop_turn((await turns.find(name)).name, body.conversation))

    @route(app, "GET /api/agents/{name}/images/{digest}", READ, answers="The image's bytes.")
    async def image(name: str, digest: str) -> _Image:
        """Get an image of one of an agent's conversations."""
        found = await store.images.of_agent(name, digest) if digest.isalnum() else None
        if found is None:
            raise NotFound(f"{name[:100]} has no image {digest[:100]!r}")
        headers = {"X-Content-Type-Options": "nosniff", "Content-Length": str(found.size)}
        return Download(store.images.downloads, store.images.in_pieces(found), found.media_type, headers)


def stop_receipt(was_running: bool) -> StopReceipt:
    """The answer to a request to stop a turn."""
    return {
        "changed": was_running,
        "message": "the turn is being stopped" if was_running else "no turn runs in that conversation",
    }


def _describe_message(seq: int, message: Message) -> NumberedMessage:
    described: NumberedMessage = {"seq": seq, **message.as_dict()}  # type: ignore[typeddict-item]
    if message.idempotency_key:
        described["idempotency_key"] = message.idempotency_key
    return described
