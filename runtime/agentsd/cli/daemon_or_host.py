"""Runs a command that needs the services: through the daemon, or else on a host that is started for it.

A command that only reads needs neither, and uses `Offline`.
"""

import asyncio
import getpass
import logging
import os
import sys
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from agentsd.app.directory_lock import Locked, Role
from agentsd.app.offline import Offline
from agentsd.changes.change import Outcome
from agentsd.cli.client import Client
from agentsd.cli.target import Target
from agentsd.history.sources.variable_files import export_env_files
from agentsd.settings import Settings
from agentsd.telemetry.events import Events

if TYPE_CHECKING:
    from agentsd.app.host import Host

T = TypeVar("T")
Work = Callable[["Host"], Awaitable[Any]]


def daemon_or_host(target: Target, there: Callable[[Client], Any], here: Work, agent: str | None = None) -> Any:
    """What `there` gives if a daemon runs, and otherwise what `here` gives on a host, as JSON data."""
    return daemon_or(target, agent, there, lambda: in_a_host(target.offline.settings, agent, here))


def daemon_or(target: Target, agent: str | None, there: Callable[[Client], T], here: Callable[[], T]) -> T:
    """Calls `there` with a client if a daemon runs, or else `here`, also trying a daemon that has only just started."""
    while not (client := target.client()):
        if agent is not None:
            target.require(agent)
        try:
            return here()
        except Locked:
            if (holder := target.offline.holder()) and holder.role == Role.PROGRAM:
                raise
    return there(client)


def in_a_host(settings: Settings, agent: str | None, work: Work) -> Any:
    """Does `work` on a host that takes no turns and loads only `agent`. Gives the answer as JSON data.

    Unless `agent` is None, an outcome also tells of commits that have yet to be pushed. An empty name loads no agent.
    """
    from agentsd.app.startup import start_host

    prepare_process(settings)
    # Whether a saved edit is committed is the daemon's decision, and its flags are not known here.
    settings = settings.model_copy(update={"commit_edits": False})
    only = [agent.partition(".")[0]] if agent else []

    async def run() -> Any:
        host = await start_host(settings, Events(), only=only, live=False, role=Role.COMMAND)
        try:
            return await work(host)
        finally:
            await host.lifetime.stop()

    found = asyncio.run(run())
    if not isinstance(found, Outcome):
        return found
    sync = Offline(settings).sync() if agent is not None and settings.follow else None
    if sync and sync["push_branch"] and sync["unpushed"]:
        note = f"{sync['push_branch']} is not pushed yet; the daemon does that at its next start"
        found = replace(found, notes=(*found.notes, note))
    return found.as_dict()


def prepare_process(settings: Settings) -> None:
    """Sets up the process for `import:` tools and providers' packages, which do not read our settings."""
    export_env_files(settings)
    sys.path += [os.fspath(settings.agents_dir.resolve()), os.getcwd()]  # noqa: PTH109
    sys.dont_write_bytecode = True  # A __pycache__ beside the user's tools would show in `git status`.
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    # The SDK's own log quotes URLs, which may hold secrets. What goes wrong with a server is in the status.
    logging.getLogger("mcp").setLevel(logging.CRITICAL)


def who() -> str:
    """The person at the command line, for the record."""
    try:
        return f"{getpass.getuser()} at the command line"
    except (KeyError, OSError):  # A container's user may have no name.
        return "the command line"
