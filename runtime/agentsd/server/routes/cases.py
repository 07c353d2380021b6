"""The routes that list an agent's evals, and add a case to one."""

from fastapi import FastAPI
from pydantic import Field

from agentsd.checks.from_conversation import CheckRequest, check_from
from agentsd.evals.new_case import EvalDict, NewCase, add_case, describe_evals
from agentsd.history.sources.source import Source
from agentsd.registry.registry import Registry
from agentsd.server.access import ADMIN, READ
from agentsd.server.requests import Body
from agentsd.server.routing import route
from agentsd.settings import Settings
from agentsd.store.store import Store
from agentsd.util.threads import Worker


class _Case(Body):
    conversation: str
    turn: str | None = Field(None, description="The turn whose reply was bad. By default, the last is taken as good.")
    equals: str | None = Field(None, description="The answer that is expected. A table needs it.")
    judge: str | None = Field(None, description="A rubric for the reply.")


def add_routes(app: FastAPI, registry: Registry, source: Source, git: Worker, store: Store, settings: Settings) -> None:
    """Adds the routes of evals."""

    @route(app, "GET /api/agents/{name}/evals", READ)
    async def evals(name: str) -> list[EvalDict]:
        """List an agent's evals."""
        spec = registry.get(name).spec
        return describe_evals(spec) if spec else []

    @route(app, "POST /api/agents/{name}/evals/{eval_name}/cases", ADMIN)
    async def add(name: str, eval_name: str, body: _Case) -> NewCase:
        """Make a case of a conversation. What was said then goes into git."""
        handle = registry.get(name)
        handle.require_own_files()
        serving = handle.sides().files
        request = CheckRequest(body.conversation, turn=body.turn, equals=body.equals, judge=body.judge, eval=eval_name)
        check = await check_from(store, serving, source.loader.environment, request)

        def save() -> NewCase:
            spec = source.loader.load(name, source.reader(name)) or serving  # The last case may have yet to serve.
            return add_case(spec, eval_name, check, None if settings.follow else source.folder)

        return await git.run(save)
