"""`Runtime`: every agent of a directory, kept live."""

import asyncio
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from agentsd.app.host import Host
from agentsd.app.startup import start_host
from agentsd.app.status_fields import AgentStatus
from agentsd.errors import Unavailable
from agentsd.process import AgentProcess
from agentsd.settings import Settings
from agentsd.telemetry.events import Events
from agentsd.turns.erasure import UserExport
from agentsd.util.threads import in_thread


class Runtime:
    """The daemon without its HTTP server. Other keywords are `Settings`."""

    def __init__(self, directory: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        self.events = Events()
        self._given = {"dir": None if directory is None else Path(directory), **settings}
        self._host: Host | None = None
        self._switching = asyncio.Lock()

    async def start(self) -> None:
        """Starts the agents. Returns once each serves, or has an error in its status."""
        async with self._switching:
            if self._host is None:
                self._host = await start_host(await in_thread(Settings.load_to_run, **self._given), self.events)

    async def stop(self) -> None:
        """Stops the agents. Running turns finish first."""
        async with self._switching:
            host, self._host = self._host, None
            if host:
                await host.lifetime.stop()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    @property
    def host(self) -> Host:
        """The machinery, for the HTTP server. It is not part of the stable API."""
        if self._host is None:
            raise Unavailable("the runtime is not running; use `await start()` or `async with`")
        return self._host

    def __getitem__(self, name: str) -> AgentProcess:
        return AgentProcess._within(self.host, name)

    def __contains__(self, name: object) -> bool:
        return name in self.host.registry.names()

    def __iter__(self) -> Iterator[str]:
        return iter(self.host.registry.names())

    def status(self) -> list[AgentStatus]:
        """The status of each agent."""
        return [self.host.status(self.host.registry.get(name)) for name in self]

    async def rename(self, old: str, new: str) -> None:
        """Move an agent's file, overlay and conversations. Raises `AgentsdError` if it can't."""
        await self.host.renamer.rename(old, new)

    async def export_user(self, user: str) -> UserExport:
        """All that is stored of a user, with every agent of the directory."""
        return await self.host.user_data.export(user)

    async def delete_user(self, user: str) -> None:
        """Ends a user's turns, and erases all that is stored of the user, with every agent of the directory."""
        await self.host.user_data.erase(user, "a program")
