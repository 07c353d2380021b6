"""Which commit made each entry of an agent's overlay. Status tells that, and must not wait for git."""

import asyncio
import contextlib
from dataclasses import dataclass

from agentsd.config.overlay import Entries
from agentsd.errors import AgentsdError
from agentsd.history.baseline import Baseline
from agentsd.history.blame import Origins, origin_of, origins_of
from agentsd.history.sources.source import Source
from agentsd.util.threads import Worker
from agentsd_watcher import Commit, GitError


@dataclass(eq=False, repr=False)
class EntryOrigins:
    """Looks up new entries in the background, one agent at a time, and keeps the answers."""

    _source: Source
    _git: Worker

    def __post_init__(self) -> None:
        self._entries: dict[str, Entries] = {}
        self._origins: dict[str, Origins] = {}
        self._wanted: dict[str, str] = {}  # the serving commit of each agent that is still to be looked up
        self._has_work = asyncio.Event()

    def known(self, name: str) -> Origins:
        """An agent's entries that have been looked up. The others follow within moments."""
        return dict(self._origins.get(name, {}))

    def update(self, name: str, baseline: Baseline | None, self_change: Commit | None) -> None:
        """Takes note of what an agent now has in its overlay. What a `self_change` has just set needs no search."""
        before = self._entries.get(name, {})
        entries = baseline.spec.overlay.entries if baseline else {}
        self._entries[name] = entries
        self._origins[name] = {key: it for key, it in self.known(name).items() if entries.get(key) == before[key]}
        if self_change:
            self._origins[name] |= {key: origin_of(self_change) for key in entries if entries[key] != before.get(key)}
        if baseline is None or len(self._origins[name]) == len(entries):
            self._wanted.pop(name, None)
            return
        self._wanted[name] = baseline.commit
        self._has_work.set()

    async def keep_looking(self) -> None:
        """For ever: looks up the entries that are not known yet."""
        while await self._has_work.wait():
            self._has_work.clear()
            while self._wanted:
                name = next(iter(self._wanted))
                with contextlib.suppress(AgentsdError, GitError, OSError):  # The agent's next change tries again.
                    await self._look_up(name, self._wanted.pop(name))

    async def _look_up(self, name: str, serving: str) -> None:
        missing = {key: value for key, value in self._entries[name].items() if key not in self._origins[name]}
        found = await self._git.run(origins_of, self._source, name, serving, missing)
        self._origins[name] |= {key: it for key, it in found.items() if self._entries[name].get(key) == missing[key]}
