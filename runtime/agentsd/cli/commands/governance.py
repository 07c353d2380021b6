"""The commands for an agent's standing, journal and memory."""

import json
import sys
import time
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlencode

import typer

from agentsd.app.offline import Offline
from agentsd.cli.client import Client, agent_path
from agentsd.cli.commands.changes import change
from agentsd.cli.daemon_or_host import who
from agentsd.cli.options import Agent, AnyAgent, Dir, Json
from agentsd.cli.output import local_time, print_json, say, short, table, warn
from agentsd.errors import NotFound, Unavailable
from agentsd.util.text import one_line

if TYPE_CHECKING:
    from agentsd.store.journal import JournalEntry

Limit = Annotated[int, typer.Option("--limit", "-n", min=1, max=1000, help="How many.")]


def suspend(
    agent: Agent, reason: Annotated[str, typer.Option(help="Why.")] = "", directory: Dir = None, as_json: Json = False
) -> None:
    """Stop an agent and its children from taking turns. Webhooks and events wait for it."""
    body = {"reason": reason}
    change(
        directory,
        as_json,
        agent,
        "suspend",
        body,
        lambda host: host.governor.suspend(host.registry.get(agent), reason, who()),
    )


def resume(agent: Agent, directory: Dir = None, as_json: Json = False) -> None:
    """End a suspension, or reopen a mission that was judged to be met."""
    change(directory, as_json, agent, "resume", {}, lambda host: host.governor.resume(host.registry.get(agent), who()))


def events(
    agent: AnyAgent = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing; JSON comes one to a line.")] = False,
    limit: Limit = 50,
    directory: Dir = None,
    as_json: Json = False,
) -> None:
    """Print the journal: turns, tool calls, changes and refusals, oldest first."""
    offline = Offline.at(directory)
    entries = _journal(offline, agent, None, limit)
    if agent and not entries:
        offline.require(agent)
    if as_json and not follow:
        return print_json(entries)
    after, problem = 0, ""
    while True:
        for entry in entries:
            after, place = entry["id"], f"{local_time(entry['time'])} {short(entry['commit']):7} {entry['agent']}"
            say(json.dumps(entry) if as_json else one_line(f"{place}: {entry['kind']}: {entry['message']}", 2000))
        if not follow:
            return None
        sys.stdout.flush()
        if offline.source is None:  # The first start makes the repository.
            offline = Offline(offline.settings)
        try:
            entries, problem = _journal(offline, agent, after, 1000), ""
        except Unavailable as error:  # Perhaps the daemon is being restarted.
            if not problem:
                warn(f"waiting: {error}")
            entries, problem = [], str(error)
        time.sleep(0 if entries else 0.2)


def _journal(offline: Offline, agent: str | None, after: int | None, limit: int) -> list["JournalEntry"]:
    if client := Client.find(offline):
        given = {"agent": agent or "", "limit": limit} | ({} if after is None else {"after": after, "wait": 5})
        return list(client.get(f"/api/events?{urlencode(given, errors='replace')}"))
    return offline.from_store(lambda store: store.journal.read(agent, after, limit)) or []


def memory(
    agent: Agent,
    query: Annotated[str, typer.Argument(help="Words to search for. By default, the newest are listed.")] = "",
    forget: Annotated[int | None, typer.Option(metavar="ID", min=0, max=2**62, help="Delete this memory.")] = None,
    limit: Limit = 50,
    directory: Dir = None,
    as_json: Json = False,
) -> None:
    """List, search or delete an agent's memories. A rollback leaves them alone."""
    offline = Offline.at(directory)
    offline.require(agent)
    client, path = Client.find(offline), agent_path(agent, "memories")
    if forget is not None:
        if client:
            client.delete(f"{path}/{forget}")
        elif not offline.from_store(lambda store: store.memory.forget(agent, None, forget)):
            raise NotFound(f"{agent} has no memory {forget}")
        return print_json({"forgotten": forget}) if as_json else say(f"{agent}: forgot memory {forget}")
    if client:
        found = client.get(f"{path}?{urlencode({'query': query, 'limit': limit}, errors='replace')}")
    else:
        found = offline.from_store(lambda store: store.memory.search(agent, None, query, limit)) or []
    if as_json:
        return print_json(found)
    rows = ([each["id"], local_time(each["created"]), each["conversation"] or "all", each["content"]] for each in found)
    return table(("ID", "TIME", "CONVERSATION", "CONTENT"), rows)
