"""Who calls a meta-tool, and what a meta-tool is."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict

from agentsd.agent.revision import Revision
from agentsd.agent.turn import Origin, Turn
from agentsd.changes.operations import Operations
from agentsd.changes.self_change import SelfChange
from agentsd.changes.slot import Slot
from agentsd.config.overlay import Entries
from agentsd.config.schema import ProcessConfig
from agentsd.config.spec import Spec
from agentsd.settings import Settings
from agentsd.tools.tool import Tool

SUCCESS = "Rebuild successful"


@dataclass(frozen=True)
class Caller:
    slot: Slot
    revision: Revision  # the one that the model call ran on
    turn: Turn | None  # None where a program calls the tool itself
    operations: Operations
    settings: Settings

    @property
    def config(self) -> ProcessConfig:
        return self.revision.config

    @property
    def may_change(self) -> bool:
        return self.turn is None or self.turn.origin is Origin.OPERATOR or self.config.open_mode.allow_from_chat

    async def change(self, tool: "MetaTool[Any]", summary: str, edit: Callable[[Spec], Entries]) -> str:
        assert tool.permission
        where = (self.turn.conversation, self.turn.id) if self.turn else (None, None)
        request = SelfChange(tool.name, tool.permission, summary, edit, self.revision.epoch, *where)
        await self.operations.self_change(self.slot, request)
        return SUCCESS


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)


A = TypeVar("A", bound=Arguments)


@dataclass(frozen=True)
class MetaTool(Generic[A]):
    name: str
    description: str
    arguments: type[A]
    run: Callable[[Caller, A], Awaitable[Any]]
    permission: str | None = None
    changes_config: bool = False

    @cached_property
    def parameters(self) -> dict[str, Any]:
        schema = self.arguments.model_json_schema()
        properties = {
            name: {k: v for k, v in each.items() if k != "title"} for name, each in schema["properties"].items()
        }
        return {"type": "object", "properties": properties, "required": schema.get("required", [])}

    def allowed_by(self, config: ProcessConfig) -> bool:
        return config.allows(self.permission) if self.permission else config.is_open

    def offered_to(self, caller: Caller) -> bool:
        return self.allowed_by(caller.config) and (caller.may_change or not self.changes_config)

    def bound(self, caller: Caller) -> Tool:
        async def run(arguments: dict[str, Any]) -> Any:
            return await self.run(caller, self.arguments.model_validate(arguments))

        return Tool(self.name, self.description, self.parameters, run)
