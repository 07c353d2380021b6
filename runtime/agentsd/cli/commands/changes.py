"""The commands that change an agent: through its daemon if one runs, and otherwise through the same pipeline here."""

import asyncio
import getpass
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentsd.app.directory_lock import Role
from agentsd.app.offline import Offline
from agentsd.changes.change import Outcome
from agentsd.changes.planners.rollback import Rollback
from agentsd.cli.client import Client, agent_path, via_daemon_or_offline
from agentsd.cli.commands.run import prepare_process
from agentsd.cli.options import Agent, Dir, Json
from agentsd.cli.output import print_diff, print_json, print_notes, say, short
from agentsd.errors import Unavailable
from agentsd.settings import Settings
from agentsd.telemetry.events import Events
from agentsd.util.threads import in_thread

if TYPE_CHECKING:
    from agentsd.app.host import Host

_DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the diff and the notes, and change nothing.")]


def rollback(
    agent: Agent,
    last: Annotated[bool, typer.Option("--last", help="Undo only the latest self-change.")] = False,
    to: Annotated[str | None, typer.Option(metavar="REV", help="Restore base and overlay as of this commit.")] = None,
    reason: Annotated[str, typer.Option(help="Why, for the commit message.")] = "",
    dry_run: _DryRun = False,
    directory: Dir = None,
    as_json: Json = False,
) -> None:
    """Drop everything that an agent has changed about itself, in a new commit. Conversations stay."""
    asked = Rollback(last, to, by=who(), reason=reason)
    body = {"last": last, "to": to, "reason": reason}
    if dry_run:
        return _preview(directory, as_json, agent, "rollback", body)
    return change(
        directory,
        as_json,
        agent,
        "rollback",
        body,
        lambda host: host.operations.rollback(host.registry.get(agent), asked),
    )


def promote(agent: Agent, dry_run: _DryRun = False, directory: Dir = None, as_json: Json = False) -> None:
    """Fold an agent's overlay into its base file, keeping the file's comments and layout."""
    if dry_run:
        return _preview(directory, as_json, agent, "promote", {})
    return change(
        directory, as_json, agent, "promote", {}, lambda host: host.promoter.promote(host.registry.get(agent), who())
    )


def rename(old: str, new: str, directory: Dir = None, as_json: Json = False) -> None:
    """Move an agent's file, overlay and conversations to a new name."""
    change(directory, as_json, old, "rename", {"name": new}, lambda host: host.renamer.rename(old, new, who()))


def change(
    directory: Path | None,
    as_json: bool,
    agent: str,
    route: str,
    body: dict[str, Any],
    here: Callable[["Host"], Awaitable[Outcome]],
) -> None:
    """Makes a change by the daemon's `route`, or `here` if none runs, and prints the outcome."""
    offline = Offline(Settings.load(dir=directory))
    outcome = via_daemon_or_offline(
        offline,
        agent,
        lambda client: client.post(route if route.startswith("/") else agent_path(agent, route), {**body, "by": who()}),
        lambda: in_a_host(offline.settings, agent, here),
    )
    if as_json:
        return print_json(outcome)
    say(
        f"{body.get('name', agent)}: {outcome['message']} ({short(outcome['commit'])})"
        if outcome["changed"]
        else outcome["message"]
    )
    print_notes(outcome["notes"])
    return None


def _preview(directory: Path | None, as_json: bool, agent: str, route: str, body: dict[str, Any]) -> None:
    client = Client.find(Offline(Settings.load(dir=directory)))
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


def in_a_host(settings: Settings, agent: str, work: Callable[["Host"], Awaitable[Outcome]]) -> dict[str, Any]:
    """Does `work` on services that are started for just this command."""
    return asyncio.run(_without_daemon(settings, agent, work)).as_dict()


async def _without_daemon(settings: Settings, agent: str, work: Callable[["Host"], Awaitable[Outcome]]) -> Outcome:
    from agentsd.app.startup import start_host

    prepare_process(settings)
    # Whether a saved edit is committed is the daemon's decision, and its flags are not known here.
    settings = settings.model_copy(update={"commit_edits": False})
    host = await start_host(settings, Events(), only=[agent.partition(".")[0]], live=False, role=Role.COMMAND)
    try:
        outcome = await work(host)
    finally:
        await host.lifetime.stop()
    sync = await in_thread(lambda: Offline(settings).sync()) if host.syncer else None
    if sync and sync["push_branch"] and sync["unpushed"]:
        note = f"{sync['push_branch']} is not pushed yet; the daemon does that at its next start"
        return replace(outcome, notes=(*outcome.notes, note))
    return outcome


def who() -> str:
    """The person at the command line, for the record."""
    try:
        return f"{getpass.getuser()} at the command line"
    except (KeyError, OSError):  # A container's user may have no name.
        return "the command line"
