"""MCP connections, counted by reference: one lives for as long as a revision, or a call in progress, holds it."""

from collections.abc import Callable
from dataclasses import dataclass

from agentsd.settings import Settings
from agentsd.telemetry.events import Events
from agentsd.tools.mcp.connection import Connection
from agentsd.tools.mcp.target import Target
from agentsd.util.threads import Tasks


@dataclass(eq=False, repr=False)
class Pool:
    """The connections of all agents. `scrub` takes the known secrets out of a text."""

    _settings: Settings
    _events: Events
    scrub: Callable[[str], str]

    def __post_init__(self) -> None:
        self._connections: dict[Target, Connection] = {}
        self._owners = Tasks()

    def acquire(self, target: Target) -> Connection:
        """The connection to `target`, which connects in the background. The caller must `release` it."""
        if target not in self._connections:
            connection = self._connections[target] = Connection(target, self._settings, self._events, self.scrub)
            self._owners.start(connection.keep_up())
        self._connections[target].references += 1
        return self._connections[target]

    def release(self, connection: Connection) -> None:
        """Closes the connection if this was its last holder."""
        connection.references -= 1
        if not connection.references and self._connections.get(connection.target) is connection:
            self._connections.pop(connection.target).retire()

    async def close(self) -> None:
        """Closes every connection, and waits for their processes to end."""
        while self._connections:
            self._connections.popitem()[1].retire()
        await self._owners.drain()
