"""`ProcessConfig`: the Python API, the validator of base files and the source of the JSON Schema."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, JsonValue, NonNegativeInt, PositiveFloat, PositiveInt, Tag, model_validator
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from agentsd.config.section import Section, fault
from agentsd.config.tool_schema import ToolConfig, ToolName
from agentsd.config.variables import Setting, is_credential_name


class ExecutionMode(StrEnum):
    STRICT = "strict"
    OPEN = "open"


class ModelConfig(Section):
    name: str = Field(min_length=1)
    """`provider:NAME`, such as `openai:gpt-5-mini`, or `echo`, the offline stand-in."""
    base_url: str | None = None
    """The provider's address, for a gateway or a local server."""
    api_key: str | None = None
    """Write it as `${VAR}`. By default the provider's usual variable is read."""
    headers: dict[str, str] = Field(default_factory=dict)
    """Sent with every request to the provider."""
    temperature: float | None = Field(None, ge=0)
    max_tokens: PositiveInt | None = None
    timeout: PositiveFloat | None = None
    """Seconds for one model call, with its retries."""
    max_retries: int = Field(2, ge=0, le=10)
    """How often a 429, a 5xx or a lost connection is tried again."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Further arguments for the provider's LangChain class, such as `reasoning_effort`."""


class OpenModeConfig(Section):
    allow_identity_change: bool = False
    """The agent may rewrite its instructions."""
    allow_tool_creation: bool = False
    """The agent may write tools."""
    allow_mcp_connect: bool = False
    """The agent may connect to MCP servers."""
    allow_trigger_management: bool = False
    """The agent may add triggers, and remove its own."""
    allow_memory_management: bool = False
    """The agent may store, search and forget memories."""
    allow_process_spawn: bool = False
    """The agent may start child agents."""
    allow_from_chat: bool = False
    """Turns under the chat token may change configuration."""
    sandbox_custom_tools: bool = True
    """`code` tools run in the sandbox."""
    max_rebuilds: NonNegativeInt | None = None
    """The most self-changes and rollbacks before a person next edits the base file. No cap by default."""


def _model_form(value: Any) -> str:
    return "[mapping]" if isinstance(value, dict | ModelConfig) else "[name]"


Model = Annotated[
    Annotated[str, Field(min_length=1), Tag("[name]")] | Annotated[ModelConfig, Tag("[mapping]")],
    Discriminator(_model_form),
]


class ProcessConfig(Section):
    """One agent."""

    description: str = ""
    """For people. The model does not see it."""
    model: Model = "echo"
    """`provider:NAME`, `echo`, or a mapping with `name` and connection settings."""
    instructions: str = ""
    """The system prompt."""
    instructions_file: str | None = None
    """A file inside the directory that holds the instructions."""
    conversation_max_messages: int = Field(100, gt=0, le=1_000_000_000)
    """How many messages the model sees. The store keeps them all."""
    execution_mode: ExecutionMode = ExecutionMode.STRICT
    """A strict agent has no meta-tools. An open one has those that `open_mode` allows."""
    open_mode: OpenModeConfig = Field(default_factory=OpenModeConfig)
    tools: dict[ToolName, ToolConfig] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _one_source_of_instructions(self) -> Self:
        if self.instructions and self.instructions_file is not None:
            raise fault("give either instructions or instructions_file, not both", "instructions_file")
        return self

    @model_validator(mode="after")
    def _model_is_one_word(self) -> Self:
        # Lines such as `api_key:VALUE` run together into a name, and errors about a model quote its name.
        if len(self.model_settings.name.split()) != 1:
            raise fault("model: a name is one word; in a mapping, each key's colon needs a space after it", "model")
        return self

    @property
    def is_open(self) -> bool:
        return self.execution_mode is ExecutionMode.OPEN

    @property
    def model_settings(self) -> ModelConfig:
        return ModelConfig(name=self.model) if isinstance(self.model, str) else self.model

    def allows(self, permission: str) -> bool:
        return self.is_open and bool(getattr(self.open_mode, permission))

    def permissions(self) -> list[str]:
        """What the agent may do to itself."""
        granted = [key for key in OpenModeConfig.model_fields if key.startswith("allow_") and self.allows(key)]
        return granted + ["sandbox_custom_tools: false"] * (not self.open_mode.sandbox_custom_tools)

    def connection_settings(self) -> Iterator[Setting]:
        """Every value in which `${VAR}` is expanded."""
        model = self.model_settings
        yield Setting(("model", "name"), model.name)
        yield Setting(("model", "base_url"), model.base_url or "")
        yield Setting(("model", "api_key"), model.api_key or "", credential=True)
        yield from _settings(("model", "headers"), model.headers)
        yield from _settings(("model", "options"), model.options)


def _settings(path: tuple[str | int, ...], value: object) -> Iterator[Setting]:
    if isinstance(value, str):
        yield Setting(path, value, is_credential_name(str(path[-1])))
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _settings((*path, key), item)


class _AsTyped(GenerateJsonSchema):
    """Editors should not mark what the validator takes: `1.10` as text, `"5"` as a number, `yes`, an empty section."""

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return super().int_schema(schema) | {"type": ["integer", "string"], "pattern": r"^[0-9_]+(\.0*)?$"}

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": r"^[0-9_.eE+-]+$"}

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        words = ("true", "false", "yes", "no", "on", "off", "y", "n", "t", "f", "1", "0")
        pattern = (
            f"^({'|'.join(sorted({case(word) for word in words for case in (str.lower, str.title, str.upper)}))})$"
        )
        return {"anyOf": [{"type": "boolean"}, {"type": "string", "pattern": pattern}, {"enum": [0, 1]}]}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        strict = super().default_schema(schema)
        return {"anyOf": [strict, {"type": "null"}]} if "default_factory" in schema else strict


def json_schema() -> dict[str, Any]:
    return {"$schema": _AsTyped.schema_dialect, **ProcessConfig.model_json_schema(schema_generator=_AsTyped)}
