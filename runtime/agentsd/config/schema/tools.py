"""The `tools` and `secrets` sections."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, JsonValue, PositiveFloat, field_validator, model_validator

from agentsd.config.schema.code import check_parameters, entry_point
from agentsd.config.schema.section import Section, fault

META_TOOL_NAMES = frozenset(
    {
        "add_trigger",
        "check_budget",
        "check_mission",
        "connect_mcp_server",
        "create_tool",
        "forget_memory",
        "get_secret",
        "list_capabilities",
        "list_processes",
        "modify_instructions",
        "remove_trigger",
        "search_memory",
        "spawn_process",
        "store_memory",
    }
)

OPTIONAL_TOOL_NAMES = ("save_skill", "review_feedback", "search_conversation", "search_knowledge", "hand_off")
"""Built-in tools whose names are not reserved, since released files may use them. Each wins where it is turned on."""
BUILT_IN_TOOL_NAMES = (*META_TOOL_NAMES, *OPTIONAL_TOOL_NAMES, "load_skill")


def _tool_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise fault("a tool's name is 1 to 64 letters, digits, '_' or '-'")
    if name in META_TOOL_NAMES:
        raise fault("that is the name of a meta-tool")
    return name


ToolName = Annotated[str, AfterValidator(_tool_name)]


def _python_object(value: str) -> str:
    if not re.fullmatch(r"([^:]*[/\\])?[^:./\\]+\.py:\w+(\.\w+)*", value):
        raise fault("must look like 'folder/file.py:name'")
    return value


PythonObject = Annotated[str, AfterValidator(_python_object)]


def delegate_tool(name: str) -> str:
    """The name of the tool that asks a delegate."""
    return f"ask_{name.replace('.', '_')}"


def _delegate_name(name: str) -> str:
    if not (re.fullmatch(r"[\w-]+(\.[\w-]+)?", name, re.ASCII) and len(delegate_tool(name)) <= 64):
        raise fault("a delegate is the name of an agent or a child, of at most 60 characters")
    return name


DelegateName = Annotated[str, AfterValidator(_delegate_name)]


class ToolConfig(Section):
    """A tool: either an imported Python object, or inline code."""

    import_: str | None = Field(None, alias="import")
    """`package.module:name` of an installed function or LangChain tool. Only a base file may have this."""
    file: PythonObject | None = None
    """`folder/file.py:name` of a function or a LangChain tool, inside the directory and versioned with the agent. Only
    a base file may have this."""
    description: str | None = None
    """What the model is told about the tool. By default, the function's docstring."""
    parameters: dict[str, JsonValue] | None = None
    """For `code`: the JSON Schema of the arguments, of `type: object`. By default it comes from the signature."""
    code: str | None = None
    """In place of `import` or `file`: Python that defines `run`, for the sandbox."""
    timeout: PositiveFloat | None = None
    """Seconds for one call. By default `AGENTSD_TOOL_TIMEOUT`, or for `code` `AGENTSD_CODE_TIMEOUT`. Only a base file
    may have this."""

    @field_validator("import_")
    @classmethod
    def _names_an_object(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", value):
            raise fault("must look like 'package.module:name'")
        return value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.import_, self.file, self.code].count(None) != 2:
            raise fault("a tool needs either import or code, or else file")
        if self.code is None and self.parameters is not None:
            raise fault("an imported tool's parameters come from its signature", "parameters")
        if self.code is not None:
            entry_point(self.code)
            if self.parameters is not None:
                check_parameters(self.code, self.parameters)
        return self


class SecretConfig(Section):
    """A secret that the model passes to tools by a placeholder (its handle), without seeing the value."""

    value: str = Field(min_length=1)
    """The secret itself. Write it as `${VAR}`."""
    tools: list[str] = Field(default_factory=list)
    """The tools that get the value, by the names that the model sees: those of the base file or of its MCP servers."""
