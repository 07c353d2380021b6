"""`ProcessConfig`: the Python API, the validator of base files, and the source of the JSON Schema."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    PrivateAttr,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from agentsd.config.json_schema.dialects import unwrapped
from agentsd.config.json_schema.output_schema import schema_fault
from agentsd.config.schema.checks import CheckConfig, EvalConfig, Texts, listed
from agentsd.config.schema.editable import EditablePart
from agentsd.config.schema.governance import BudgetConfig, HealthConfig, MemoryConfig, MissionConfig
from agentsd.config.schema.http import OpenApiConfig, user_attributes
from agentsd.config.schema.mcp_servers import McpServerConfig
from agentsd.config.schema.models import Model, ModelConfig
from agentsd.config.schema.open_mode import ExecutionMode, OpenModeConfig
from agentsd.config.schema.rollout import RolloutConfig
from agentsd.config.schema.section import Name, Section, fault
from agentsd.config.schema.skills import SkillConfig, Skills
from agentsd.config.schema.tools import (
    DelegateName,
    PythonObject,
    SecretConfig,
    ToolConfig,
    ToolName,
    checked_tool_name,
    delegate_tool,
)
from agentsd.config.schema.triggers import ChildConfig, TriggerConfig, check_slack_use
from agentsd.config.schema.users import ToolRule, UsersConfig
from agentsd.config.variables import Setting, settings_in

__all__ = ["ExecutionMode", "ModelConfig", "OpenModeConfig", "ProcessConfig"]


class ProcessConfig(Section):
    """The configuration of one agent."""

    description: str = ""
    """A note for people, and for MCP clients without a user's token. The agent's model does not see it."""
    model: Model = "echo"
    """`provider:NAME`, `echo`, or a mapping with `name` and connection settings."""
    extends: Texts = Field(default_factory=list)
    """YAML files inside the directory that are laid under this one, in order."""
    environments: dict[Name, dict[str, JsonValue]] = Field(default_factory=dict)
    """For each environment, keys that are laid over all the rest. `--env` picks one."""
    instructions: str = ""
    """The system prompt, exactly as typed: nothing in it is expanded. A file may also give a list of parts, each a text
    or `file: PATH`. A file with `editable: true` is the only part that the agent or `improve` may change."""
    instructions_file: str | None = None
    """In place of `instructions`: a file inside the directory that is not git-ignored, a `.env` or an overlay."""
    conversation_max_messages: int = Field(100, gt=0, le=1_000_000_000)
    """How many messages the model sees. The store keeps them all."""
    execution_mode: ExecutionMode = ExecutionMode.STRICT
    """A strict agent has no meta-tools. An open one has those that `open_mode` allows."""
    open_mode: OpenModeConfig = Field(default_factory=OpenModeConfig)
    """What an agent in open mode may change about itself, and within which limits."""
    tools: dict[ToolName, ToolConfig] = Field(default_factory=dict)
    """The agent's tools, by name."""
    openapi: dict[Name, OpenApiConfig] = Field(default_factory=dict)
    """REST APIs whose listed operations the agent gets as tools, by name."""
    mcp_servers: dict[Name, McpServerConfig] = Field(default_factory=dict)
    """MCP servers whose tools the agent gets, by name."""
    graph: PythonObject | None = None
    """`path/file.py:name` of a LangGraph graph, or of a function that makes one. It runs in place of the usual loop."""
    graph_context: dict[str, JsonValue] = Field(default_factory=dict)
    """What the graph and the tools find in `runtime.context`, over its class's defaults, and in `configurable`."""
    requirements: str | None = Field(None, min_length=1)
    """A requirements.txt or a pyproject.toml inside the directory, with the packages that the agent's Python needs."""
    skills: Skills = Field(default_factory=dict)
    """Folders of skills in the Agent Skills format, or skills by name."""
    delegates: dict[DelegateName, Annotated[str, Field(min_length=1)]] = Field(default_factory=dict)
    """Other agents that it may ask, each with what to ask it about."""
    tool_rules: dict[str, ToolRule] = Field(default_factory=dict)
    """Bound arguments, approval and what a client sees, by the name under which the model sees a tool."""
    client_tools: list[ToolName] = Field(default_factory=list, max_length=100)
    """Those of a request's tools that the model may call. The client runs them."""
    handoff: bool = False
    """The agent gets `hand_off`, with which it leaves a conversation to a person."""
    users: UsersConfig | None = None
    """The agent has end users, each of whom owns their conversations."""
    rollout: RolloutConfig | None = None
    """A change of behaviour reaches a share of the conversations first, and is judged on their scores."""
    knowledge: Texts = Field(default_factory=list)
    """Folders of Markdown and text, for `search_knowledge`."""
    conversation_summary: bool = False
    """What leaves the window is summarised, and the model sees that."""
    conversation_search: bool = False
    """The agent gets `search_conversation`, over the whole log of the conversation that it is in."""
    embeddings: Model | None = None
    """`local`, or a model behind an OpenAI-compatible `/embeddings`, with which searches also go by meaning."""
    output_schema: dict[str, JsonValue] | None = None
    """The JSON Schema that each answer must fit."""
    secrets: dict[Name, SecretConfig] = Field(default_factory=dict)
    """Values that the model can hand to a tool without seeing them."""
    triggers: dict[Name, TriggerConfig] = Field(default_factory=dict)
    """Schedules, webhooks, watched files and events that start a turn, by name."""
    processes: dict[Name, ChildConfig] = Field(default_factory=dict)
    """Child agents, each named PARENT.CHILD."""
    memory: MemoryConfig = Field(default_factory=MemoryConfig)
    """How the agent's memories are shared, recalled and limited."""
    budget: BudgetConfig | None = None
    """Limits on what the agent and its children spend. A day is one of UTC."""
    mission: MissionConfig | None = None
    """An objective. Once a model judges it to be met, the agent's triggers stop."""
    health: HealthConfig | None = None
    """When the agent counts as unhealthy, and what happens then."""
    checks: dict[Name, CheckConfig] = Field(default_factory=dict)
    """Test conversations that a revision must get right, by name."""
    evals: dict[Name, EvalConfig] = Field(default_factory=dict)
    """Sets of cases on which two revisions are compared, by name. Some cases may fail."""
    judge_model: Model | None = None
    """The model of every judge: in checks, evals, rollouts and a mission. By default, the stable revision's."""
    gate: Literal["self_changes", "all", "none"] = "self_changes"
    """Which changes must pass the checks and evals: the agent's own, people's too, or none. A rollback never has to."""

    _editable: EditablePart | None = PrivateAttr(None)

    ALIASES: ClassVar = {"mcpServers": "mcp_servers"}

    @model_validator(mode="after")
    def _one_source_of_instructions(self) -> Self:
        if self.instructions and self.instructions_file is not None:
            raise fault("give either instructions or instructions_file, not both", "instructions_file")
        return self

    @model_validator(mode="after")
    def _model_is_one_word(self) -> Self:
        # Lines such as `api_key:VALUE` run together into a name, and errors about a model quote its name.
        if any(len(each.name.split()) != 1 for each in (self.model_settings, *self.model_settings.fallback_settings)):
            raise fault("model: a name is one word; in a mapping, each key's colon needs a space after it", "model")
        return self

    @model_validator(mode="after")
    def _tool_names_are_free(self) -> Self:
        taken = {delegate_tool(name): f"the delegate {name}" for name in self.delegates}
        if len(taken) < len(self.delegates):
            raise fault("delegates: two of them would have the same tool name", "delegates")
        if self.skills or self.open_mode.allow_skill_creation:
            taken |= dict.fromkeys(("load_skill", "save_skill"), "skills")
        taken |= dict.fromkeys(self.client_tools, "client_tools") | ({"hand_off": "handoff"} if self.handoff else {})
        for name in taken.keys() & self.tools.keys():
            raise fault(f"tools.{name}: that name is needed for {taken[name]}", "tools")
        taken |= {name: f"tools.{name}" for name in self.tools}
        for api, entry in self.openapi.items():
            for name in entry.operations_by_tool:
                try:
                    why = f"that name is needed for {taken[name]}" if checked_tool_name(name) in taken else None
                except PydanticCustomError as error:
                    why = error.message()
                if why:
                    advice = "name its tool, as in `operations: {NAME: OPERATION}`"
                    raise fault(f"openapi.{api}: {name}: {why}; {advice}", "openapi")
                taken[name] = f"openapi.{api}"
        return self

    @model_validator(mode="after")
    def _user_secrets_are_not_shown(self) -> Self:
        for name in self.secret_attributes.intersection(listed(self.users.show) if self.users else ()):
            raise fault(f"users.show: {name} goes into a header, and so is a secret that can't be shown", "users")
        return self

    @model_validator(mode="after")
    def _client_tools_can_run(self) -> Self:
        if self.client_tools and self.graph:
            raise fault("client_tools do not work with a graph, whose tools are fixed when it is built", "client_tools")
        for name in self.tool_rules.keys() & self.client_tools:
            raise fault(f"tool_rules.{name}: the client runs that tool, so no rule can hold for it", "tool_rules")
        return self

    @model_validator(mode="after")
    def _fits_slack(self) -> Self:
        check_slack_use(self.triggers, handoff=self.handoff)
        return self

    @field_validator("output_schema")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, JsonValue] | None) -> dict[str, JsonValue] | None:
        schema = schema and unwrapped(schema)
        if schema is not None and (problem := schema_fault(schema)):
            raise fault(problem)
        return schema

    @field_validator("embeddings")
    @classmethod
    def _is_an_embedding_model(cls, given: "str | ModelConfig | None") -> "str | ModelConfig | None":
        name = given.name if isinstance(given, ModelConfig) else given
        if name is not None and name != "local" and not name.startswith(("local:", "openai:", "${")):
            raise fault("must be local, local:MODEL_OR_FOLDER or openai:MODEL")
        return given

    @property
    def embedding_settings(self) -> ModelConfig | None:
        """`embeddings` as a `ModelConfig`."""
        return ModelConfig(name=self.embeddings) if isinstance(self.embeddings, str) else self.embeddings

    @property
    def judge_settings(self) -> ModelConfig | None:
        """`judge_model` as a `ModelConfig`."""
        return ModelConfig(name=self.judge_model) if isinstance(self.judge_model, str) else self.judge_model

    @property
    def editable_part(self) -> EditablePart | None:
        """The part of the instructions that its files mark as editable."""
        return self._editable

    @property
    def editable_text(self) -> str:
        """What an overlay's `instructions` replace: the editable part, or else the whole."""
        return self._editable.text if self._editable else self.instructions

    def with_editable_part(self, part: EditablePart | None) -> Self:
        """A copy whose instructions have this editable part."""
        copy = self.model_copy()
        copy._editable = part
        return copy

    def with_editable_text(self, text: str) -> Self:
        """A copy with `text` in the place of its `editable_text`."""
        part = self._editable
        copy = self.model_copy(update={"instructions": part.instructions_with(text) if part else text})
        return copy.with_editable_part(part and part._replace(text=text.strip("\n")))

    @property
    def has_users(self) -> bool:
        """True if the file speaks of users, by any key. A conversation that has no owner is then closed to them."""
        binds = any(rule.bind for rule in self.tool_rules.values()) or self._attributes_in_headers()
        return bool(self.users or binds or self.memory.scope == "user" or (self.budget and self.budget.per_user))

    @property
    def secret_attributes(self) -> set[str]:
        """The attributes of a user that go into a header. Her id is no secret."""
        return self._attributes_in_headers() - {"id"}

    def _attributes_in_headers(self) -> set[str]:
        headers = [*(tool.headers for tool in self.tools.values()), *(api.headers for api in self.openapi.values())]
        return {name for each in headers for value in each.values() for name in user_attributes(value)}

    @property
    def loaded_skills(self) -> dict[str, SkillConfig]:
        """The skills by name. There are none until their folders have been read."""
        return self.skills if isinstance(self.skills, dict) else {}

    @property
    def is_open(self) -> bool:
        """True if the agent is in open mode."""
        return self.execution_mode is ExecutionMode.OPEN

    @property
    def can_have_overlay(self) -> bool:
        """True if the agent or `improve` may change anything."""
        return self.is_open or bool(self._editable)

    @property
    def model_settings(self) -> ModelConfig:
        """`model` as a `ModelConfig`, even if it was written as a name alone."""
        return ModelConfig(name=self.model) if isinstance(self.model, str) else self.model

    def allows(self, permission: str) -> bool:
        """True if the agent is in open mode and has this `open_mode` permission, such as `allow_tool_creation`."""
        return self.is_open and bool(getattr(self.open_mode, permission))

    def permissions(self) -> list[str]:
        """What the agent may do to itself, as a list of the `open_mode` settings that grant it."""
        granted = [key for key in OpenModeConfig.model_fields if key.startswith("allow_") and self.allows(key)]
        for key in ("allowed_mcp_urls", "allowed_watch_paths"):
            granted += [f"{key}: {each}" for each in getattr(self.open_mode, key)]
        return granted + ["sandbox_custom_tools: false"] * (not self.open_mode.sandbox_custom_tools)

    def connection_settings(self) -> Iterator[Setting]:
        """Every value in which `${VAR}` is expanded."""
        yield from self.model_settings.connection_settings("model")
        for name, server in self.mcp_servers.items():
            # A server that is turned off must not need its variables, but its literals still go into git.
            for setting in server.connection_settings("mcp_servers", name):
                yield replace(setting, needed=not server.disabled)
        for name, tool in self.tools.items():
            yield from tool.connection_settings(name)
        yield from settings_in(("graph_context",), self.graph_context)
        for name, secret in self.secrets.items():
            yield Setting(("secrets", name, "value"), secret.value, credential=True)
        if embeddings := self.embedding_settings:
            yield from embeddings.connection_settings("embeddings")
        if judge := self.judge_settings:
            yield from judge.connection_settings("judge_model")
        for name, rule in self.tool_rules.items():
            yield Setting(("tool_rules", name, "notify"), rule.notify or "")
        owners: dict[tuple[str, ...], dict[str, TriggerConfig]] = {
            (): self.triggers,
            **{("processes", name): child.triggers for name, child in self.processes.items()},
        }
        for path, triggers in owners.items():
            for name, trigger in triggers.items():
                yield from trigger.connection_settings(*path, "triggers", name)
