"""`plan`, for a pull request's checks."""

import asyncio
import json
from typing import Annotated, Any

import typer

from agentsd.app.offline import Offline
from agentsd.cli.options import Dir, Env, Json
from agentsd.cli.output import located, print_diff, print_json, print_notes, say, warn
from agentsd.cli.target import note_url_unused
from agentsd.errors import NotFound
from agentsd.gitops import plan as planning
from agentsd.settings import Settings
from agentsd_watcher import GitError
from agentsd_watcher.refs import TRACKING
from agentsd_watcher.remote import Address, Remote


def plan(
    revision: Annotated[str | None, typer.Argument(metavar="[REV]", help="By default, the files on disk.")] = None,
    against: Annotated[str | None, typer.Option(metavar="REV", help="The commit that stands for what is live.")] = None,
    directory: Dir = None,
    as_json: Json = False,
    env: Env = None,
) -> None:
    """Show what a commit would change in each agent. Exits with 1 if it would be rejected."""
    offline = Offline.at(directory, env)
    settings, source = offline.settings, offline.source
    note_url_unused("plan", settings)
    if source is None:
        raise NotFound(f"{settings.dir} is in no git repository, so there is nothing to compare it with")
    if settings.follow:
        revision = revision or settings.branch
        _fetch(settings, revision)
        revision = source.repo.resolve(TRACKING + revision.removeprefix("origin/")) or revision
    commit = revision and (source.repo.resolve(revision) or source.repo.resolve(TRACKING + revision))
    if revision and not commit:
        raise NotFound(f"{revision!r} is not a commit of this repository")
    found = planning.plan(settings, source, commit, against)
    if as_json:
        print_json(found)
    else:
        changed = [agent for agent in found["agents"] if agent["summary"]]
        say(f"Compared with {found['against']}{':' if changed else ', nothing would change.'}")
        alike: dict[str, list[dict[str, Any]]] = {}
        for agent in changed:
            alike.setdefault(_what_changes(agent), []).append(agent)
        for group in alike.values():
            _print_plan(group[0] | {"agent": ", ".join(each["agent"] for each in group)})
        print_notes(found["notes"])
    raise typer.Exit(0 if found["ok"] else 1)


def _fetch(settings: Settings, revision: str) -> None:
    """The daemon's clone has only the branches that it follows, and a commit's id may be on any."""
    assert settings.follow
    address = Address.parse(settings.follow.get_secret_value())
    try:
        if not address.plain_directory():
            branch = revision if revision == settings.branch else ""
            asyncio.run(Remote(address, settings.dir, settings.git_timeout).fetch([branch]))
    except GitError as error:
        warn(f"Going by what was fetched before: {error}")


def _what_changes(agent: dict[str, Any]) -> str:
    """Equal for agents that gain and lose the same lines, as by an edit of a file that they share."""
    lines = [line for line in agent["diff"].split("\n") if line.startswith(("+", "-"))]
    return json.dumps(agent | {"agent": "", "diff": lines, "sides": None})


def _print_plan(agent: dict[str, Any]) -> None:
    say(f"\n{agent['agent']}: {agent['summary']}", bold=True)
    if agent["error"]:
        say(f"  {located(agent['error'])}", "red")
    for key, why in agent["dropped"].items():
        say(f"  drops the agent's own {key}: {why}", "yellow")
    for key in agent["folded"]:
        say(f"  folds the agent's own {key} into the base files; what runs stays the same")
    if steps := agent["rollout"]:
        say(f"  will be rolled out: to {', then '.join(f'{step:g}%' for step in steps)}, then everyone")
    for note in agent["notes"]:
        say(f"  {note}", "yellow")
    for permission in agent["permissions"]:
        say(f"  grants {permission}", "yellow")
    for change in agent["packages"]:
        say(f"  package {change}")
    for key, what in (("mcp_servers", "MCP server"), ("triggers", "trigger")):
        for name, move in agent[key].items():
            say(f"  {move}s the {what} {name}")
    if agent["diff"]:
        print_diff(agent["diff"])
