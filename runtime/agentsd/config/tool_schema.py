"""The `tools` section."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, PositiveFloat, field_validator

from agentsd.config.section import Section, fault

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


def _tool_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise fault("a tool's name is 1 to 64 letters, digits, '_' or '-'")
    if name in META_TOOL_NAMES:
        raise fault("that is the name of a meta-tool")
    return name


ToolName = Annotated[str, AfterValidator(_tool_name)]


class ToolConfig(Section):
    import_: str = Field(alias="import")
    """`package.module:name` of a function or a LangChain tool."""
    description: str | None = None
    """What the model is told about the tool. By default, the function's docstring."""
    timeout: PositiveFloat | None = None
    """Seconds for one call."""

    @field_validator("import_")
    @classmethod
    def _names_an_object(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", value):
            raise fault("must look like 'package.module:name'")
        return value
