"""Turns of one conversation run in order. Different conversations run side by side."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from agentsd.errors import Overloaded


@dataclass
class _Line:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    length: int = 0


class TurnQueue:
    def __init__(self, max_waiting: int) -> None:
        self._max_waiting = max_waiting
        self._lines: dict[tuple[str, str], _Line] = {}
        self._paused: dict[str, asyncio.Event] = {}
        self._left = asyncio.Event()

    @contextlib.asynccontextmanager
    async def place(self, agent: str, conversation: str) -> AsyncIterator[None]:
        while resumed := self._paused.get(agent.partition(".")[0]):
            await resumed.wait()
        line = self._lines.setdefault((agent, conversation), _Line())
        if line.length > self._max_waiting:
            raise Overloaded(f"{self._max_waiting} turns already wait in this conversation, which is the limit")
        line.length += 1
        try:
            async with line.lock:
                yield
        finally:
            line.length -= 1
            if not line.length:
                del self._lines[agent, conversation]
                self._left.set()

    @contextlib.asynccontextmanager
    async def paused(self, *agents: str) -> AsyncIterator[None]:
        """Lets the turns of these agents and their children end, and holds new ones back."""
        resumed = asyncio.Event()
        self._paused |= dict.fromkeys(agents, resumed)
        try:
            while any(agent.partition(".")[0] in agents for agent, _ in self._lines):
                self._left.clear()
                await self._left.wait()
            yield
        finally:
            self._paused = {agent: event for agent, event in self._paused.items() if event is not resumed}
            resumed.set()
