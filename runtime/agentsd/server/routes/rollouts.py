"""The routes of feedback, statistics and rollouts."""

from typing import Any

from fastapi import FastAPI, Request

from agentsd.registry.registry import Registry
from agentsd.rollouts.ratings import Rater, Ratings, stats_of
from agentsd.rollouts.service import Rollouts
from agentsd.server.access import principal_of
from agentsd.server.chat_request import user_of
from agentsd.server.openapi import takes
from agentsd.server.requests import Asked, body_of


class _Rating(Asked):
    id: str
    score: float
    comment: str | None = None
    user: Any = None
    safety_identifier: Any = None


class _Ending(Asked):
    expect: str | None = None  # the id of the rollout that was looked at


def add_routes(app: FastAPI, registry: Registry, rollouts: Rollouts, ratings: Ratings) -> None:
    """Adds the routes that rate replies, report on commits, and end a rollout."""

    @app.post("/v1/feedback", openapi_extra=takes(_Rating))
    async def rate(request: Request) -> dict[str, Any]:
        """Rate a reply."""
        body, caller = await body_of(request, _Rating), principal_of(request)
        is_chat = caller.role == "chat"
        name = caller.name or ("chat" if is_chat else "operator")
        rater = Rater(name, user_of(request, body.user, body.safety_identifier), is_chat, caller.agents)
        return await ratings.rate(body.id, body.score, body.comment or "", rater)

    @app.get("/api/agents/{name}/stats")
    async def stats(name: str) -> list[dict[str, Any]]:
        """List turns, errors, feedback, latency and cost for each commit."""
        return await stats_of(ratings.store, registry.get(name).name)

    @app.get("/api/agents/{name}/rollout")
    async def rollout(name: str) -> dict[str, Any]:
        """Get the rollout that is under way or held, with its diff and its scores over time."""
        return await rollouts.details(registry.get(name))

    @app.post("/api/agents/{name}/rollout/finish", openapi_extra=takes(_Ending))
    async def finish(request: Request, name: str) -> dict[str, Any]:
        """Finish a rollout: the candidate serves everyone."""
        body = await body_of(request, _Ending)
        return (await rollouts.end(registry.get(name), body.by, finishes=True, expect=body.expect)).as_dict()

    @app.post("/api/agents/{name}/rollout/abort", openapi_extra=takes(_Ending))
    async def abort(request: Request, name: str) -> dict[str, Any]:
        """Abort a rollout: the stable revision serves everyone."""
        body = await body_of(request, _Ending)
        return (await rollouts.end(registry.get(name), body.by, finishes=False, expect=body.expect)).as_dict()
