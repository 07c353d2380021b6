"""Runs a command that is about no one agent: through the daemon, or on services that are started for it."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentsd.app.directory_lock import Role
from agentsd.app.offline import Offline
from agentsd.changes.change import Outcome
from agentsd.cli.client import Client
from agentsd.cli.output import print_json, print_notes, say
from agentsd.settings import Settings
from agentsd.telemetry.events import Events

if TYPE_CHECKING:
    from agentsd.app.host import Host


def daemon_or_host(
    directory: Path | None, there: Callable[[Client], Any], here: Callable[["Host"], Awaitable[Any]]
) -> Any:
    """What `there` gives if a daemon runs, and otherwise what `here` gives, as JSON data."""
    offline = Offline(Settings.load(dir=directory))
    if client := Client.find(offline):
        return there(client)
    return asyncio.run(_without_daemon(offline.settings, here))


async def _without_daemon(settings: Settings, work: Callable[["Host"], Awaitable[Any]]) -> Any:
    from agentsd.app.startup import start_host

    host = await start_host(settings, Events(), only=[], live=False, role=Role.COMMAND)
    try:
        found = await work(host)
    finally:
        await host.lifetime.stop()
    return found.as_dict() if isinstance(found, Outcome) else found


def print_outcome(outcome: dict[str, Any], as_json: bool) -> None:
    """Prints what a change answered."""
    if as_json:
        return print_json(outcome)
    say(outcome["message"])
    print_notes(outcome["notes"])
    return None
