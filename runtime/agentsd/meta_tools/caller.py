"""Who calls a meta-tool, and what a meta-tool is."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator, model_validator
from pydantic_core import from_json

from agentsd.agent.revision import Revision
from agentsd.changes.operations import Operations
from agentsd.changes.planners.self_change import SelfChange
from agentsd.config.overlay import Entries
from agentsd.config.schema import ProcessConfig
from agentsd.config.spec import Spec
from agentsd.config.variables import Environment
from agentsd.conversation.request import Origin, given_id
from agentsd.conversation.turn import Turn
from agentsd.governance.governor import Governor
from agentsd.registry.handle import AgentHandle
from agentsd.registry.past_revisions import PastRevisions
from agentsd.search.service import Search
from agentsd.settings import Settings
from agentsd.store.items import Items, ScratchItems
from agentsd.store.memory import Memory, ScratchMemory
from agentsd.store.store import Store
from agentsd.store.text_search.terms import telling_terms
from agentsd.tools.tool import Tool

SUCCESS = "Rebuild successful"


@dataclass(frozen=True, kw_only=True)
class AgentServices:
    """The services that an agent's turns and meta-tools use."""

    settings: Settings
    environment: Environment
    store: Store
    governor: Governor
    search: Search
    memory: Memory | ScratchMemory
    items: Items | ScratchItems
    operations: Operations | None = None  # None in a rehearsal, where nothing may change
    past_revisions: PastRevisions | None = None  # None there too


@dataclass(frozen=True)
class Caller:
    """The agent and turn that call a meta-tool, and the services that it may use."""

    services: AgentServices
    handle: AgentHandle
    revision: Revision  # the one that the model call ran on
    turn: Turn | None  # None where a program calls the tool itself

    @property
    def config(self) -> ProcessConfig:
        """The configuration that the model call ran on."""
        return self.revision.config

    @property
    def may_change(self) -> bool:
        """True if this turn may change the configuration."""
        origin = self.turn.origin if self.turn else Origin.OPERATOR
        return self.config.open_mode.allow_from_chat if origin is Origin.CHAT else origin is not Origin.TRIGGER

    @property
    def is_trusted(self) -> bool:
        """True for the operator and a trusted trigger, unless the turn is an end user's or a rehearsal."""
        is_inside = self.turn is None or (
            self.turn.origin in (Origin.OPERATOR, Origin.TRUSTED_TRIGGER) and not self.turn.faces_users
        )
        return is_inside and self.services.operations is not None

    async def note_left_behind(self, memory: str | None = None) -> None:
        """Records whose words this turn holds, before it leaves a proposal, or this `memory` for everyone.

        A customer's memory is another user's too only if it repeats her. Otherwise one erasure would take every memory
        that was stored after one of hers had been recalled.
        """
        if not (self.turn and self.services.operations):
            return
        store, turn = self.services.store, self.turn
        quoted = await store.attributions.quoted_in(turn.id)
        if memory is not None and not self.is_trusted:
            new = telling_terms(memory) - telling_terms(" ".join(each.content for each in turn.request.messages))
            theirs = {user: " ".join(await store.memory.for_everyone_from(user)) for user in quoted}
            quoted = [user for user, text in theirs.items() if new & telling_terms(text)]
        await store.attributions.note_left_behind(self.handle.name, turn.id, turn.owner, quoted)

    async def change(
        self, tool: "MetaTool[Any]", summary: str, edit: Callable[[Spec], Entries], reason: str = ""
    ) -> str:
        """Makes or proposes a self-change, and returns what the model is told."""
        assert tool.permission and self.services.operations
        turn, private = self.turn, tuple[str, ...]()
        conversation = turn.conversation if turn else None
        await self.note_left_behind()
        if turn and turn.faces_users:  # Git can't forget.
            private = (turn.owner or "", given_id(conversation or ""))
            conversation = conversation and await self.services.store.conversations.alias(
                self.handle.name, conversation
            )
        where = (conversation, turn.id if turn else None, private)
        request = SelfChange(tool.name, tool.permission, summary, edit, self.revision.epoch, *where, reason=reason)
        outcome = await self.services.operations.self_change(self.handle, request)
        return outcome.message if outcome.proposal else SUCCESS

    async def put(self, tool: "MetaTool[Any]", summary: str, key: str, value: Any) -> str:
        """Add an entry to the overlay, or replace it."""
        return await self.change(tool, summary, lambda spec: {**spec.overlay.entries, key: value})


