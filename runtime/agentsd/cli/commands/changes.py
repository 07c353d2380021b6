"""The commands that change an agent: through its daemon if one runs, and otherwise through the same pipeline here."""

from typing import Annotated, Any

import typer

from agentsd.changes.planners.rollback import Rollback
from agentsd.cli.client import agent_path
from agentsd.cli.daemon_or_host import Work, daemon_or_host, who
from agentsd.cli.options import Agent, Dir, Json, Url
from agentsd.cli.output import print_diff, print_json, print_notes, print_outcome, say, short
from agentsd.cli.target import Target
from agentsd.errors import Unavailable

_DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the diff and the notes, and change nothing.")]


def rollback(
    agent: Agent,
    last: Annotated[bool, typer.Option("--last", help="Undo only the latest self-change.")] = False,
    to: Annotated[str | None, typer.Option(metavar="REV", help="Restore base and overlay as of this commit.")] = None,
    reason: Annotated[str, typer.Option(help="Why, for the commit message.")] = "",
    dry_run: _DryRun = False,
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Drop everything that an agent has changed about itself, in a new commit. Conversations stay."""
    asked = Rollback(last, to, by=who(), reason=reason)
    body = {"last": last, "to": to, "reason": reason}
    if dry_run:
        return _preview(Target(directory, url), as_json, agent, "rollback", body)
    return change(
        Target(directory, url),
        as_json,
        agent,
        "rollback",
        body,
        lambda host: host.operations.rollback(host.registry.get(agent), asked),
    )


def promote(
    agent: Agent, dry_run: _DryRun = False, directory: Dir = None, url: Url = None, as_json: Json = False
) -> None:
    """Fold an agent's overlay into its base file, keeping the file's comments and layout."""
    if dry_run:
        return _preview(Target(directory, url), as_json, agent, "promote", {})
    return change(
        Target(directory, url),
        as_json,
        agent,
        "promote",
        {},
        lambda host: host.promoter.promote(host.registry.get(agent), who()),
    )


def rename(old: str, new: str, directory: Dir = None, url: Url = None, as_json: Json = False) -> None:
    """Move an agent's file, overlay and conversations to a new name."""
    change(
        Target(directory, url), as_json, old, "rename", {"name": new}, lambda host: host.renamer.rename(old, new, who())
    )


def change(target: Target, as_json: bool, agent: str, route: str, body: dict[str, Any], here: Work) -> None:
    """Makes a change by the daemon's `route`, or `here` if none runs, and prints the outcome."""
    path = route if route.startswith("/") else agent_path(agent, route)
    outcome = daemon_or_host(target, lambda client: client.post(path, {**body, "by": who()}), here, agent)
    made = f"{body.get('name', agent)}: {outcome['message']} ({short(outcome['commit'])})"
    print_outcome(outcome, as_json, made if outcome["changed"] else None)


def _preview(target: Target, as_json: bool, agent: str, route: str, body: dict[str, Any]) -> None:
    client = target.client()
    if client is None:  # Loading the agent here could itself make a commit.
        raise Unavailable("--dry-run compares with what serves, so it needs a daemon; start one with `agentsd run`")
    preview = client.post(agent_path(agent, route), {**body, "dry_run": True})
    if as_json:
        return print_json(preview)
    say(f"{agent}: would {preview['message']}")
    for diff in filter(None, (preview["diff"], preview.get("files_diff"))):
        print_diff(diff)
    print_notes(preview["notes"])
    return None
