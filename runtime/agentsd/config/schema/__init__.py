"""`ProcessConfig`: the Python API, the validator of base files, and the source of the JSON Schema."""

from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    Discriminator,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    Tag,
    field_validator,
    model_validator,
)

from agentsd.config.allowlists import url_parts
from agentsd.config.json_schema.dialects import unwrapped
from agentsd.config.json_schema.output_schema import schema_fault
from agentsd.config.schema.checks import CheckConfig, EvalConfig, Texts
from agentsd.config.schema.editable import EditablePart
from agentsd.config.schema.governance import BudgetConfig, HealthConfig, MemoryConfig, MissionConfig
from agentsd.config.schema.mcp_servers import McpServerConfig
from agentsd.config.schema.rollout import RolloutConfig
from agentsd.config.schema.section import Name, Section, fault
from agentsd.config.schema.skills import SkillConfig, Skills
from agentsd.config.schema.tools import DelegateName, PythonObject, SecretConfig, ToolConfig, ToolName, delegate_tool
from agentsd.config.schema.triggers import ChildConfig, TriggerConfig
from agentsd.config.schema.users import ToolRule, UsersConfig
from agentsd.config.variables import Setting, settings_in


class ExecutionMode(StrEnum):
    """Whether an agent may change itself: a strict one can't, and an open one can as far as `open_mode` allows."""

    STRICT = "strict"
    OPEN = "open"


class Price(Section):
    """What a million tokens cost."""

    input: float = Field(ge=0)
    """The price of a million input tokens."""
    output: float = Field(ge=0)
    """The price of a million output tokens."""
    cache_read: float | None = Field(None, ge=0)
    """For input that the provider has cached. By default, as `input`."""
    cache_write: float | None = Field(None, ge=0)
    """For input that it adds to its cache. By default, as `input`."""


class ModelConfig(Section):
    """A model, and how to connect to its provider."""

    name: str = Field(min_length=1)
    """`provider:NAME`, such as `openai:gpt-6-luna`, or `echo`, the offline stand-in."""
    base_url: str | None = None
    """The provider's address, for a gateway or a local server."""
    api_key: str | None = None
    """The provider's API key. Write it as `${VAR}`. By default the provider's usual variable is read."""
    headers: dict[str, str] = Field(default_factory=dict)
    """Sent with every request to the provider."""
    temperature: float | None = Field(None, ge=0)
    """The sampling temperature. By default, the provider's. It is left out for a model that takes none."""
    max_tokens: PositiveInt | None = None
    """The most tokens in one answer. By default, the provider's limit."""
    timeout: PositiveFloat | None = None
    """Seconds for one model call, with its retries. By default, `AGENTSD_MODEL_TIMEOUT`."""
    max_retries: int = Field(2, ge=0, le=10)
    """How often a 429, a 5xx or a lost connection is tried again. A stream that has shown a word is not."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Further arguments for the provider's LangChain class, such as `reasoning_effort`."""
    context_tokens: int | None = Field(None, ge=256)
    """The size of its context. By default the model's known size, or what its first refusal shows."""
    price: Price | None = None
    """What a million tokens cost. By default, what genai-prices knows of the model, in US dollars."""
    fallbacks: list["Model"] = Field(default_factory=list, max_length=10)
    """Models that answer in its place, in this order, on an outage, a timeout, a rate limit, a 402 or a 404."""

    @property
    def fallback_settings(self) -> list["ModelConfig"]:
        """Each fallback as a `ModelConfig`. It inherits nothing, so that no key goes to the wrong host."""
        return [ModelConfig(name=each) if isinstance(each, str) else each for each in self.fallbacks]

    @model_validator(mode="after")
    def _one_level_of_fallbacks(self) -> Self:
        if any(each.fallbacks for each in self.fallback_settings):
            raise fault("a fallback can't have fallbacks of its own; list them all here", "fallbacks")
        return self

    def connection_settings(self, *path: str | int) -> Iterator[Setting]:
        """Every value in which `${VAR}` is expanded."""
        yield Setting((*path, "name"), self.name)
        yield Setting((*path, "base_url"), self.base_url or "")
        yield Setting((*path, "api_key"), self.api_key or "", credential=True)
        yield from settings_in((*path, "headers"), self.headers)
        yield from settings_in((*path, "options"), self.options)
        for index, fallback in enumerate(self.fallback_settings):
            yield from fallback.connection_settings(*path, "fallbacks", index)


