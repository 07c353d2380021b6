"""The routes that say what each agent runs, and suspend or resume it."""

import asyncio

from fastapi import FastAPI, Request

from agentsd.app.host import StatusOf
from agentsd.app.status_fields import AgentStatus
from agentsd.changes.change import Outcome
from agentsd.governance.governor import Governor
from agentsd.history import reports
from agentsd.history.reports import ConfigField, EffectiveConfig, OverlayDiff
from agentsd.history.sides.reports import SidesDict, describe_sides, side_fields
from agentsd.history.sides.state import SideName
from agentsd.registry.registry import Registry
from agentsd.server.access import ADMIN, READ, Scope, principal_of
from agentsd.server.requests import Asked
from agentsd.server.routing import route
from agentsd.util.shapes import TypedDict
from agentsd.util.threads import in_thread

_STATUSES_AT_ONCE = 100


class KnowledgePage(TypedDict):
    """A page that the agent can search."""

    path: str
    characters: int


class _Suspend(Asked):
    reason: str = ""


def add_routes(app: FastAPI, registry: Registry, governor: Governor, status_of: StatusOf) -> None:
    """Adds the routes of an agent's status and configuration."""

    @route(app, "GET /api/agents", READ, Scope.FILTERED)
    async def statuses(request: Request) -> list[AgentStatus]:
        """List the status of every agent."""
        found = []
        for handle in [registry.get(name) for name in filter(principal_of(request).sees, registry.names())]:
            found.append(status_of(handle))
            if len(found) % _STATUSES_AT_ONCE == 0:
                await asyncio.sleep(0)  # Turns go on while a large fleet is listed.
        return found

    @route(app, "GET /api/agents/{name}", READ)
    async def status(name: str) -> AgentStatus:
        """Get an agent's status: what serves, and what is wrong."""
        return status_of(registry.get(name))

    @route(app, "GET /api/agents/{name}/sides", READ)
    async def sides(name: str, defaults: bool = True) -> SidesDict:
        """Get what customers get: the commit and configuration of each side, and what is held."""
        return describe_sides(registry.get(name).sides(), defaults=defaults)

    @route(
        app,
        "GET /api/agents/{name}/config",
        READ,
        answers="Every key, with defaults filled in unless they are left out. `${VAR}` stays as it is written.",
    )
    async def config(name: str, defaults: bool = True, side: SideName = "stable") -> EffectiveConfig:
        """Get the configuration that serves."""
        return reports.effective_config(registry.get(name).sides().named(side), defaults=defaults)

    @route(app, "GET /api/agents/{name}/diff", READ)
    async def diff(name: str) -> OverlayDiff:
        """Get what the overlay changes in the base file."""
        return await in_thread(reports.overlay_diff, registry.get(name).sides().files)

    @route(app, "GET /api/agents/{name}/fields", READ)
    async def fields(name: str, side: SideName = "stable") -> list[ConfigField]:
        """List the keys that are set, each with its value and source."""
        handle = registry.get(name)
        return await in_thread(side_fields, handle.sides(), side, handle.state.pinned)

    @route(app, "GET /api/agents/{name}/knowledge", READ)
    async def knowledge(name: str, side: SideName = "stable") -> list[KnowledgePage]:
        """List the pages of knowledge that serve."""
        pages = registry.get(name).sides().named(side).pages
        return [{"path": page.path, "characters": len(page.text)} for page in pages]

    @route(app, "POST /api/agents/{name}/suspend", ADMIN)
    async def suspend(name: str, body: _Suspend) -> Outcome:
        """Suspend an agent and its children."""
        return await governor.suspend(registry.get(name), body.reason, body.by)

    @route(app, "POST /api/agents/{name}/resume", ADMIN)
    async def resume(name: str, body: Asked) -> Outcome:
        """Resume a suspended agent."""
        return await governor.resume(registry.get(name), body.by)
