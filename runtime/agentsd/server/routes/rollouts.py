"""The routes of feedback, statistics and rollouts."""

from typing import Any

from fastapi import FastAPI, Request

from agentsd.changes.change import Outcome
from agentsd.registry.registry import Registry
from agentsd.rollouts.ratings import CommitStats, Rater, RatingReceipt, Ratings, stats_of
from agentsd.rollouts.service import HeldRollout, Rollouts, RunningRolloutDict
from agentsd.server.access import ADMIN, CUSTOMER, READ, Scope, principal_of
from agentsd.server.protocols.reading import USER_HEADERS, NamesUser, customer_of
from agentsd.server.requests import Asked
from agentsd.server.routing import route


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

    @route(app, "POST /v1/feedback", CUSTOMER, Scope.FILTERED, headers=USER_HEADERS)
    async def rate(request: Request, body: _Rating) -> RatingReceipt:
        """Rate a reply."""
        caller = principal_of(request)
        is_chat = caller.is_outside
        name = caller.name or ("chat" if is_chat else "operator")
        user = customer_of(request, NamesUser(user=body.user, safety_identifier=body.safety_identifier)).user
        rater = Rater(name, user, is_chat, caller.agents, holds_token=bool(caller.user))
        return await ratings.rate(body.id, body.score, body.comment or "", rater)

    @route(app, "GET /api/agents/{name}/stats", READ)
    async def stats(name: str) -> list[CommitStats]:
        """List turns, errors, feedback, latency and cost for each commit."""
        return await stats_of(ratings.store, registry.get(name).name)

    @route(app, "GET /api/agents/{name}/rollout", READ)
    async def rollout(name: str) -> RunningRolloutDict | HeldRollout:
        """Get the rollout that is under way or held, with its diff and its scores over time."""
        return await rollouts.details(registry.get(name))

    @route(app, "POST /api/agents/{name}/rollout/finish", ADMIN)
    async def finish(name: str, body: _Ending) -> Outcome:
        """Finish a rollout: the candidate serves everyone."""
        return await rollouts.end(registry.get(name), body.by, finishes=True, expect=body.expect)

    @route(app, "POST /api/agents/{name}/rollout/abort", ADMIN)
    async def abort(name: str, body: _Ending) -> Outcome:
        """Abort a rollout: the stable revision serves everyone."""
        return await rollouts.end(registry.get(name), body.by, finishes=False, expect=body.expect)
