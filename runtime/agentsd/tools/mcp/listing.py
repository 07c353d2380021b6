"""Reads the tools that an MCP server lists. One that is faulty is mended or left out, and the others are unharmed."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentsd.config.overlay import digest
from agentsd.tools.schemas import Schema, portable, without_invalid_keywords

_MAX_NESTING = 64
_LONGEST_ARGUMENT = 64
_NOT_IN_AN_ARGUMENT = re.compile(r"[^A-Za-z0-9_.-]")  # Anthropic's rule


@dataclass(frozen=True)
class Listed:
    """A tool of a server, under the server's name for it."""

    name: str
    description: str
    parameters: Schema
    renamed: Mapping[str, str]  # the server's name for each argument that the model knows by another

    def arguments_for_server(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The model's arguments, under the names that the server gave them."""
        return {self.renamed.get(name, name): value for name, value in arguments.items()}


@dataclass(frozen=True)
class Listing:
    """What a server offers: its tools and instructions, and why any tools are missing."""

    tools: tuple[Listed, ...] = ()
    instructions: str = ""
    left_out: Mapping[str, str] = field(default_factory=dict)  # why, by the tool's name
    cut_short: str | None = None  # why the rest of the tools were not read
    for_apps: frozenset[str] = frozenset()  # those of `left_out` that the server does not mean for a model


def read_listing(entries: Sequence[Any], refused: Iterable[str], instructions: str, cut_short: str | None) -> Listing:
    """Makes a listing of the entries of `tools/list`, less those that the SDK `refused`. Blocks."""
    tools = {}
    left_out = dict.fromkeys(refused, "its x-mcp-header annotations are invalid")
    for_apps = frozenset(name_of(entry) for entry in entries if not _is_for_model(entry))
    left_out |= dict.fromkeys(for_apps, "its _meta.ui.visibility keeps it from the model")
    for entry in entries:
        name = name_of(entry)
        if fault := left_out.get(name) or _fault(entry):
            left_out[name] = fault
            continue
        try:
            tools[name] = _listed(name, entry)
        except (TypeError, ValueError, AttributeError, RecursionError):
            left_out[name] = "a $ref in its inputSchema leads to something that is not a JSON Schema"
    return Listing(tuple(tools.values()), instructions, left_out, cut_short, for_apps)


def name_of(entry: Any) -> str:
    """The tool's name in an entry of `tools/list`, or an empty string if it has none."""
    name = entry.get("name") if isinstance(entry, dict) else None
    return name if isinstance(name, str) else ""


def outline(entry: Any) -> dict[str, Any]:
    """A listed tool cut down to what the SDK accepts, since one faulty entry would make it refuse the whole list."""
    schema = {} if _fault(entry) else entry.get("inputSchema") or {}
    given = schema.get("properties")
    properties = {name: each for name, each in given.items() if isinstance(each, dict)} if type(given) is dict else {}
    return {"name": name_of(entry), "inputSchema": {"type": "object", "properties": properties}}


def _is_for_model(entry: Any) -> bool:
    """False for a tool that only the buttons of an MCP App may call."""
    match entry:
        case {"_meta": {"ui": {"visibility": list(audience)}}}:
            return "model" in audience
        case {"_meta": {"ui": {"visibility": str(audience)}}}:
            return audience == "model"
    return True


def _fault(entry: Any) -> str | None:
    if not name_of(entry):
        return "it has no name"
    schema = entry.get("inputSchema") or {}
    if not isinstance(schema, dict):
        return "its inputSchema is not a JSON Schema"
    kind = schema.get("type") or "object"
    if "object" not in (kind if isinstance(kind, list) else [kind]):
        return "its inputSchema does not describe an object"
    if _nesting(schema) > _MAX_NESTING:
        return f"its inputSchema is nested more than {_MAX_NESTING} deep"
    return None


def _nesting(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_nesting, value.values() if isinstance(value, dict) else value), default=0)


def _listed(name: str, entry: Mapping[str, Any]) -> Listed:
    given = entry.get("inputSchema") or {}
    schema = portable(without_invalid_keywords(given))
    if "$ref" in json.dumps(given):  # A reference can bring in parts from outside what was checked.
        schema = portable(without_invalid_keywords(schema))
    names = _argument_names(schema["properties"])
    schema["properties"] = {names[argument]: each for argument, each in schema["properties"].items()}
    if "required" in schema:
        schema["required"] = [names.get(argument, argument) for argument in schema["required"]]
    description = entry.get("description") or entry.get("title") or name
    return Listed(name, str(description), schema, {new: old for old, new in names.items() if new != old})


def _argument_names(arguments: Iterable[str]) -> dict[str, str]:
    """For each argument, a name that every provider takes: `filter[id]` becomes `filter_id_`."""
    names = {argument: _NOT_IN_AN_ARGUMENT.sub("_", argument)[:_LONGEST_ARGUMENT] or "_" for argument in arguments}
    taken = {argument for argument, name in names.items() if name == argument}
    for argument, name in names.items():
        if name != argument and name in taken:
            names[argument] = f"{name[: _LONGEST_ARGUMENT - 9]}_{digest(argument)[:8]}"
        taken.add(names[argument])
    return names