class Arguments(BaseModel):
    """A meta-tool's arguments, read as leniently as models write them."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _respelt(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        optional = {name for name, field in cls.model_fields.items() if not field.is_required()}
        return {key: value for key, value in cls.respell(data).items() if value is not None or key not in optional}

    @classmethod
    def respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Maps other names of the arguments to ours."""
        return data

    @field_validator("parameters", "triggers", "patterns", "tags", mode="before", check_fields=False)
    @classmethod
    def _from_json(cls, value: Any, info: ValidationInfo) -> Any:
        """Models often send an object or a list as the text of its JSON, and a list of words with commas."""
        if not isinstance(value, str):
            return value
        if info.field_name in ("patterns", "tags") and not value.lstrip().startswith(("[", "null")):
            return [word.strip() for word in value.split(",") if word.strip()]
        try:
            return from_json(value.strip() or "null")
        except ValueError as error:
            raise ValueError(f"is not valid JSON: {error}") from None


def _plain(schema: Any, definitions: dict[str, Any]) -> Any:
    """A schema without references and nulls, which some providers refuse, and titles, which only cost tokens."""
    if "$ref" in schema:
        return _plain(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    found = {
        k: v
        for k, v in schema.items()
        if k not in ("title", "anyOf", "$defs", "additionalProperties") and v is not None
    }
    if "anyOf" in schema:
        found |= _plain(schema["anyOf"][0], definitions)
    if "items" in schema:
        found["items"] = _plain(schema["items"], definitions)
    if "properties" in schema:
        found["properties"] = {name: _plain(each, definitions) for name, each in schema["properties"].items()}
    return found


A = TypeVar("A", bound=Arguments)


@dataclass(frozen=True)
class MetaTool(Generic[A]):
    """A tool of the runtime's own, and when an agent has it."""

    name: str
    description: str
    arguments: type[A]
    run: Callable[[Caller, A], Awaitable[Any]]
    permission: str | None = None
    changes_config: bool = False
    section: str | None = None  # of the base file, which must be set
    needs_open_mode: bool = True
    reads_others: bool = False  # It shows what was said in other conversations.
    more_description: Callable[[ProcessConfig], str] = lambda _: ""  # what depends on the agent

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of its arguments."""
        schema = self.arguments.model_json_schema()
        schema.pop("description", None)  # A class's docstring is for us, and not for the model.
        return dict(_plain(schema, schema.get("$defs", {})))

    def described_for(self, config: ProcessConfig) -> tuple[str, dict[str, Any]]:
        """Its description and parameters for this agent. A `reason` goes into evidence, so it takes evals."""
        parameters = self.parameters
        if self.changes_config and not config.evals:
            properties = {name: each for name, each in parameters["properties"].items() if name != "reason"}
            parameters = parameters | {"properties": properties}
        return self.description + self.more_description(config), parameters

    def allowed_by(self, config: ProcessConfig) -> bool:
        """True if this configuration gives the tool."""
        if self.section and not getattr(config, self.section):
            return False
        return config.allows(self.permission) if self.permission else config.is_open or not self.needs_open_mode

    def offered_to(self, caller: Caller) -> bool:
        """True if this turn gets the tool."""
        if self.reads_others and not caller.is_trusted:
            return False
        return self.allowed_by(caller.config) and (caller.may_change or not self.changes_config)

    def bound(self, caller: Caller) -> Tool:
        """This meta-tool as an ordinary tool that acts for this caller."""

        async def run(arguments: dict[str, Any]) -> Any:
            return await self.run(caller, self.arguments.model_validate(arguments))

        async def convert(arguments: dict[str, Any]) -> dict[str, Any]:
            return self.arguments.model_validate(arguments).model_dump(mode="json", by_alias=True)

        # Each turn and verdict of a check has a limit of its own, and checks may wait for each other.
        settings, runs = caller.services.settings, sum(check.repeat for check in caller.config.checks.values())
        runs += 2 * sum(cases.runs for cases in caller.revision.spec.cases.values())
        seconds = settings.tool_timeout + self.changes_config * runs * settings.check_timeout
        return Tool(self.name, *self.described_for(caller.config), run, seconds, convert=convert)