_Changing = Literal[
    "modify_instructions",
    "create_tool",
    "connect_mcp_server",
    "add_trigger",
    "remove_trigger",
    "spawn_process",
    "save_skill",
]
_Approval = Annotated[
    Annotated[bool, Tag("[text]")] | Annotated[list[_Changing], Tag("[list]")],
    Discriminator(lambda value: "[list]" if isinstance(value, list) else "[text]"),
]


class OpenModeConfig(Section):
    """What an agent in open mode may change about itself, and within which limits."""

    allow_identity_change: bool = False
    """The agent may rewrite its instructions, with `modify_instructions`."""
    allow_tool_creation: bool = False
    """The agent may write tools, with `create_tool`."""
    allow_mcp_connect: bool = False
    """The agent may connect to the MCP servers in `allowed_mcp_urls`, with `connect_mcp_server`."""
    allow_trigger_management: bool = False
    """The agent may add triggers and remove its own, with `add_trigger` and `remove_trigger`."""
    allow_memory_management: bool = False
    """The agent gets `store_memory`, `search_memory` and `forget_memory`."""
    allow_process_spawn: bool = False
    """The agent may start child agents, with `spawn_process`, and gets `list_processes`."""
    allow_skill_creation: bool = False
    """The agent may save skills, with `save_skill`."""
    allow_feedback_review: bool = False
    """Trusted turns may read the worst-rated exchanges of all conversations, with `review_feedback`."""
    allow_from_chat: bool = False
    """Turns under the chat token may change configuration."""
    sandbox_custom_tools: bool = True
    """`code` tools run in the sandbox."""
    max_rebuilds: NonNegativeInt | None = None
    """The most self-changes and rollbacks before a person next edits the base file. No cap by default."""
    allowed_mcp_urls: list[str] = Field(default_factory=list)
    """The agent may connect to these URLs, and to paths below them."""
    allowed_watch_paths: list[str] = Field(default_factory=list)
    """The agent may watch these files and folders."""
    max_custom_tools: NonNegativeInt = 20
    """The most tools that the agent may write."""
    max_custom_skills: NonNegativeInt = 20
    """The most skills that the agent may save."""
    max_mcp_servers: NonNegativeInt = 10
    """The most MCP servers that the agent may connect to."""
    max_dynamic_triggers: NonNegativeInt = 10
    """The most triggers that the agent may add. Those of its children count too."""
    max_spawned_processes: NonNegativeInt = 3
    """The most child agents that the agent may start."""
    require_approval: _Approval = False
    """True, or the meta-tools whose changes wait for a person."""
    max_pending_proposals: NonNegativeInt = 10
    """The most self-changes that may wait for approval. Stale ones do not count, and a repeat is the same proposal."""

    def needs_approval(self, meta_tool: str) -> bool:
        """True if changes made by this meta-tool wait for a person's approval."""
        return meta_tool in self.require_approval if isinstance(self.require_approval, list) else self.require_approval

    @field_validator("allowed_mcp_urls")
    @classmethod
    def _plain_urls(cls, urls: list[str]) -> list[str]:
        if any(url_parts(url) is None or "?" in url for url in urls):
            raise fault("each must be a plain http:// or https:// URL, with no user, query, wildcard or variable")
        return urls


Model = Annotated[
    Annotated[str, Field(min_length=1), Tag("[name]")] | Annotated[ModelConfig, Tag("[mapping]")],
    Discriminator(lambda value: "[mapping]" if isinstance(value, dict | ModelConfig) else "[name]"),
]


class ProcessConfig(Section):
    """The configuration of one agent."""

    description: str = ""
    """A note for people. The model does not see it."""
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
    """Bound arguments and approval, by the name under which the model sees a tool."""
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
        for name in taken.keys() & self.tools.keys():
            raise fault(f"tools.{name}: that name is needed for {taken[name]}", "tools")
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
        binds = any(rule.bind for rule in self.tool_rules.values())
        return bool(self.users or binds or self.memory.scope == "user" or (self.budget and self.budget.per_user))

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
                yield Setting((*path, "triggers", name, "secret"), trigger.secret or "", credential=True)
                yield Setting((*path, "triggers", name, "notify"), trigger.notify or "")
