"""The routes that change an agent: reload, rollback, promote and rename."""

from typing import Any

from fastapi import FastAPI, Request

from agentsd.app.host import Promoter, StatusOf
from agentsd.app.rename import Renamer
from agentsd.changes.operations import Operations
from agentsd.changes.planners.rollback import Rollback
from agentsd.config import layout
from agentsd.registry.registry import Registry
from agentsd.server.openapi import takes
from agentsd.server.requests import Asked, body_of


class _Previewed(Asked):
    dry_run: bool = False
    expect: str | None = None


class _Rollback(_Previewed):
    last: bool = False
    to: str | None = None
    reason: str = ""


class _Rename(Asked):
    name: str


def add_routes(
    app: FastAPI, registry: Registry, operations: Operations, promoter: Promoter, renamer: Renamer, status_of: StatusOf
) -> None:
    """Adds the routes that change an agent's files."""

    @app.post("/api/agents/{name}/reload")
    async def reload(name: str) -> dict[str, Any]:
        """Read an agent's files now, and say why if they do not go live."""
        await operations.reload(layout.checked_name(name))
        return status_of(registry.get(name))

    @app.post("/api/agents/{name}/rollback", openapi_extra=takes(_Rollback))
    async def rollback(request: Request, name: str) -> dict[str, Any]:
        """Roll an agent back, or preview that."""
        body = await body_of(request, _Rollback)
        asked = Rollback(body.last, body.to, by=body.by, reason=body.reason, expect=body.expect)
        if body.dry_run:
            return await operations.preview_rollback(registry.get(name), asked)
        return (await operations.rollback(registry.get(name), asked)).as_dict()

    @app.post("/api/agents/{name}/promote", openapi_extra=takes(_Previewed))
    async def promote(request: Request, name: str) -> dict[str, Any]:
        """Fold an agent's overlay into its base file, or preview that."""
        body = await body_of(request, _Previewed)
        if body.dry_run:
            return await promoter.preview_promotion(registry.get(name))
        return (await promoter.promote(registry.get(name), body.by, body.expect)).as_dict()

    @app.post("/api/agents/{name}/rename", openapi_extra=takes(_Rename))
    async def rename(request: Request, name: str) -> dict[str, Any]:
        """Rename an agent, with its conversations and memory."""
        body = await body_of(request, _Rename)
        return (await renamer.rename(name, body.name, body.by)).as_dict()
