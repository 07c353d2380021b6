"""The commands that only report."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import typer

from agentsd.app.offline import Offline
from agentsd.cli.client import Client, agent_path, with_query
from agentsd.cli.options import Agent, AnyAgent, Dir, Env, Json, Url
from agentsd.cli.output import local_time, located, print_diff, print_json, rollout_line, say, short, table, warn
from agentsd.cli.target import Target, note_url_unused
from agentsd.config import layout
from agentsd.config.json_schema.editor_schema import json_schema
from agentsd.config.yaml_text.emit import to_yaml
from agentsd.errors import AgentsdError
from agentsd.history import reports
from agentsd.history.sides.reports import describe_sides, side_fields
from agentsd.history.sides.state import SideName, Sides
from agentsd.util.text import few, one_line

_ReadSide = Callable[[SideName], tuple[dict[str, Any], Sequence[Mapping[str, Any]]]]
"""Gives one side's configuration and fields."""


def show(
    agent: Agent,
    defaults: Annotated[bool, typer.Option(help="Also print the values that are the default.")] = True,
    side: Annotated[
        SideName | None, typer.Option(help="Print only this side of a rollout, or the files with what is held.")
    ] = None,
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
    env: Env = None,
) -> None:
    """Print the configuration that customers get, with where each value comes from. `--json` prints the stable side."""
    target = Target(directory, url, env)
    client = target.client() if target.remote or target.offline.is_in_running_env else None
    sides, read = _sides_from(client, agent, defaults) if client else _sides_here(target.offline.sides(agent), defaults)
    if client and (error := client.get(agent_path(agent))["error"]):
        warn(f"This is the last good revision. The files were rejected: {located(error)}")
    if as_json:
        return print_json(read(side or "stable")[0])
    if client and sides["held"]:
        warn(str(rollout_line(client.get(agent_path(agent)))))
    names: list[SideName] = [side] if side else ["stable", "candidate"] if sides["candidate"] else ["stable"]
    for name in names:
        if sides["candidate"] or sides["held"]:
            say("---\n" * (name != names[0]) + f"# {_heading(name, sides)}", bold=True)
        _print_config(agent, *read(name))
    return None


def _sides_from(client: Client, agent: str, defaults: bool) -> tuple[Mapping[str, Any], _ReadSide]:
    def read(side: SideName) -> tuple[dict[str, Any], Sequence[Mapping[str, Any]]]:
        config = client.get(f"{agent_path(agent, 'config')}?defaults={defaults}&side={side}")
        return config, client.get(f"{agent_path(agent, 'fields')}?side={side}")

    return client.get(agent_path(agent, "sides")), read


def _sides_here(sides: Sides, defaults: bool) -> tuple[Mapping[str, Any], _ReadSide]:
    def read(side: SideName) -> tuple[dict[str, Any], Sequence[Mapping[str, Any]]]:
        return reports.effective_config(sides.named(side), defaults=defaults), side_fields(sides, side)

    return describe_sides(sides), read


def _heading(side: SideName, sides: Mapping[str, Any]) -> str:
    held = one_line(few(sides["held"]))
    if side == "files":
        return "The files as they are" + f", with what is held and reaches nobody: {held}" * bool(held)
    who = "a share of the customers" if side == "candidate" else "the rest" if sides["candidate"] else "everyone"
    at = f", at {short(sides[side]['commit'])}" if sides[side] and sides[side]["commit"] else ""
    return f"The {side} side{at}, for {who}" + f"; held since an abort: {held}" * bool(held)


def _print_config(agent: str, config: dict[str, Any], fields: Sequence[Mapping[str, Any]]) -> None:
    for key, value in config.items():
        for each in (each for each in fields if each["field"].partition(".")[0] == key):
            if each["commit"] or each["file"] not in layout.base_paths(agent):
                as_of = f" at {short(each['commit'])}" if each["commit"] else ""
                say(f"# {each['field']}: from {one_line(each['file'])}{as_of}", "bright_black")
        say(to_yaml({key: value}), end="")


def diff(agent: Agent, directory: Dir = None, url: Url = None, as_json: Json = False) -> None:
    """Show what an agent has changed about itself."""
    target = Target(directory, url)
    client = target.client()
    found = client.get(agent_path(agent, "diff")) if client else reports.overlay_diff(target.offline.spec(agent))
    if as_json:
        print_json(found)
    else:
        print_diff(found["diff"] or f"{agent} runs its base file as it is.")


def log(
    agent: AnyAgent = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=100_000, help="How many commits.")] = 50,
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List the changes, newest first, with who made each. A star marks an agent's newest good revision."""
    target = Target(directory, url)
    if target.remote:
        entries = target.remote.get(with_query(agent_path(agent, "log") if agent else "/api/log", limit=limit))
    else:
        entries = _log_here(target.offline, agent, limit)
    if as_json:
        print_json(entries)
    elif entries:
        several = sum(each["serving"] for each in entries) > 1
        is_split = any(each["side"] == "stable" and not each["serving"] for each in entries)
        table(("COMMIT", "TIME", "AUTHOR", "CHANGE"), (_log_row(each, several, is_split) for each in entries))
    else:
        say("Nothing has been committed yet.")


def _log_here(offline: Offline, agent: str | None, limit: int) -> Sequence[Mapping[str, Any]]:
    entries = offline.log(agent, limit)
    if any((each["conversation"] or "").startswith("user-conversation:") for each in entries):
        with contextlib.suppress(AgentsdError):  # Without the store, the opaque ids are shown.
            return offline.from_store(lambda store: store.conversations.resolve_aliases(entries)) or entries
    return entries


def _log_row(entry: Mapping[str, Any], names_agents: bool, is_split: bool) -> list[str]:
    remarks = [
        *[f"in conversation {entry['conversation']}"] * (entry["conversation"] not in (None, "none")),
        *[f"asked for by {entry['requested_by']}"] * bool(entry["requested_by"]),
        *["not on the branch"] * entry["snapshot"],
        *[f"{entry['side']} side"] * (is_split and bool(entry["side"])),
        *[f"serves {', '.join(entry['serves'])}"] * (names_agents and entry["serving"]),
    ]
    change = entry["subject"] + (f" ({'; '.join(remarks)})" if remarks else "")
    return [short(entry["commit"]) + "*" * entry["serving"], local_time(entry["time"]), entry["author"], change]


def check(directory: Dir = None, as_json: Json = False, env: Env = None) -> None:
    """Validate the files, for CI. Exits with 1 on an error; an unset variable is a warning."""
    offline = Offline.at(directory, env)
    note_url_unused("check", offline.settings)
    findings, names = [finding.as_dict() for finding in offline.check()], offline.names()
    errors, warnings = ([each for each in findings if each["level"] == level] for level in ("error", "warning"))
    packages = offline.package_changes()
    if as_json:
        print_json({"ok": not errors, "agents": names, "errors": errors, "warnings": warnings, "packages": packages})
    else:
        for name, changes in packages.items():
            say("\n".join(f"{name}: package {change}" for change in changes))
        for each in findings:
            say(f"{each['level']}: {located(each)}", "red" if each["level"] == "error" else "yellow")
        counts = {"agent": len(names), "error": len(errors), "warning": len(warnings)}
        say(", ".join(f"{count} {what}{'s' * (count != 1)}" for what, count in counts.items()))
    raise typer.Exit(1 if errors else 0)


def schema(directory: Dir = None, as_json: Json = True) -> None:
    """Print the JSON Schema of a base file, for editors."""
    print_json(json_schema())
