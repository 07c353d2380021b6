"""The routes of `test`, `improve`, `replay` and `bisect`. Each answers with a stream of events."""

import contextlib
import json
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import FastAPI, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from agentsd.checks.progress import BisectEvent, ReplayEvent
from agentsd.checks.service import Progress
from agentsd.errors import AgentsdError
from agentsd.evals.improve.run import ImproveRequest
from agentsd.evals.progress import ImproveEvent, TestEvent
from agentsd.evals.service import EvalService
from agentsd.server.access import ADMIN
from agentsd.server.errors import as_event
from agentsd.server.requests import Asked, Body
from agentsd.server.responses import EVENTS, Sends
from agentsd.server.routing import route


class _Test(Body):
    at: str | None = None
    against: str | None = None


class _Improve(Asked):
    max_calls: int | None = Field(None, ge=1)
    model: str | None = None


class _Replay(Body):
    at: str | None = None
    conversation: str
    limit: int = Field(50, ge=1, le=1000)


class _Bisect(Body):
    check: str
    good: str | None = None


def add_routes(app: FastAPI, evals: EvalService) -> None:
    """Adds the routes that rehearse conversations."""
    checks = evals.checks

    @route(app, "POST /api/agents/{name}/test", ADMIN)
    async def test(name: str, body: _Test) -> Annotated[Response, Sends(EVENTS, TestEvent)]:
        """Run an agent's checks, and compare it with a commit on its cases, as a stream of events."""
        return await _stream(evals.test(name, body.at, body.against))

    @route(app, "POST /api/agents/{name}/improve", ADMIN)
    async def improve(name: str, body: _Improve) -> Annotated[Response, Sends(EVENTS, ImproveEvent)]:
        """Search for better instructions and propose them, as a stream of events."""
        return await _stream(evals.improve(ImproveRequest(name, body.max_calls, body.model, body.by)))

    @route(app, "POST /api/agents/{name}/replay", ADMIN)
    async def replay(name: str, body: _Replay) -> Annotated[Response, Sends(EVENTS, ReplayEvent)]:
        """Replay a conversation on another commit, as a stream of events."""
        return await _stream(checks.replay(name, body.conversation, body.at, body.limit))

    @route(app, "POST /api/agents/{name}/bisect", ADMIN)
    async def bisect(name: str, body: _Bisect) -> Annotated[Response, Sends(EVENTS, BisectEvent)]:
        """Find the commit that broke a check, as a stream of events."""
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

    return StreamingResponse(events(), media_type=EVENTS, headers={"X-Accel-Buffering": "no"})
