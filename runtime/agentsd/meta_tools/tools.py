"""`create_tool` and `connect_mcp_server`."""

import re
import textwrap
from typing import Any, Literal

from pydantic import Field, field_validator

from agentsd.config.schema.code import JSON_TYPES
from agentsd.errors import Reason, Refusal
from agentsd.meta_tools.caller import Arguments, Caller, MetaTool

_SANDBOX = (
    "The code runs in a sandbox, for a few seconds at most, with no files, network or environment. It can import "
    "json, re, math, datetime, time, random, collections, itertools, functools, dataclasses, base64, hashlib, "
    "statistics, decimal and csv. It lacks urllib, uuid, string, textwrap, enum, io, `yield`, `del` and `@property`."
)
_SHORT_NAMES = {"name": "tool_name", "description": "tool_description", "code": "python_code"}
_TYPES = JSON_TYPES | {name: name for name in JSON_TYPES.values()}
_FENCED = re.compile(r"```\w*[ \t]*\r?\n(.*)```", re.DOTALL)


class _NewTool(Arguments):
    tool_name: str = Field(description="Letters, digits, '_' or '-'. The name of a tool that you made replaces it.")
    tool_description: str = Field(max_length=1024)
    parameters: dict[str, Any] | list[str | dict[str, Any]] | None = Field(
        None, description="The JSON Schema of the arguments, of type object."
    )
    python_code: str = Field(description="Defines `run`, which takes the parameters by name and returns the result.")

    @classmethod
    def respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        free = {short: full for short, full in _SHORT_NAMES.items() if full not in data}
        return {free.get(key, key): value for key, value in data.items()}

    @field_validator("python_code")
    @classmethod
    def _bare(cls, code: str) -> str:
        """The code without a Markdown fence, and without an indent that all its lines share."""
        code = fenced[1] if (fenced := _FENCED.fullmatch(code.strip())) else code
        return textwrap.dedent(code).lstrip("\n") if code[:1].isspace() else code


async def _create_tool(caller: Caller, given: _NewTool) -> str:
    name, serving = given.tool_name, caller.handle.serving()
    # A server that is down lists no tools, but keeps the names that the base file gives it.
    reserved = (
        each for server in serving.spec.base.mcp_servers.values() if not server.prefix for each in server.tools or ()
    )
    if name in {*serving.resources.tools, *reserved} and name not in serving.spec.overlay.tools:
        raise Refusal(Reason.NOT_ALLOWED, f"there is a tool '{name}' already, and it is not yours to replace")
    tool = {"description": given.tool_description, "parameters": _schema(given.parameters), "code": given.python_code}
    return await caller.put(CREATE_TOOL, f"create tool {name}", f"tools.{name}", tool)


def _schema(given: dict[str, Any] | list[str | dict[str, Any]] | None) -> dict[str, Any] | None:
    """Models also write just the properties, or a list of them, with `required` inside each."""
    if not given:
        return None
    if isinstance(given, list):
        listed = [{"name": each} if isinstance(each, str) else dict(each) for each in given]
        given = {"properties": {str(each.pop("name", "")): each for each in listed}}
    elif given.get("type") != "object" and not isinstance(given.get("properties"), dict):
        given = {"properties": given}
    schema = {"type": "object", **given}
    if isinstance(schema.get("properties"), dict):
        properties = {name: _property(each) for name, each in schema["properties"].items()}
        marked = [name for name, each in properties.items() if _take_required(each)]
        schema["properties"] = properties
        if marked:
            schema.setdefault("required", marked)
    return schema


def _property(given: Any) -> Any:
    """One parameter's schema. A model may give only a type, even by its Python name, or only a description."""
    if isinstance(given, str):
        return {"type": _TYPES[given]} if given in _TYPES else {"description": given}
    if isinstance(given, dict) and str(given.get("type")) in _TYPES:
        return given | {"type": _TYPES[given["type"]]}
    return given


def _take_required(schema: Any) -> bool:
    return isinstance(schema, dict) and isinstance(schema.get("required"), bool) and schema.pop("required")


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
