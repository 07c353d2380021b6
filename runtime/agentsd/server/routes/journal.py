"""The routes that read the journal."""

from typing import Annotated, Any

from fastapi import FastAPI, Query, Request

from agentsd.registry.registry import Registry
from agentsd.server.access import principal_of
from agentsd.store.failures import FailingAgents
from agentsd.store.store import Store


def add_routes(app: FastAPI, registry: Registry, store: Store) -> None:
    """Adds the routes of the journal's events, and of an agent's activity."""
    failing = FailingAgents(store.journal)

    @app.get("/api/events")
    async def journal(
        request: Request,
        agent: str | None = None,
        after: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
        wait: Annotated[float, Query(ge=0, le=60)] = 0,
    ) -> list[dict[str, Any]]:
        """List the journal's events, or wait for new ones."""
        return await store.journal.read(agent, after, limit, wait, only=principal_of(request).agents)

    @app.get("/api/agents/{name}/activity")
    async def activity(name: str, seconds: Annotated[int, Query(ge=60, le=10**8)] = 3600) -> dict[str, Any]:
        """Get an agent's turns, errors and latency over time."""
        return await store.journal.activity(registry.get(name).name, seconds)

    @app.get("/api/failing")
    async def failing_agents(request: Request) -> list[dict[str, Any]]:
        """List the agents whose turns keep failing, each with its latest error."""
        caller = principal_of(request)
        return [each for each in await failing.report() if caller.sees(each["agent"]) and registry.find(each["agent"])]
