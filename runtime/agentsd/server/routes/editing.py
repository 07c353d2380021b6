"""The routes by which people read an agent's words, and editors try and propose drafts of them."""

from typing import Annotated, Any

from fastapi import FastAPI, Query, Request
from pydantic import Field

from agentsd.changes.change import Outcome
from agentsd.config.spec import Spec
from agentsd.conversation.message import Message
from agentsd.conversation.request import TurnRequest
from agentsd.conversation.user import User
from agentsd.editing.draft import Draft
from agentsd.editing.reach import Reach
from agentsd.editing.reading import FileList, FileText, list_words, read_words
from agentsd.editing.service import DraftReport, Editing
from agentsd.errors import InvalidInput
from agentsd.registry.registry import Registry
from agentsd.server.access import EDIT, READ, person_of, principal_of
from agentsd.server.requests import Asked
from agentsd.server.routing import route
from agentsd.util.shapes import TypedDict
from agentsd.util.threads import in_thread


class _Draft(Asked):
    files: dict[str, str | None] | None = Field(None, description="New texts by path. Null removes a page.")
    instructions: str | None = Field(None, description="In place of those that stand inside the agent's YAML file.")
    versions: dict[str, str | None] | None = Field(
        None, description="The `version` that each text began from, or null for a new file. An outdated one gives 409."
    )

    @property
    def draft(self) -> Draft:
        """Its texts and their versions."""
        return Draft.of(self.files, self.instructions, self.versions)


class _Chat(_Draft):
    messages: list[dict[str, Any]] = Field(description="The whole conversation, ending with the user's new message.")
    user: str | None = Field(None, description="The customer to speak as.")


class _Proposal(_Draft):
    reason: str


class DraftReply(TypedDict):
    """What the agent answers with a draft."""

    content: str
    tool_calls: list[str]
    """The names of the tools that it called. Those with effects did not run."""


def add_routes(app: FastAPI, registry: Registry, editing: Editing) -> None:
    """Adds the routes of editing."""

    def specs(request: Request, name: str) -> tuple[Spec, list[Spec]]:
        """The agent's newest good files, and those of all agents that the token may see."""
        return registry.get(name).sides().files, [it for it in registry.specs() if principal_of(request).sees(it.name)]

    @route(app, "GET /api/agents/{name}/files", READ)
    async def files(
        request: Request, name: str, q: Annotated[str, Query(description="Keeps to those that have this text.")] = ""
    ) -> FileList:
        """List an agent's words: its instructions, prompt files, pages, skills and cases."""
        return await in_thread(list_words, *specs(request, name), q)

    @route(app, "GET /api/agents/{name}/files/{path:path}", READ)
    async def file(request: Request, name: str, path: str) -> FileText:
        """Read one of an agent's texts."""
        return await in_thread(read_words, *specs(request, name), path)

    @route(app, "POST /api/agents/{name}/draft/chat", EDIT)
    async def chat(request: Request, name: str, body: _Chat) -> DraftReply:
        """Chat with a draft. Tools are staged as in a check, and nothing is stored."""
        said = [*map(Message.from_wire, body.messages)]
        if not said or said[-1].role != "user":
            raise InvalidInput("the last message must have the role 'user'")
        turn = TurnRequest(said[-1:], None, said[:-1], user=User.of(body.user) if body.user else None)
        end, tools = await editing.chat(registry.get(name), body.draft, person_of(request, body.by), turn)
        return {"content": end.reply.text, "tool_calls": tools}

    @route(app, "POST /api/agents/{name}/draft/check", EDIT)
    async def check(request: Request, name: str, body: _Draft) -> DraftReport:
        """Run the checks on a draft, and compare it with what serves."""
        return await editing.check(registry.get(name), body.draft, person_of(request, body.by))

    @route(app, "POST /api/agents/{name}/proposals", EDIT)
    async def propose(request: Request, name: str, body: _Proposal) -> Outcome:
        """Propose a draft of an agent's words."""
        return await editing.propose(registry.get(name), body.draft, person_of(request, body.by), body.reason)

    @route(app, "GET /api/agents/{name}/proposals/{proposal}/reach", READ)
    async def reach(request: Request, name: str, proposal: str) -> Reach:
        """Tell which share of customers would get a proposal, once it is approved."""
        return await editing.reach(registry.get(name), proposal, person_of(request))
