"""`events`: the journal."""

import json
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from agentsd.cli.client import with_query
from agentsd.cli.options import AnyAgent, Dir, Json, Url
from agentsd.cli.output import local_time, print_json, say, short, warn
from agentsd.cli.target import Target
from agentsd.errors import InvalidInput, Unavailable
from agentsd.util.text import one_line
from agentsd.util.times import EXAMPLES

if TYPE_CHECKING:
    from agentsd.store.journal import JournalEntry
    from agentsd.store.journal_filter import JournalFilter

_LATEST, _PAGE = 50, 1000
_KIND = "Only these kinds, with commas between. `audit` is decisions, changes, sign-ins, exports and erasures."


def events(
    agent: AnyAgent = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"From this local time on: {EXAMPLES}.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Up to this time. A day counts whole.")] = None,
    kind: Annotated[list[str] | None, typer.Option("--kind", metavar="KIND", help=_KIND)] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing; JSON comes one to a line.")] = False,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit", "-n", min=1, max=1000, help="The latest so many.", show_default="50; with --since, all"
        ),
    ] = None,
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Print the journal: turns, tool calls, changes and decisions, oldest first."""
    from agentsd.store.journal_filter import JournalFilter

    if follow and until is not None:
        raise InvalidInput("give either --follow or --until")
    target = Target(directory, url)
    reader = _Reader(target, agent, JournalFilter.as_typed(since, until, kind or (), None))
    entries = [*reader.all()] if since and not limit else reader.read(None, limit or _LATEST)
    if agent and not entries:
        target.require(agent)
    if as_json and not follow:
        return print_json(entries)
    after, problem = 0, ""
    while True:
        for entry in entries:
            after = entry["id"]
            say(json.dumps(entry) if as_json else _line(entry))
        if not follow:
            return None
        sys.stdout.flush()
        if not target.remote and target.offline.source is None:  # The first start makes the repository.
            reader.target = target = Target(directory, url)
        try:
            entries, problem = reader.read(after, _PAGE, wait=5), ""
        except Unavailable as error:  # Perhaps the daemon is being restarted.
            if not problem:
                warn(f"waiting: {error}")
            entries, problem = [], str(error)
        time.sleep(0 if entries else 0.2)


def _line(entry: "JournalEntry") -> str:
    message, by = one_line(entry["message"], 2000), entry["data"].get("by")
    who = f" (by {by})" if by and f"by {by}" not in message else ""
    place = f"{local_time(entry['time'])} {short(entry['commit']):7} {entry['agent']}"
    return one_line(f"{place}: {entry['kind']}: {message}{who}", 2600)


@dataclass
class _Reader:
    """Reads the entries that were asked for, from the daemon or else from the database."""

    target: Target
    agent: str | None
    which: "JournalFilter"

    def all(self) -> Iterator["JournalEntry"]:
        after = 0
        while True:
            yield from (page := self.read(after, _PAGE))
            if len(page) < _PAGE:
                return
            after = page[-1]["id"]

    def read(self, after: int | None, limit: int, wait: float = 0) -> list["JournalEntry"]:
        agent, which = self.agent, self.which
        if client := self.target.client():
            path = with_query("/api/events", agent=agent, after=after, limit=limit, wait=wait, **which.as_query())
            return list(client.get(path))
        return self.target.offline.from_store(lambda store: store.journal.read(agent, after, limit, which=which)) or []
