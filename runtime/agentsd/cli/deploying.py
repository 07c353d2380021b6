"""`plan` and `wait`, for a pull request's checks and for the job that follows its merge."""

import asyncio
import contextlib
import time
from typing import Annotated, Any
from urllib.parse import quote

import typer

from agentsd.cli.client import Client
from agentsd.cli.options import Dir, Json
from agentsd.cli.output import located, print_diff, print_json, say, short, warn
from agentsd.errors import InvalidInput, NotFound, Unavailable
from agentsd.gitops import plan as planning
from agentsd.offline import Offline
from agentsd.settings import Settings
from agentsd_watcher import GitError, locate
from agentsd_watcher.remote import TRACKING, Address, Remote

_POLL_SECONDS, _FETCH_SECONDS = 0.2, 5


def plan(
    revision: Annotated[str | None, typer.Argument(metavar="[REV]", help="By default, the files on disk.")] = None,
    against: Annotated[str | None, typer.Option(metavar="REV", help="The commit that stands for what is live.")] = None,
    directory: Dir = None,
    as_json: Json = False,
) -> None:
    """Show what a commit would change in each agent. Exits with 1 if it would be rejected."""
    offline = Offline(Settings.load(dir=directory))
    settings, workspace = offline.settings, offline.workspace
    if workspace is None:
        raise NotFound(f"{settings.dir} is in no git repository, so there is nothing to compare it with")
    if settings.follow:
        revision = revision or settings.branch
        _fetch(settings, revision)
        revision = workspace.repo.resolve(TRACKING + revision.removeprefix("origin/")) or revision
    commit = workspace.resolve(revision) if revision else None
    found = planning.plan(workspace, commit, against, [settings.push_branch, settings.branch, "HEAD"])
    if as_json:
        print_json(found)
    else:
        changed = [agent for agent in found["agents"] if agent["summary"]]
        say(f"Compared with {found['against']}{':' if changed else ', nothing would change.'}")
        for agent in changed:
            _print_plan(agent)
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


def _print_plan(agent: dict[str, Any]) -> None:
    say(f"\n{agent['agent']}: {agent['summary']}", bold=True)
    if agent["error"]:
        say(f"  {located(agent['error'])}", "red")
    for key, why in agent["dropped"].items():
        say(f"  drops the agent's own {key}: {why}", "yellow")
    for permission in agent["permissions"]:
        say(f"  grants {permission}", "yellow")
    for key, what in (("mcp_servers", "MCP server"), ("triggers", "trigger")):
        for name, move in agent[key].items():
            say(f"  {move}s the {what} {name}")
    if agent["diff"]:
        print_diff(agent["diff"])


def wait(
    revision: Annotated[str, typer.Argument(metavar="REV")],
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="How long to wait.")] = 300,
    url: Annotated[str | None, typer.Option(help="A daemon on another machine; it needs AGENTSD_TOKEN.")] = None,
    directory: Dir = None,
    as_json: Json = False,
) -> None:
    """Exit with 0 once a commit serves, with 1 if it was rejected, and with 3 if the time runs out."""
    settings = Settings.load(dir=directory)
    if url and not (settings.token and url.startswith(("http://", "https://"))):
        raise InvalidInput("--url takes an http:// or https:// address, and needs AGENTSD_TOKEN")
    path = f"/api/revisions/{quote(_as_the_daemon_knows_it(settings, revision, url), safe='', errors='replace')}"
    deadline, next_fetch = time.monotonic() + timeout, 0.0
    while True:
        fetch = time.monotonic() >= next_fetch
        next_fetch = time.monotonic() + _FETCH_SECONDS if fetch else next_fetch
        found = _ask(settings, url, f"{path}?fetch={fetch}")
        if found["state"] != "pending" or time.monotonic() >= deadline:
            break
        time.sleep(_POLL_SECONDS)
    if as_json:
        print_json(found)
    else:
        state = f"is still pending after {timeout:g} seconds" if found["state"] == "pending" else f"is {found['state']}"
        say("\n  ".join([f"{short(found['commit'] or revision)} {state}", *found["problems"]]))
    raise typer.Exit({"serving": 0, "rejected": 1, "pending": 3}[found["state"]])


def _as_the_daemon_knows_it(settings: Settings, revision: str, url: str | None) -> str:
    """From another machine, a name such as HEAD means what it does in the checkout that the command runs in."""
    if settings.follow and not url:
        if revision.removeprefix("origin/") != settings.branch:
            return revision
        _fetch(settings, settings.branch)
        return TRACKING + settings.branch
    with contextlib.suppress(GitError):
        place = settings.dir if settings.dir.is_dir() else settings.dir.cwd()
        if locate(place) and (workspace := Offline(settings.model_copy(update={"dir": place})).workspace):
            return workspace.repo.resolve(revision) or revision
    return revision


def _ask(settings: Settings, url: str | None, path: str) -> dict[str, Any]:
    """A daemon that is being restarted is worth waiting for."""
    try:
        if url and settings.token:
            return dict(Client(url, settings.token.get_secret_value()).get(path))
        if client := Client.find(Offline(settings)):
            return dict(client.get(path))
        problem = "no daemon is running"
    except Unavailable as error:
        problem = str(error)
    return {"state": "pending", "commit": None, "problems": [problem]}
