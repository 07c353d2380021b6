"""The routes that say what each agent runs, and suspend or resume it."""

import asyncio
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from agentsd.app.host import StatusOf
from agentsd.governance.governor import Governor
from agentsd.history import reports
from agentsd.history.sides.reports import describe_sides, side_fields
from agentsd.history.sides.state import SideName
from agentsd.registry.registry import Registry
from agentsd.server.access import principal_of
from agentsd.server.openapi import takes
from agentsd.server.requests import Asked, body_of
from agentsd.util.threads import in_thread

_STATUSES_AT_ONCE = 100


class _Suspend(Asked):
    reason: str = ""


def add_routes(app: FastAPI, registry: Registry, governor: Governor, status_of: StatusOf) -> None:
    """Adds the routes of an agent's status and configuration."""

    @app.get("/api/agents")
    async def statuses(request: Request) -> Response:
        """List the status of every agent."""
        found = []
        for handle in [registry.get(name) for name in filter(principal_of(request).sees, registry.names())]:
            found.append(status_of(handle))
            if len(found) % _STATUSES_AT_ONCE == 0:
                await asyncio.sleep(0)  # Turns go on while a large fleet is listed.
        return JSONResponse(found)

    @app.get("/api/agents/{name}")
    async def status(name: str) -> dict[str, Any]:
        """Get an agent's status: what serves, and what is wrong."""
        return status_of(registry.get(name))

    @app.get("/api/agents/{name}/sides")
    async def sides(name: str, defaults: bool = True) -> dict[str, Any]:
        """Get what customers get: the commit and configuration of each side, and what is held."""
        return describe_sides(registry.get(name).sides(), defaults=defaults)

    @app.get("/api/agents/{name}/config")
    async def config(name: str, defaults: bool = True, side: SideName = "stable") -> dict[str, Any]:
        """Get the configuration that serves."""
        return reports.effective_config(registry.get(name).sides().named(side), defaults=defaults)

    @app.get("/api/agents/{name}/diff")
    async def diff(name: str) -> dict[str, Any]:
        """Get what the overlay changes in the base file."""
        return await in_thread(reports.overlay_diff, registry.get(name).sides().files)

    @app.get("/api/agents/{name}/fields")
    async def fields(name: str, side: SideName = "stable") -> list[dict[str, Any]]:
        """List the keys that are set, each with its value and source."""
        return await in_thread(side_fields, registry.get(name).sides(), side)

    @app.get("/api/agents/{name}/knowledge")
    async def knowledge(name: str, side: SideName = "stable") -> list[dict[str, Any]]:
        """List the pages of knowledge that serve."""
        pages = registry.get(name).sides().named(side).pages
        return [{"path": page.path, "characters": len(page.text)} for page in pages]

    @app.post("/api/agents/{name}/suspend", openapi_extra=takes(_Suspend))
    async def suspend(request: Request, name: str) -> dict[str, Any]:
        """Suspend an agent and its children."""
        body = await body_of(request, _Suspend)
        return (await governor.suspend(registry.get(name), body.reason, body.by)).as_dict()

    @app.post("/api/agents/{name}/resume", openapi_extra=takes(Asked))
    async def resume(request: Request, name: str) -> dict[str, Any]:
        """Resume a suspended agent."""
        body = await body_of(request, Asked)
        return (await governor.resume(registry.get(name), body.by)).as_dict()
