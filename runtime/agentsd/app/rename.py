"""Renames an agent: its files, its overlay and its conversations move together, between two turns."""

import asyncio
from dataclasses import dataclass, field, replace

from agentsd.approvals.service import Approvals
from agentsd.changes.change import Outcome
from agentsd.changes.operations import Operations
from agentsd.config import layout
from agentsd.errors import Reason, Refusal
from agentsd.history.sources.source import Source
from agentsd.registry.registry import Registry
from agentsd.store.store import Store
from agentsd.triggers.service import Triggers
from agentsd.turns.queue import TurnQueue
from agentsd.util.text import few
from agentsd.util.threads import in_thread


@dataclass(frozen=True)
class Renamer:
    """Moves files and state to a new name. The store notes the intent first, so that a crash loses neither."""

    source: Source
    registry: Registry
    operations: Operations
    store: Store
    queue: TurnQueue
    triggers: Triggers
    approvals: Approvals
    _one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def rename(self, old: str, new: str, by: str = "") -> Outcome:
        """Renames an agent, or raises `Refusal`."""
        async with self._one_at_a_time:
            handle = self.registry.get(old)
            self.source.require_renamable()
            if handle.parent:
                raise Refusal(Reason.NOT_ALLOWED, f"{old} has its name from {handle.parent.name}")
            if self.registry.find(layout.checked_name(new)):
                raise Refusal(Reason.CONFLICT, f"there is an agent {new} already")
            if await self.store.knows(new):
                raise Refusal(Reason.CONFLICT, f"the conversations of an earlier agent {new} are still stored")
            await self._require_no_proposals(old)
            async with self.queue.renaming(old, new) as renaming:
                with self.triggers.paused(old, new):
                    await self.store.begin_rename(old, new)
                    try:
                        outcome = await self.operations.rename(handle, new, by)
                    finally:
                        renaming.happened = await self._finish(old, new)
        asking = [
            spec.name for spec in self.registry.specs() if old in (it.partition(".")[0] for it in spec.base.delegates)
        ]
        return replace(outcome, notes=(*outcome.notes, *(f"{name} still lists {old} as a delegate" for name in asking)))

    async def recover(self) -> None:
        """Finishes or forgets the renames that a crash cut short."""
        for old, new in await self.store.unfinished_renames():
            await self._finish(old, new)

    async def _require_no_proposals(self, name: str) -> None:
        """A proposal names its agents, so it could no longer be approved after a rename."""
        await self.approvals.review()
        book = self.approvals.book
        waiting = {each for handle in self.registry.roots() for each in book.waiting(handle)}
        if ids := [it.id for it in book.open if name in it.agents and it.id in waiting]:
            raise Refusal(Reason.CONFLICT, f"proposals wait for {name}; first approve or reject {few(ids)}")

    async def _finish(self, old: str, new: str) -> bool:
        names = layout.agent_names(await in_thread(self.source.names))
        happened = new in names and old not in names
        await self.store.end_rename(old, new, happened=happened)
        await self.triggers.wake_all()
        return happened
