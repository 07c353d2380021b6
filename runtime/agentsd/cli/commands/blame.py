"""`blame`, `replay` and `bisect`."""

import contextlib
import shutil
import textwrap
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Annotated, Any

import typer

from agentsd.app.offline import Offline
from agentsd.cli.client import agent_path
from agentsd.cli.commands.rollouts import warn_of_rollout
from agentsd.cli.options import Agent, At, Conversation, Dir, Json, Url
from agentsd.cli.output import local_time, print_json, say, short, table, warn
from agentsd.cli.rehearsing import progress
from agentsd.cli.target import Target
from agentsd.errors import NotFound
from agentsd.history.blame import blame as blame_fields
from agentsd.util.text import for_terminal, one_line
from agentsd.util.threads import Worker

_COLORS = {"passed": "green", "failed": "red", "skipped": "yellow", "error": "yellow"}


def blame(agent: Agent, directory: Dir = None, url: Url = None, as_json: Json = False) -> None:
    """For each field that is set: the commit, who made it, and for a self-change the turn that led to it."""
    target = Target(directory, url)
    client = target.client()
    fields = client.get(agent_path(agent, "blame")) if client else _blame_here(target.offline, agent)
    if as_json:
        return print_json(fields)
    warn_of_rollout(client, agent)
    rows = (
        [each["field"], each["file"], short(each["commit"]), local_time(each["time"]), each["author"], _cause(each)]
        for each in fields
    )
    return table(("FIELD", "FILE", "COMMIT", "TIME", "AUTHOR", "CAUSE"), rows)


def _blame_here(offline: Offline, agent: str) -> Sequence[Mapping[str, Any]]:
    from agentsd.history.blame_turns import blame_with_turns

    offline.require(agent)
    source = offline.source
    commit = source and (offline.statuses([agent])[0]["commit"] or source.repo.head())
    spec = source.spec_as_served(agent, commit) if source and commit else None
    if source is None or not commit or spec is None:
        raise NotFound(f"nothing of {agent} has been committed yet")
    spec = spec.without_outranked()[0]
    with contextlib.closing(Worker("git")) as git:
        found = offline.from_store(lambda store: blame_with_turns(source, git, store, spec, commit))
    return found or blame_fields(source, spec, commit)


def _cause(field: Mapping[str, Any]) -> str:
    if field["conversation"] in (None, "none"):
        return str(field["subject"])
    said = f": {one_line(field['said'], 80)}" if field["said"] else ""
    approved = f", approved by {field['approved_by']}" if field["approved_by"] else ""
    promoted = f", promoted in {short(field['promoted_in'])}" if field["promoted_in"] else ""
    where = f"in conversation {field['conversation']}, turn {field['turn']}"
    return f"{field['action']} {where}{approved}{promoted}{said}"


def replay(
    agent: Agent,
    conversation: Conversation,
    at: At = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=1000, help="How many of the last turns.")] = 50,
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Say a conversation's user turns again under another revision, with recorded tool results and no side effects."""
    target, body = Target(directory, url), {"conversation": conversation, "at": at, "limit": limit}
    events = progress(target, agent, "replay", body, lambda evals: evals.checks.replay(agent, conversation, at, limit))
    commit = next(events)["commit"]
    if as_json:
        turns = [{key: event[key] for key in ("user", "real", "replayed")} for event in events]
        return print_json({"agent": agent, "conversation": conversation, "commit": commit, "turns": turns})
    width = max(30, (shutil.get_terminal_size((120, 0)).columns - 3) // 2)
    for event in events:
        say(f"\n> {event['user']}", "cyan")
        sides = [_column(what, event[what], width) for what in ("real", "replayed")]
        for number, (left, right) in enumerate(zip_longest(*sides, fillvalue="")):
            say(f"{left:{width}} | {right}".rstrip(), bold=not number)
    return None


def _column(what: str, turn: Mapping[str, Any], width: int) -> list[str]:
    silence = f"[no answer: {turn['error']}]" if turn.get("error") else "[no answer]"
    text = "".join(f"[calls {tool}]\n" for tool in turn["tools"]) + (turn["reply"] or silence)
    lines = [part for line in for_terminal(text).split("\n") for part in textwrap.wrap(line, width) or [""]]
    return [f"{what}, at {short(turn['commit'])}", *lines]


def bisect(
    agent: Agent,
    check: Annotated[str, typer.Argument(metavar="CHECK")],
    good: Annotated[str | None, typer.Option(metavar="REV", help="A commit at which it is known to pass.")] = None,
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Find the first commit at which a check fails. Neither the files nor the live agent are touched."""
    target, show = Target(directory, url), warn if as_json else say
    for event in progress(
        target, agent, "bisect", {"check": check, "good": good}, lambda evals: evals.checks.bisect(agent, check, good)
    ):
        match event.pop("event"):
            case "begin":
                show(f"{agent}: {event['commits']} commits to search", "cyan")
            case "step":
                why = f" ({event['reason']})" if event["state"] == "skipped" else ""
                show(f"  {short(event['commit'])} {event['state']}: {event['subject']}{why}", _COLORS[event["state"]])
            case _ if not (event["first_bad"] or event["last_good"]):
                raise NotFound(f"no commit of {agent} could be tried")
            case _ if as_json:
                print_json({"commit": event["first_bad"] and event["first_bad"]["commit"], **event})
            case _:
                _print_culprit(agent, check, event)


def _print_culprit(agent: str, check: str, end: Mapping[str, Any]) -> None:
    bad, good = end["first_bad"], end["last_good"]
    if bad is None:
        return say(f"{check} passes at {short(good['commit'])}, the newest commit that can serve.")
    say(f"{bad['commit']} is the first commit at which {check} fails, found in {end['runs']} runs:", bold=True)
    say(f"  {bad['author']}, {local_time(bad['time'])}: {bad['subject']}\n  {bad['reason']}")
    if end["skipped"]:
        say(f"  The change may have begun in {', '.join(map(short, end['skipped']))}, which could not be tried.")
    if bad["conversation"] not in (None, "none"):
        say(f"  It came from conversation {bad['conversation']}, turn {bad['turn']}.")
    if good is None:
        return say("It passed at none that was tried.")
    return say(f"To go back: agentsd rollback {agent} --to {short(good['commit'])}")
