"""Wakes the requests that wait for news of a conversation. They cost nothing meanwhile."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from cachetools import TTLCache

_REMEMBERED, _REMEMBERED_SECONDS = 10_000, 2


class ConversationWatch:
    """Who waits for which conversation. It belongs to the event loop."""

    def __init__(self) -> None:
        self._watchers: dict[tuple[str, str], set[asyncio.Event]] = {}
        self.tell_peers: Callable[[str, str], None] = lambda agent, name: None
        self.is_closed = False
        # The answers of waits that met no change. The same client asks again at once, and then needs no query.
        self.unchanged: TTLCache[tuple[str, str], Any] = TTLCache(_REMEMBERED, _REMEMBERED_SECONDS)

    @contextlib.contextmanager
    def watching(self, agent: str, name: str) -> Iterator[asyncio.Event]:
        """An event that is set at each change of the conversation, until the block ends."""
        changed, watchers = asyncio.Event(), self._watchers.setdefault((agent, name), set())
        watchers.add(changed)
        try:
            yield changed
        finally:
            watchers.remove(changed)
            if not watchers:
                del self._watchers[agent, name]

    def changed(self, agent: str, name: str) -> None:
        """Tells of a change that was made here."""
        self.wake(agent, name)
        self.tell_peers(agent, name)

    def wake(self, agent: str, name: str) -> None:
        """Wakes those in this process who wait for a conversation."""
        self.unchanged.pop((agent, name), None)
        for each in self._watchers.get((agent, name), ()):
            each.set()

    def close(self) -> None:
        """Wakes everyone, since the process stops."""
        self.is_closed = True
        for agent, name in self._watchers:
            self.wake(agent, name)
