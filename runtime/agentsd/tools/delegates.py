"""`ask_NAME`: the tools through which one agent asks another."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from agentsd.config.schema import ProcessConfig
from agentsd.config.schema.tools import delegate_tool
from agentsd.tools.tool import Tool, ToolError
from agentsd.util.text import well_formed

AskDelegate = Callable[[str, str], Awaitable[str]]
"""Gives a delegate's answer to a message."""

ASK_DELEGATE: ContextVar[AskDelegate] = ContextVar("ask_delegate")
"""How the turn that is running asks its delegates."""

_PARAMETERS = {
    "type": "object",
    "properties": {"message": {"type": "string", "description": "All that it needs to know. It sees nothing else."}},
    "required": ["message"],
}


def delegate_tools(config: ProcessConfig, seconds: float) -> dict[str, Tool]:
    """A tool for each of an agent's delegates, by the tool's name."""
    tools = (
        Tool(delegate_tool(name), f"Ask the agent {name}. {about}", _PARAMETERS, partial(_ask, name), seconds)
        for name, about in config.delegates.items()
    )
    return {tool.name: tool for tool in tools}


async def _ask(name: str, arguments: dict[str, Any]) -> str:
    message = arguments.get("message")
    if not (isinstance(message, str) and message.strip()):
        raise ToolError("invalid arguments: message must be a text")
    return await ASK_DELEGATE.get()(name, well_formed(message))
