"""`create_tool` and `connect_mcp_server`."""

from typing import Any, Literal

from pydantic import Field

from agentsd.config.code import JSON_TYPES
from agentsd.errors import Reason, Refusal
from agentsd.meta_tools.caller import Arguments, Caller, MetaTool

_SANDBOX = (
    "The code runs in a sandbox, for a few seconds at most, with no files, network or environment. It can import "
    "json, re, math, datetime, time, random, collections, itertools, functools, dataclasses, base64, hashlib, "
    "statistics, decimal and csv. It lacks urllib, uuid, string, textwrap, enum, io, `yield`, `del` and `@property`."
)


class _NewTool(Arguments):
    tool_name: str = Field(description="Letters, digits, '_' or '-'. The name of a tool that you made replaces it.")
    tool_description: str = Field(max_length=1024)
    parameters: dict[str, Any] | None = Field(None, description="The JSON Schema of the arguments, of type object.")
    python_code: str = Field(description="Defines `run`, which takes the parameters by name and returns the result.")


async def _create_tool(caller: Caller, given: _NewTool) -> str:
    name, serving = given.tool_name, caller.slot.serving()
    if name in serving.kit.tools and name not in serving.spec.overlay.tools:
        raise Refusal(Reason.NOT_ALLOWED, f"there is a tool '{name}' already, and it is not yours to replace")
    tool = {"description": given.tool_description, "parameters": _schema(given.parameters), "code": given.python_code}
    return await caller.put(CREATE_TOOL, f"create tool {name}", f"tools.{name}", tool)


def _schema(given: dict[str, Any] | None) -> dict[str, Any] | None:
    """Models also write just the properties, or just each one's type."""
    if not given:
        return None
    if given.get("type") == "object" or isinstance(given.get("properties"), dict):
        return {"type": "object", **given}
    typed = {name: {"type": JSON_TYPES.get(it, it)} if isinstance(it, str) else it for name, it in given.items()}
    return {"type": "object", "properties": typed}


class _NewServer(Arguments):
    server_name: str = Field(description="Letters, digits, '_' or '-'.")
    url: str = Field(max_length=2000)
    transport: Literal["http", "sse", "streamable-http", "streamable_http"] | None = None


async def _connect(caller: Caller, given: _NewServer) -> str:
    name, server = given.server_name, {"url": given.url, "transport": given.transport}
    return await caller.put(CONNECT_MCP_SERVER, f"connect MCP server {name}", f"mcp_servers.{name}", server)


CREATE_TOOL = MetaTool(
    "create_tool",
    f"Write a tool in Python, which you can call from your next step on. {_SANDBOX}",
    _NewTool,
    _create_tool,
    "allow_tool_creation",
    changes_config=True,
)
CONNECT_MCP_SERVER = MetaTool(
    "connect_mcp_server",
    "Connect to an MCP server over HTTP, and gain its tools. list_capabilities shows which URLs are allowed.",
    _NewServer,
    _connect,
    "allow_mcp_connect",
    changes_config=True,
)
