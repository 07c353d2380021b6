"""`/v1/models`: the agents, as models of OpenAI's API."""

from typing import Literal

from fastapi import FastAPI, Request

from agentsd.registry.registry import Registry
from agentsd.server.access import CUSTOMER, READ, Scope, principal_of
from agentsd.server.routing import route
from agentsd.util.shapes import TypedDict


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


def add_routes(app: FastAPI, registry: Registry) -> None:
    """Adds the routes that list agents as models."""

    @route(app, "GET /v1/models", CUSTOMER | READ, Scope.FILTERED)
    async def models(request: Request) -> ModelList:
        """List the agents that serve, as models."""
        names = filter(principal_of(request).sees, registry.names())
        return {"object": "list", "data": [_model(name) for name in names if registry.get(name).revision]}

    @route(app, "GET /v1/models/{name}", CUSTOMER | READ)
    async def model(name: str) -> ModelDict:
        """Get one agent, as a model."""
        return _model(registry.get(name).name)


def _model(name: str) -> ModelDict:
    return {"id": name, "object": "model", "created": 0, "owned_by": "agentsd"}
