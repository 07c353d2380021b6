"""The routes of `test`, `replay` and `bisect`. Each answers with a stream of events."""

import contextlib
import json
from collections.abc import AsyncIterator

from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from agentsd.checks.service import CheckService, Progress
from agentsd.errors import AgentsdError
from agentsd.server.errors import as_event
from agentsd.server.openapi import takes
from agentsd.server.requests import Body, body_of


class _Test(Body):
    at: str | None = None


class _Replay(_Test):
    conversation: str
    limit: int = Field(50, ge=1, le=1000)


class _Bisect(Body):
    check: str
    good: str | None = None


def add_routes(app: FastAPI, checks: CheckService) -> None:
    """Adds the routes that rehearse conversations."""

    @app.post("/api/agents/{name}/test", openapi_extra=takes(_Test))
    async def test(request: Request, name: str) -> Response:
        """Run an agent's checks, as a stream of events."""
        return await _stream(checks.test([name], (await body_of(request, _Test)).at))

    @app.post("/api/agents/{name}/replay", openapi_extra=takes(_Replay))
    async def replay(request: Request, name: str) -> Response:
        """Replay a conversation on another commit, as a stream of events."""
        body = await body_of(request, _Replay)
        return await _stream(checks.replay(name, body.conversation, body.at, body.limit))

    @app.post("/api/agents/{name}/bisect", openapi_extra=takes(_Bisect))
    async def bisect(request: Request, name: str) -> Response:
        """Find the commit that broke a check, as a stream of events."""
        body = await body_of(request, _Bisect)
        return await _stream(checks.bisect(name, body.check, body.good))


async def _stream(progress: Progress) -> Response:
    first = await anext(progress)  # A request that is wrong from the start gets a status of its own.

    async def events() -> AsyncIterator[str]:
        async with contextlib.aclosing(progress):
            yield f"data: {json.dumps(first)}\n\n"
            try:
                async for event in progress:
                    yield f"data: {json.dumps(event)}\n\n"
            except AgentsdError as error:
                yield f"data: {json.dumps(as_event(error))}\n\n"
        yield "data: [DONE]\n\n"

    return StreamingResponse(events(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})
