"""`/v1`: the agents, as models of OpenAI's chat API."""

import asyncio
import time
from typing import Annotated, Literal, NotRequired

from fastapi import FastAPI, Request, Response

from agentsd.conversation.events import TurnEnded, TurnEvents
from agentsd.conversation.message import ModelFinish
from agentsd.registry.registry import Registry
from agentsd.server.access import CHAT, READ, Scope, principal_of
from agentsd.server.body_limits import LimitedBody
from agentsd.server.chat_request import CHAT_HEADERS, ChatReader, ChatRequest
from agentsd.server.chat_stream import ChatChunk, ChatStream, Head, UsageDict, finish_reason, usage_of, with_stored_id
from agentsd.server.responses import EVENTS, JSON, Sends, as_response
from agentsd.server.routing import route
from agentsd.settings import Settings
from agentsd.turns.dispatcher import TurnDispatcher
from agentsd.util.shapes import TypedDict
from agentsd.util.threads import Tasks


class ModelDict(TypedDict):
    """An agent, as a model."""

    id: str
    """The agent's name."""
    object: Literal["model"]
    created: int
    """Always 0."""
    owned_by: str


class ModelList(TypedDict):
    """The agents that serve."""

    object: Literal["list"]
    data: list[ModelDict]


class ChatMessage(TypedDict):
    """The agent's reply."""

    role: Literal["assistant"]
    content: str


class ChatChoice(TypedDict):
    """The one choice of a completion."""

    index: int
    message: ChatMessage
    finish_reason: ModelFinish
    paused: NotRequired[bool]
    """True if the reply is a graph's question. The next message answers it."""
    """A refusal is `content_filter`."""


class ChatCompletion(Head):
    """A whole reply."""

    object: Literal["chat.completion"]
    system_fingerprint: str
    """The commit that answered."""
    choices: list[ChatChoice]
    usage: UsageDict


class Pacer:
    """Admits one request for each few passes of the event loop, first come, first served.

    The loop gives each task one step in turn. So a burst would advance in step, and none of it would reach the model
    until all of it does. Paced, the first wait for the model while the last are read. Nothing is held during I/O.
    """

    def __init__(self) -> None:
        self._line = asyncio.Lock()

    async def admit(self) -> None:
        """Returns when it is this request's turn to begin."""
        async with self._line:
            await asyncio.sleep(0)


def add_routes(app: FastAPI, registry: Registry, turns: TurnDispatcher, settings: Settings) -> None:
    """Adds the routes of OpenAI's API."""
    pacer, reader = Pacer(), ChatReader()

    @route(app, "GET /v1/models", CHAT | READ, Scope.FILTERED)
    async def models(request: Request) -> ModelList:
        """List the agents that serve, as models."""
        names = filter(principal_of(request).sees, registry.names())
        return {"object": "list", "data": [_model(name) for name in names if registry.get(name).revision]}

    @route(app, "GET /v1/models/{name}", CHAT | READ)
    async def model(name: str) -> ModelDict:
        """Get one agent, as a model."""
        return _model(registry.get(name).name)

    @route(
        app,
        "POST /v1/chat/completions",
        CHAT,
        Scope.FILTERED,
        reads=ChatRequest,
        headers=CHAT_HEADERS,
        answers="The whole reply. With `stream`:",
    )
    async def complete(request: Request) -> Annotated[Response, Sends(JSON, ChatCompletion), Sends(EVENTS, ChatChunk)]:
        """Take a turn with an agent, streamed or whole."""
        await pacer.admit()
        body, asked = await reader.read(request)
        handle = await turns.find(body.model)
        asked.require_images_within(settings)
        in_flight: LimitedBody = request.state.body
        has_graph = bool(handle.revision and handle.revision.config.graph)
        copies = 1 + has_graph + bool(settings.shared_database())  # A graph's state and a queue's job have their own.
        in_flight.discount_images(sum(image.size for image in asked.images), copies)
        head: Head = {"id": f"chatcmpl-{asked.id}", "created": int(time.time()), "model": body.model}

        async def answer(events: TurnEvents | None) -> TurnEnded:
            with in_flight.kept():
                return await turns.run(handle, asked, events)

        async def run(events: TurnEvents | None) -> TurnEnded:
            # A stored turn goes on if its client leaves, so the answer is there when the client comes back.
            return await (Tasks().finish(answer(events)) if asked.conversation else answer(events))

        if not body.stream:
            return as_response(_completion(head, await run(None)))
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        stream = ChatStream(run, head, with_usage=with_usage)
        await stream.begin()
        return stream


def _model(name: str) -> ModelDict:
    return {"id": name, "object": "model", "created": 0, "owned_by": "agentsd"}


def _completion(head: Head, end: TurnEnded) -> ChatCompletion:
    message: ChatMessage = {"role": "assistant", "content": end.reply.text}
    choice: ChatChoice = {"index": 0, "message": message, "finish_reason": finish_reason(end)}
    if end.reply.paused:
        choice["paused"] = True
    return {
        **with_stored_id(head, end.reply),
        "object": "chat.completion",
        "system_fingerprint": end.reply.commit,
        "choices": [choice],
        "usage": usage_of(end.reply),
    }
