"""Writes the reference pages for keys, commands, routes and settings from the code. `make docs` runs it."""

import inspect
import json
from collections.abc import Iterable, Iterator
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from unittest.mock import MagicMock

import typer.main
from pydantic import JsonValue, SecretStr
from pydantic.fields import FieldInfo

from agentsd.cli.main import make_app
from agentsd.config.schema import ProcessConfig
from agentsd.config.schema.section import Section, attribute_docstrings
from agentsd.server.app import create_app
from agentsd.server.openapi import describe_api
from agentsd.settings import MIB, Settings

FOLDER = Path(__file__).parent / "reference"
NOTICE = "<!-- `make docs` writes this page. Edit the code's docstrings, or docs/generate.py. -->"

KEYS = """# Keys

These are all the keys of an agent's YAML file. `NAME` stands for a name of your choice.
[Configuration](../configuration.md) explains how the files are read."""

COMMANDS = """# Commands

A command talks to the directory's daemon if one runs, waits for one that is starting or stopping, and otherwise works
on the files. It exits with 1 on an error, and with 2 on wrong usage. `agentsd --version` prints the version.

`--dir` names the agents directory, which is by default `AGENTSD_DIR` or `agents.d`. `--json` prints JSON.

`--url` or `AGENTSD_URL` names a daemon to use in the directory's place, with `AGENTSD_TOKEN`. While `AGENTSD_URL` is
set, `check` and `plan` say that they read the files here, and `backup`, `restore`, `migrate` and `checks add`
refuse."""

ROUTES = """# Routes

These are the daemon's routes, each with the [roles](../http.md#named-tokens) whose tokens may use it. `AGENTSD_TOKEN`
has the role `admin`, and `AGENTSD_METRICS_TOKEN` the role `metrics`. A route that is open to anyone needs no token,
though a webhook checks its sender itself. [The HTTP API](../http.md) has examples and the errors, and
`GET /api/openapi.json` explains each parameter and header, and has each response's schema."""

SETTINGS = """# Settings

Settings belong to the daemon, and not to one agent. A flag comes first, then the environment, then `./.env`, and then
the agents directory's `.env`. They are read at the start."""

SETTING_GROUPS = {  # by the first setting of each
    "dir": "## The daemon",
    "follow": "## Following a remote\n\n[GitOps](../gitops.md) explains these.",
    "database_url": "## A cluster\n\n[A cluster](../cluster.md) explains these.",
    "metrics_token": "## Operation",
    "max_file_bytes": "## Limits\n\nPast a limit, the answer is a quick refusal that names it.",
}
TYPE_NAMES = {str: "text", SecretStr: "text", Path: "path", bool: "boolean", int: "integer", float: "number"}


def pages() -> dict[Path, str]:
    """The text of each page, by its path."""
    parts = {"keys": keys(), "commands": commands(), "routes": routes(), "settings": settings()}
    return {FOLDER / f"{name}.md": "\n\n".join([NOTICE, *blocks]) + "\n" for name, blocks in parts.items()}


def keys() -> Iterator[str]:
    yield KEYS
    places = {ProcessConfig: "The top level"}
    _find_sections(ProcessConfig, "", places)
    for section, place in places.items():
        yield f"## {place}"
        rows = (
            (f"`{field.alias or name}`", _type(field.annotation, places), _default(field), _meaning(section, name))
            for name, field in section.model_fields.items()
        )
        yield _table(("key", "type", "default", "meaning"), rows)
        if section.ALIASES:
            yield "Other spellings: " + ", ".join(f"`{a}` for `{key}`" for a, key in section.ALIASES.items()) + "."


def _find_sections(section: type[Section], prefix: str, places: dict[Any, str]) -> None:
    """Notes the first path of keys at which each section occurs."""

    def visit(kind: Any, path: str) -> None:
        if get_origin(kind) is dict:
            visit(get_args(kind)[1], f"{path}.NAME")
        elif get_args(kind):
            for each in get_args(kind):
                visit(each, path)
        elif inspect.isclass(kind) and issubclass(kind, Section) and kind not in places:
            places[kind] = f"`{path}`"
            _find_sections(kind, f"{path}.", places)

    section.model_rebuild()
    for name, field in section.model_fields.items():
        visit(field.annotation, prefix + name)


