"""Makes a tool of a `code` entry."""

import ast
import json
from typing import Any, Protocol

from agentsd.config.schema.code import entry_point, literal_defaults, parameters_of
from agentsd.config.schema.tools import ToolConfig
from agentsd.tools.arguments import checked_by_schema, converted_by_schema
from agentsd.tools.tool import Tool

_GRACE_SECONDS = 5  # The interpreter's own limit comes first, and says more than the loop's.


class Interpreter(Protocol):
    """Runs the Python of `code` tools. Both methods raise `ToolError`."""

    async def call(self, code: str, arguments: str, seconds: float) -> str:
        """Calls the code's `run`, and returns its result, or else what it printed. `arguments` is JSON."""

    async def check(self, code: str, seconds: float) -> None:
        """Loads the code without calling `run`, to find errors early."""


def code_tool(name: str, config: ToolConfig, interpreter: Interpreter, default_seconds: float) -> Tool:
    """Makes a tool that runs a `code` entry's `run` function in `interpreter`."""
    code, seconds = config.code or "", config.timeout or default_seconds
    parameters: dict[str, Any] = config.parameters or parameters_of(code)

    async def run(arguments: dict[str, Any]) -> str:
        return await interpreter.call(code, json.dumps(converted_by_schema(arguments, parameters)), seconds)

    async def convert(arguments: dict[str, Any]) -> dict[str, Any]:
        return defaults | checked_by_schema(arguments, parameters)

    defaults = literal_defaults(code)
    description = config.description or ast.get_docstring(entry_point(code)) or name
    return Tool(name, description, parameters, run, 2 * seconds + _GRACE_SECONDS, convert=convert)
