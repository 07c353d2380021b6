"""The commands for an agent's standing, journal and memory."""

import asyncio
import json
import sys
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlencode

import typer

from agentsd.app.offline import Offline
from agentsd.cli.client import Client, agent_path
from agentsd.cli.commands.changes import change, who
from agentsd.cli.options import Agent, AnyAgent, Dir, Json
from agentsd.cli.output import local_time, print_json, say, short, table, warn
from agentsd.errors import NotFound, Unavailable
from agentsd.settings import Settings
from agentsd.store.sqlite.peek import has_database
from agentsd.util.text import one_line

if TYPE_CHECKING:
    from agentsd.store.store import Store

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
    offline = Offline(Settings.load(dir=directory))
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


def _journal(offline: Offline, agent: str | None, after: int | None, limit: int) -> list[dict[str, Any]]:
    if client := Client.find(offline):
        given = {"agent": agent or "", "limit": limit} | ({} if after is None else {"after": after, "wait": 5})
        return list(client.get(f"/api/events?{urlencode(given, errors='replace')}"))
    return from_store(offline, lambda store: store.journal.read(agent, after, limit)) or []


def memory(
    agent: Agent,
    query: Annotated[str, typer.Argument(help="Words to search for. By default, the newest are listed.")] = "",
    forget: Annotated[int | None, typer.Option(metavar="ID", min=0, max=2**62, help="Delete this memory.")] = None,
    limit: Limit = 50,
    directory: Dir = None,
    as_json: Json = False,
) -> None:
    """List, search or delete an agent's memories. A rollback leaves them alone."""
    offline = Offline(Settings.load(dir=directory))
    offline.require(agent)
    client, path = Client.find(offline), agent_path(agent, "memories")
    if forget is not None:
        if client:
            client.delete(f"{path}/{forget}")
        elif not from_store(offline, lambda store: store.memory.forget(agent, None, forget)):
            raise NotFound(f"{agent} has no memory {forget}")
        return print_json({"forgotten": forget}) if as_json else say(f"{agent}: forgot memory {forget}")
    if client:
        found = client.get(f"{path}?{urlencode({'query': query, 'limit': limit}, errors='replace')}")
    else:
        found = from_store(offline, lambda store: store.memory.search(agent, None, query, limit)) or []
    if as_json:
        return print_json(found)
    rows = ([each["id"], local_time(each["created"]), each["conversation"] or "all", each["content"]] for each in found)
    return table(("ID", "TIME", "CONVERSATION", "CONTENT"), rows)


def from_store(offline: Offline, work: Callable[["Store"], Awaitable[Any]]) -> Any:
    """For the journal and memories alone. None if nothing has been stored yet."""
    offline.require_state()
    # Decided before the slow import, during which a daemon may begin to build the database.
    if offline.source is None or not (offline.settings.shared_database() or has_database(offline.source.state_dir)):
        return None
    from agentsd.store.store import Store

    async def run(store: Store) -> Any:
        try:
            await store.database.open()
            await store.memory.load()
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(run(Store(offline.source.state_dir, offline.settings)))
