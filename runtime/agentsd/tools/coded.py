"""A `code` entry as a tool."""

import ast
import json
from typing import Any, Protocol

from agentsd.config.code import entry_point, parameters_of
from agentsd.config.tool_schema import ToolConfig
from agentsd.tools.tool import Tool

_GRACE_SECONDS = 5  # The interpreter's own limit comes first, and says more than the loop's.


class Interpreter(Protocol):
    """Both methods raise `ToolError`."""

    async def call(self, code: str, arguments: str, seconds: float) -> str: ...

    async def check(self, code: str, seconds: float) -> None: ...


def code_tool(name: str, config: ToolConfig, interpreter: Interpreter, default_seconds: float) -> Tool:
    code, seconds = config.code or "", config.timeout or default_seconds

    async def run(arguments: dict[str, Any]) -> str:
        return await interpreter.call(code, json.dumps(arguments), seconds)

    description = config.description or ast.get_docstring(entry_point(code)) or name
    return Tool(name, description, config.parameters or parameters_of(code), run, 2 * seconds + _GRACE_SECONDS)
