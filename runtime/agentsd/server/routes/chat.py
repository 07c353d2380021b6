"""`/v1`: the agents, as models of OpenAI's chat API."""

import asyncio
import time
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from agentsd.conversation.events import TurnEnded, TurnEvents
from agentsd.registry.registry import Registry
from agentsd.server.access import principal_of
from agentsd.server.body_limits import LimitedBody
from agentsd.server.chat_request import ChatReader, ChatRequest
from agentsd.server.chat_stream import ChatStream, stored_id, usage_of
from agentsd.server.openapi import takes
from agentsd.settings import Settings
from agentsd.turns.dispatcher import TurnDispatcher
from agentsd.util.threads import Tasks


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
        body, asked = await reader.read(request)
        handle = await turns.find(body.model)
        asked.require_images_within(settings)
        in_flight: LimitedBody = request.state.body
        has_graph = bool(handle.revision and handle.revision.config.graph)
        copies = 1 + has_graph + bool(settings.shared_database())  # A graph's state and a queue's job have their own.
        in_flight.discount_images(sum(image.size for image in asked.images), copies)
        head = {"id": f"chatcmpl-{asked.id}", "created": int(time.time()), "model": body.model}

        async def answer(events: TurnEvents | None) -> TurnEnded:
            with in_flight.kept():
                return await turns.run(handle, asked, events)

        async def run(events: TurnEvents | None) -> TurnEnded:
            # A stored turn goes on if its client leaves, so the answer is there when the client comes back.
            return await (Tasks().finish(answer(events)) if asked.conversation else answer(events))

        if not body.stream:
            end = await run(None)
            reply = end.reply
            choice = {
                "index": 0,
                "message": {"role": "assistant", "content": reply.text},
                "finish_reason": end.finish,
            }
            whole = {"object": "chat.completion", "system_fingerprint": reply.commit, "choices": [choice]}
            return JSONResponse({**head, **stored_id(reply), **whole, "usage": usage_of(reply)})
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        stream = ChatStream(run, head, with_usage=with_usage)
        await stream.begin()
        return stream


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "agentsd"}
