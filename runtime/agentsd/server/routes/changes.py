"""The routes that change an agent: reload, rollback, promote and rename."""

from fastapi import FastAPI

from agentsd.app.host import Promoter, StatusOf
from agentsd.app.rename import Renamer
from agentsd.app.status_fields import AgentStatus
from agentsd.changes.change import Outcome
from agentsd.changes.operations import Operations
from agentsd.changes.planners.rollback import Rollback
from agentsd.changes.previews import Preview, RollbackPreview
from agentsd.config import layout
from agentsd.registry.registry import Registry
from agentsd.server.access import ADMIN, Scope
from agentsd.server.requests import Asked
from agentsd.server.routing import route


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

    @route(app, "POST /api/agents/{name}/reload", ADMIN)
    async def reload(name: str) -> AgentStatus:
        """Read an agent's files now, and say why if they do not go live."""
        await operations.reload(layout.checked_name(name))
        return status_of(registry.get(name))

    @route(app, "POST /api/agents/{name}/rollback", ADMIN, answers="The outcome, or with `dry_run` a preview.")
    async def rollback(name: str, body: _Rollback) -> Outcome | RollbackPreview:
        """Roll an agent back, or preview that."""
        asked = Rollback(body.last, body.to, by=body.by, reason=body.reason, expect=body.expect)
        if body.dry_run:
            return await operations.preview_rollback(registry.get(name), asked)
        return await operations.rollback(registry.get(name), asked)

    @route(app, "POST /api/agents/{name}/promote", ADMIN, answers="The outcome, or with `dry_run` a preview.")
    async def promote(name: str, body: _Previewed) -> Outcome | Preview:
        """Fold an agent's overlay into its base file, or preview that."""
        if body.dry_run:
            return await promoter.preview_promotion(registry.get(name))
        return await promoter.promote(registry.get(name), body.by, body.expect)

    @route(app, "POST /api/agents/{name}/rename", ADMIN, Scope.WHOLE)
    async def rename(name: str, body: _Rename) -> Outcome:
        """Rename an agent, with its conversations and memory."""
        return await renamer.rename(name, body.name, body.by)
