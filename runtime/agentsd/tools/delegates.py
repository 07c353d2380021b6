"""`ask_NAME`: the tools through which one agent asks another."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from agentsd.config.schema import ProcessConfig
from agentsd.config.schema.tools import delegate_tool
from agentsd.tools.tool import Tool, ToolError
from agentsd.util.text import well_formed

AskDelegate = Callable[[str, str], Awaitable[str]]
"""Runs a turn of the delegate of this name on a message, and returns its answer."""

_PARAMETERS = {
    "type": "object",
    "properties": {"message": {"type": "string", "description": "All that it needs to know. It sees nothing else."}},
    "required": ["message"],
}


def delegate_tools(config: ProcessConfig, seconds: float) -> dict[str, Tool]:
    """A tool for each of an agent's delegates, by the tool's name. A turn must bind one before it can run."""
    tools = {}
    for name, about in config.delegates.items():
        tool = Tool.described(delegate_tool(name), f"Ask the agent {name}. {about}", _PARAMETERS)
        tools[tool.name] = replace(tool, timeout=seconds, delegate=name)
    return tools


def bind_delegate(tool: Tool, ask: AskDelegate) -> Tool:
    """A delegate's tool as one turn runs it. Any other tool stays as it is."""

    async def run(arguments: dict[str, Any]) -> str:
        message = arguments.get("message")
        if not (isinstance(message, str) and message.strip()):
            raise ToolError("invalid arguments: message must be a text")
        return await ask(tool.delegate, well_formed(message))

    return replace(tool, run=run) if tool.delegate else tool
