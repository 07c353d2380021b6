"""`/v1`: the agents, as models of OpenAI's chat API."""

import contextlib
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator
from json.encoder import encode_basestring_ascii
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

from agentsd.agent.turn import Piece, Reply, Turn, require_images_within
from agentsd.errors import AgentsdError
from agentsd.registry.registry import Registry
from agentsd.server.access import principal_of
from agentsd.server.body_limits import LimitedBody
from agentsd.server.chat_request import ChatReader, ChatRequest
from agentsd.server.errors import as_event
from agentsd.server.openapi import takes
from agentsd.server.pacing import Pacer
from agentsd.settings import Settings
from agentsd.turns.dispatcher import TurnDispatcher
from agentsd.turns.streaming import streamed
from agentsd.util.threads import Tasks

_KEEP_ALIVE_SECONDS = 5


def add_routes(app: FastAPI, registry: Registry, turns: TurnDispatcher, settings: Settings) -> None:
    """Adds the routes of OpenAI's API."""
    pacer, reader = Pacer(), ChatReader()

    @app.get("/v1/models")
    async def models(request: Request) -> Response:
        """List the agents that serve, as models."""
        names = filter(principal_of(request).sees, registry.names())
        return JSONResponse({"object": "list", "data": [_model(name) for name in names if registry.get(name).revision]})

    @app.get("/v1/models/{name}")
    async def model(name: str) -> Response:
        """Get one agent, as a model."""
        return JSONResponse(_model(registry.get(name).name))

    @app.post("/v1/chat/completions", openapi_extra=takes(ChatRequest))
    async def complete(request: Request) -> Response:
        """Take a turn with an agent, streamed or whole."""
        await pacer.admit()
        body, turn = await reader.read(request)
        handle = await turns.find(body.model)
        require_images_within(turn, settings)
        in_flight: LimitedBody = request.state.body
        has_graph = bool(handle.revision and handle.revision.config.graph)
        copies = 1 + has_graph + bool(settings.shared_database())  # A graph's state and a queue's job have their own.
        in_flight.discount_images(sum(it.size for m in (*turn.history, *turn.messages) for it in m.images), copies)
        head = {"id": f"chatcmpl-{turn.id}", "created": int(time.time()), "model": body.model}

        async def answer(turn: Turn) -> Reply:
            with in_flight.kept():
                return await turns.run(handle, turn)

        async def run(turn: Turn) -> Reply:
            # A stored turn goes on if its client leaves, so the answer is there when the client comes back.
            return await (Tasks().finish(answer(turn)) if turn.conversation else answer(turn))

        if not body.stream:
            reply = await run(turn)
            choice = {
                "index": 0,
                "message": {"role": "assistant", "content": reply.text},
                "finish_reason": _finish(reply),
            }
            whole = {"object": "chat.completion", "system_fingerprint": reply.commit, "choices": [choice]}
            return JSONResponse({**head, **_stored_id(reply), **whole, "usage": _usage(reply)})
        pieces = streamed(run, turn, _KEEP_ALIVE_SECONDS)
        first = await anext(pieces)  # A failure before the first word or keep-alive still gets a status of its own.
        events = _events(head, first, pieces, bool(body.stream_options and body.stream_options.include_usage))
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return StreamingResponse(events, media_type="text/event-stream", headers=headers)


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "agentsd"}


async def _events(
    head: dict[str, Any],
    first: list[Piece] | Reply,
    rest: AsyncGenerator[list[Piece] | Reply, None],
    with_usage: bool,
) -> AsyncIterator[str]:
    def chunk(commit: str, delta: dict[str, str], finish: str | None = None, **more: Any) -> str:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        data = {**head, "object": "chat.completion.chunk", "system_fingerprint": commit, "choices": choices}
        return f"data: {json.dumps(data | more)}\n\n"

    frames: dict[str, tuple[str, str, str]] = {}  # by commit: what goes before and after a piece's text

    def opening(commit: str) -> str:
        return "" if frames else chunk(commit, {"role": "assistant", "content": ""})

    def event(piece: Piece) -> str:
        begin = ""
        if piece.commit not in frames:
            begin = opening(piece.commit)
            frames[piece.commit] = chunk(piece.commit, {"content": ""}).rpartition('""')
        before, _, after = frames[piece.commit]
        return f"{begin}{before}{encode_basestring_ascii(piece)}{after}"

    sent = first
    async with contextlib.aclosing(rest):
        try:
            while not isinstance(sent, Reply):
                yield "".join(map(event, sent)) or ": keep-alive\n\n"
                sent = await anext(rest)
        except AgentsdError as error:
            yield f"data: {json.dumps(as_event(error))}\n\n"
            return
    head = head | _stored_id(sent)
    usage = chunk(sent.commit, {}, choices=[], usage=_usage(sent)) if with_usage else ""
    yield f"{opening(sent.commit)}{chunk(sent.commit, {}, _finish(sent))}{usage}data: [DONE]\n\n"


def _stored_id(reply: Reply) -> dict[str, str]:
    """A repeated request gets the id of the turn that answered it, so that the reply can be rated."""
    return {"id": f"chatcmpl-{reply.id}"} if reply.id else {}


def _finish(reply: Reply) -> str:
    return "content_filter" if reply.refused else "length" if reply.cut_off else "stop"


def _usage(reply: Reply) -> dict[str, float | None]:
    usage = reply.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "cost": usage.cost,
    }
