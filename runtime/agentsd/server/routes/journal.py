"""The routes that read the journal."""

from dataclasses import replace
from datetime import UTC
from typing import Annotated

from fastapi import FastAPI, Query, Request

from agentsd.registry.registry import Registry
from agentsd.server.access import READ, Scope, principal_of
from agentsd.server.routing import route
from agentsd.store.failures import FailingAgent, FailingAgents
from agentsd.store.journal import JournalEntry
from agentsd.store.journal_filter import JournalFilter
from agentsd.store.store import Store
from agentsd.store.turn_figures import Activity

_AFTER = "Begins after the entry with this `id`. Without it, the latest entries are returned."
_WAIT = "Seconds to wait for an entry, if there is none yet."
_SINCE = "From this time on: ISO 8601, Unix time, or words such as `2h` and `yesterday`. Without a zone, it is UTC."
_UNTIL = "Up to this time. A day is included whole."
_KIND = "Keeps to these kinds, with commas between. `audit` is all that is kept for good."
_SECONDS = "How far to look back. That time is split into 60 equal spans."


def add_routes(app: FastAPI, registry: Registry, store: Store) -> None:
    """Adds the routes of the journal's events, and of an agent's activity."""
    failing = FailingAgents(store.journal)

    @route(app, "GET /api/events", READ, Scope.FILTERED, answers="Oldest first.")
    async def journal(
        request: Request,
        agent: Annotated[str | None, Query(description="Keeps to this agent and its children.")] = None,
        after: Annotated[int | None, Query(ge=0, lt=2**63, description=_AFTER)] = None,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
        wait: Annotated[float, Query(ge=0, le=60, description=_WAIT)] = 0,
        since: Annotated[str | None, Query(description=_SINCE)] = None,
        until: Annotated[str | None, Query(description=_UNTIL)] = None,
        kind: Annotated[list[str] | None, Query(description=_KIND)] = None,
    ) -> list[JournalEntry]:
        """List the journal's events, or wait for new ones."""
        which = replace(
            JournalFilter.as_typed(since, until, kind or (), UTC), allowed_agents=principal_of(request).agents
        )
        return await store.journal.read(agent, after, limit, wait, which=which)

    @route(app, "GET /api/agents/{name}/activity", READ)
    async def activity(
        name: str, seconds: Annotated[int, Query(ge=60, le=10**8, description=_SECONDS)] = 3600
    ) -> Activity:
        """Get an agent's turns, errors and latency over time."""
        return await store.journal.activity(registry.get(name).name, seconds)

    @route(app, "GET /api/failing", READ, Scope.FILTERED)
    async def failing_agents(request: Request) -> list[FailingAgent]:
        """List the agents whose turns keep failing, each with its latest error."""
        caller = principal_of(request)
        return [each for each in await failing.report() if caller.sees(each["agent"]) and registry.find(each["agent"])]
