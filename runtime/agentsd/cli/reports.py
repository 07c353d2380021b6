"""The commands that only report."""

import contextlib
from typing import Annotated, Any

import typer

from agentsd.app.offline import Offline
from agentsd.cli.client import Client, agent_path
from agentsd.cli.governance import from_store
from agentsd.cli.options import Agent, AnyAgent, Dir, Env, Json
from agentsd.cli.output import local_time, located, print_diff, print_json, say, short, table, warn
from agentsd.cli.rollouts import warn_of_rollout
from agentsd.config import layout
from agentsd.config.editor_schema import json_schema
from agentsd.config.emit import to_yaml
from agentsd.errors import AgentsdError
from agentsd.history import reports
from agentsd.settings import Settings
from agentsd.util.text import one_line


def show(
    agent: Agent,
    defaults: Annotated[bool, typer.Option(help="Also print the values that are the default.")] = True,
    directory: Dir = None,
    as_json: Json = False,
    env: Env = None,
) -> None:
    """Print an agent's effective configuration: all its files merged, with where each value comes from."""
    offline = Offline(Settings.load(dir=directory, env=env))
    if client := Client.find_in_env(offline):
        config = client.get(f"{agent_path(agent, 'config')}?defaults={defaults}")
        fields = client.get(agent_path(agent, "fields"))
        if error := client.get(agent_path(agent))["error"]:
            warn(f"This is the last good revision. The files were rejected: {located(error)}")
    else:
        spec = offline.spec(agent)
        config, fields = reports.effective_config(spec, defaults=defaults), reports.fields(spec)
    if as_json:
        print_json(config)
    else:
        warn_of_rollout(client, agent)
        for key, value in config.items():
            for each in fields:
                if each["field"].partition(".")[0] == key and each["file"] not in layout.base_paths(agent):
                    say(f"# {each['field']}: from {one_line(each['file'])}", "bright_black")
            say(to_yaml({key: value}), end="")


def diff(agent: Agent, directory: Dir = None, as_json: Json = False) -> None:
    """Show what an agent has changed about itself."""
    offline = Offline(Settings.load(dir=directory))
    client = Client.find(offline)
    found = client.get(agent_path(agent, "diff")) if client else reports.overlay_diff(offline.spec(agent))
    if as_json:
        print_json(found)
    else:
        print_diff(found["diff"] or f"{agent} runs its base file as it is.")


def log(
    agent: AnyAgent = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=100_000, help="How many commits.")] = 50,
    directory: Dir = None,
    as_json: Json = False,
) -> None:
    """List the changes, newest first, with who made each. A star marks an agent's newest good revision."""
    offline = Offline(Settings.load(dir=directory))
    entries = offline.log(agent, limit)
    if any((each["conversation"] or "").startswith("user-conversation:") for each in entries):
        with contextlib.suppress(AgentsdError):  # Without the store, the opaque ids are shown.
            entries = from_store(offline, lambda store: store.conversations.resolve_aliases(entries)) or entries
    if as_json:
        print_json(entries)
    elif entries:
        several = sum(each["serving"] for each in entries) > 1
        table(("COMMIT", "TIME", "AUTHOR", "CHANGE"), (_log_row(each, several) for each in entries))
    else:
        say("Nothing has been committed yet.")


def _log_row(entry: dict[str, Any], names_agents: bool) -> list[str]:
    remarks = [
        *[f"in conversation {entry['conversation']}"] * (entry["conversation"] not in (None, "none")),
        *[f"asked for by {entry['requested_by']}"] * bool(entry["requested_by"]),
        *["not on the branch"] * entry["snapshot"],
        *[f"serves {', '.join(entry['serves'])}"] * (names_agents and entry["serving"]),
    ]
    change = entry["subject"] + (f" ({'; '.join(remarks)})" if remarks else "")
    return [short(entry["commit"]) + "*" * entry["serving"], local_time(entry["time"]), entry["author"], change]


def check(directory: Dir = None, as_json: Json = False, env: Env = None) -> None:
    """Validate the files, for CI. Exits with 1 on an error; an unset variable is a warning."""
    offline = Offline(Settings.load(dir=directory, env=env))
    findings, names = [finding.as_dict() for finding in offline.check()], offline.names()
    errors, warnings = ([each for each in findings if each["level"] == level] for level in ("error", "warning"))
    if as_json:
        print_json({"ok": not errors, "agents": names, "errors": errors, "warnings": warnings})
    else:
        for each in findings:
            say(f"{each['level']}: {located(each)}", "red" if each["level"] == "error" else "yellow")
        counts = {"agent": len(names), "error": len(errors), "warning": len(warnings)}
        say(", ".join(f"{count} {what}{'s' * (count != 1)}" for what, count in counts.items()))
    raise typer.Exit(1 if errors else 0)


def schema(directory: Dir = None, as_json: Json = True) -> None:
    """Print the JSON Schema of a base file, for editors."""
    print_json(json_schema())