def _type(kind: Any, places: dict[Any, str]) -> str:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is JsonValue:
        return "any JSON"
    if origin is Annotated:
        return _type(arguments[0], places)
    if origin in (Union, UnionType):
        return " or ".join(_type(each, places) for each in arguments if each is not NoneType)
    if origin is Literal:
        return ", ".join(f"`{each}`" for each in arguments)
    if origin in (list, dict):
        return f"{'list' if origin is list else 'mapping'} of {_type(arguments[-1], places)}"
    if origin is tuple:
        return f"list of {_type(arguments[0], places)}"
    if kind in places:
        return f"[{places[kind]}](#{places[kind].strip('`').replace('.', '').lower()})"
    return ", ".join(f"`{each.value}`" for each in kind) if issubclass(kind, Enum) else TYPE_NAMES[kind]


def _default(field: FieldInfo) -> str:
    return "required" if field.is_required() else _value(field.get_default(call_default_factory=True))


def _value(value: Any) -> str:
    if value in (None, "", [], (), {}) or isinstance(value, Section):
        return ""
    if isinstance(value, str | Path):
        return f"`{value}`"
    if type(value) is int:
        return f"{value} ({value // MIB} MiB)" if value and value % MIB == 0 else str(value)
    return f"`{json.dumps(value)}`" if isinstance(value, bool | list) else str(value)


def _meaning(model: type, name: str) -> str:
    if not (docstring := attribute_docstrings(model).get(name)):
        raise ValueError(f"{model.__name__}.{name} needs a docstring")
    return docstring


def commands() -> Iterator[str]:
    yield COMMANDS
    panels: dict[str, list[str]] = {}
    for name, command in typer.main.get_command(make_app()).commands.items():
        panels.setdefault(command.rich_help_panel, []).extend(_command(name, command))
    for panel, blocks in panels.items():
        yield from (f"## {panel}", *blocks)


def _command(name: str, command: Any) -> Iterator[str]:
    inner = getattr(command, "commands", {})
    if not inner or command.invoke_without_command:
        usage = " ".join(_usage(each) if each.required else f"[{_usage(each)}]" for each in command.params)
        yield f"### {name}\n\n`{f'agentsd {name} {usage}'.strip()}`\n\n{command.help}"
        explained = (
            each for each in command.params if each.help and each.name not in ("directory", "url", "as_json", "agent")
        )
        if items := [f"- `{_usage(each)}`: {each.help}{_option_default(each)}" for each in explained]:
            yield "\n".join(items)
    for word, each in inner.items():
        yield from _command(f"{name} {word}", each)


def _usage(parameter: Any) -> str:
    kind = parameter.type_descriptor.annotation
    choices = [each.value for each in kind] if inspect.isclass(kind) and issubclass(kind, Enum) else get_args(kind)
    is_choice = choices and all(isinstance(each, str) for each in choices)
    value = parameter.metavar or ("|".join(choices) if is_choice else parameter.opts[0].lstrip("-").upper())
    if parameter.param_type_name == "argument":
        return value if parameter.required else value.strip("[]")
    return "/".join(parameter.opts + parameter.secondary_opts) + ("" if parameter.is_flag else f" {value}")


def _option_default(parameter: Any) -> str:
    shown = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    return f" Default: {shown}." if shown else ""


def routes() -> Iterator[str]:
    yield ROUTES
    description = describe_api(create_app(MagicMock(), MagicMock(), MagicMock()))  # No route is called.
    groups: dict[str, list[tuple[str, ...]]] = {"Chat": [], "One agent": [], "The deployment": [], "Others": []}
    starts = {"/v1": "Chat", "/api/agents/": "One agent", "/api": "The deployment", "/": "Others"}
    for path, operations in description["paths"].items():
        group = next(title for start, title in starts.items() if path.startswith(start))
        for method, each in operations.items():
            roles = ", ".join(each.get("x-roles", ["anyone"]))
            does = f"{each['summary']} {each['description']}"
            groups[group].append((f"`{method.upper()} {path}`", roles, does, _inputs(each)))
    for title, rows in groups.items():
        yield f"## {title}"
        yield _table(("route", "roles", "what it does", "takes"), rows)


def _inputs(operation: dict[str, Any]) -> str:
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
    found = {
        "query": [each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"],
        "body": body.get("properties", ()),
    }
    return "; ".join(f"{where}: " + ", ".join(f"`{n}`" for n in names) for where, names in found.items() if names)


def settings() -> Iterator[str]:
    yield SETTINGS
    groups: list[tuple[str, list[tuple[str, ...]]]] = []
    for name, field in Settings.model_fields.items():
        if name in SETTING_GROUPS:
            groups.append((SETTING_GROUPS[name], []))
        groups[-1][1].append(
            (f"`AGENTSD_{name.upper()}`", _type(field.annotation, {}), _default(field), _meaning(Settings, name))
        )
    for opening, rows in groups:
        yield opening
        yield _table(("variable", "type", "default", "meaning"), rows)


def _table(head: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(head), "|---" * len(head) + "|", *map(line, rows)])


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
