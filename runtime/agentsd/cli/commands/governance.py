"""The commands for an agent's standing and memory."""

from typing import TYPE_CHECKING, Annotated

import typer

from agentsd.cli.client import agent_path, with_query
from agentsd.cli.commands.changes import change
from agentsd.cli.daemon_or_host import who
from agentsd.cli.options import Agent, Dir, Json, Url
from agentsd.cli.output import local_time, print_json, say, table
from agentsd.cli.target import Target
from agentsd.errors import NotFound
from agentsd.telemetry.staff_events import memory_deleted_event

if TYPE_CHECKING:
    from agentsd.store.store import Store

Limit = Annotated[int, typer.Option("--limit", "-n", min=1, max=1000, help="How many.")]


def suspend(
    agent: Agent,
    reason: Annotated[str, typer.Option(help="Why.")] = "",
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Stop an agent and its children from taking turns. Webhooks and events wait for it."""
    body = {"reason": reason}
    change(
        Target(directory, url),
        as_json,
        agent,
        "suspend",
        body,
        lambda host: host.governor.suspend(host.registry.get(agent), reason, who()),
    )


def resume(agent: Agent, directory: Dir = None, url: Url = None, as_json: Json = False) -> None:
    """End a suspension, or reopen a mission that was judged to be met."""
    change(
        Target(directory, url),
        as_json,
        agent,
        "resume",
        {},
        lambda host: host.governor.resume(host.registry.get(agent), who()),
    )


def memory(
    agent: Agent,
    query: Annotated[str, typer.Argument(help="Words to search for. By default, the newest are listed.")] = "",
    forget: Annotated[int | None, typer.Option(metavar="ID", min=0, max=2**62, help="Delete this memory.")] = None,
    limit: Limit = 50,
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List, search or delete an agent's memories. A rollback leaves them alone."""
    target = Target(directory, url)
    target.require(agent)
    client, path = target.client(), agent_path(agent, "memories")
    if forget is not None:
        if client:
            client.delete(f"{path}/{forget}", {"by": who()})
        elif not target.offline.from_store(lambda store: _forget(store, agent, forget)):
            raise NotFound(f"{agent} has no memory {forget}")
        return print_json({"forgotten": forget}) if as_json else say(f"{agent}: forgot memory {forget}")
    if client:
        found = client.get(with_query(path, query=query, limit=limit))
    else:
        found = target.offline.from_store(lambda store: store.memory.search(agent, None, query, limit)) or []
    if as_json:
        return print_json(found)
    rows = ([each["id"], local_time(each["created"]), each["conversation"] or "all", each["content"]] for each in found)
    return table(("ID", "TIME", "CONVERSATION", "CONTENT"), rows)


async def _forget(store: "Store", agent: str, memory: int) -> bool:
    if was_there := bool(await store.memory.forget(agent, None, memory)):
        store.journal.record(memory_deleted_event(agent, memory, who()))
    return was_there
