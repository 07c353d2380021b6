"""The one way in which an agent changes: validate, permit, build, commit, swap."""

import asyncio
from typing import Protocol

from agentsd.agent.revision import Kit, Revision
from agentsd.changes.change import Change, Kind, Outcome, Propose
from agentsd.changes.commit import Committed, commit
from agentsd.changes.permit import permit
from agentsd.changes.slot import Slot
from agentsd.changes.workspace import Accepted, Workspace
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, FieldError
from agentsd.events import Event, Events
from agentsd.threads import Tasks, Worker


class Builds(Protocol):
    async def build(self, spec: Spec) -> Kit: ...


class Pipeline:
    """Unless it is `live` it changes files and commits and runs nothing, as a command does where no daemon runs."""

    def __init__(self, workspace: Workspace, git: Worker, builder: Builds, events: Events, *, live: bool) -> None:
        self.workspace, self.git, self.events = workspace, git, events
        self._builder, self._live = builder, live
        self._tasks = Tasks()

    async def submit(self, slot: Slot, propose: Propose) -> Outcome | None:
        """None if there was nothing to do. A caller that is cancelled leaves no change half made."""
        return await self._tasks.finish(self._run(slot, propose))

    async def drain(self) -> None:
        await self._tasks.drain()

    async def _run(self, slot: Slot, propose: Propose) -> Outcome | None:
        async with slot.lock:
            change = await self.git.run(propose)
            if change is None:
                return None
            permit(slot, change)
            kit = await self._build(slot, change)
            committed = await self.git.run(commit, self.workspace, slot, change)
            self._swap(slot, change, kit, committed)
        if change.summary:
            data = {"notes": list(change.notes), "snapshot": committed.provisional}
            self.events.publish(Event(slot.name, change.kind, change.summary, committed.serving, data))
        return Outcome(True, change.summary, committed.serving, change.notes)

    async def _build(self, slot: Slot, change: Change) -> Kit | None:
        spec = change.spec
        if spec is None or not (self._live or _unproven(slot, change)):
            return None
        if slot.revision and slot.revision.config == spec.config:
            return slot.revision.kit
        try:
            return await self._builder.build(spec)
        except FieldError as fault:
            error = await asyncio.to_thread(spec.locate, fault)
            raise ConfigError(error.file, error.line, self.workspace.loader.environment.scrub(error.message)) from None

    def _swap(self, slot: Slot, change: Change, kit: Kit | None, committed: Committed) -> None:
        """No await in here: a turn sees the old revision or the new one."""
        if change.kind not in (Kind.SELF_CHANGE, Kind.RECORD):
            slot.epoch += 1
        slot.accepted = slot.revision = None
        if change.spec and committed.serving:
            slot.accepted = Accepted(change.spec, committed.serving, change.ledger)
            if kit and self._live:
                slot.revision = Revision(change.spec, kit, committed.serving, slot.epoch, bool(change.ledger.undone))
        slot.head, slot.provisional = committed.head, committed.provisional
        slot.deferred = change.defer
        if change.from_disk:
            slot.reload_count += change.kind in (Kind.RELOAD, Kind.ROLLBACK)
            slot.error, slot.reading = None, change.reading
        # Our own writes are not news, but they may have mended a file or made the agent refer to another.
        slot.reading = slot.reading.after(committed.written) if slot.reading else None
        slot.blocked = change.owed
        unsure = change.kind is not Kind.SELF_CHANGE and not change.from_disk
        slot.look_again = bool(change.owed or change.defer or (unsure and (slot.error or len(committed.written) > 1)))
        if old := change.succeeds:
            old.accepted = old.revision = old.reading = None


def _unproven(slot: Slot, change: Change) -> bool:
    """Whether an edit that might not build is about to take the last good revision's place."""
    if not (change.from_disk and change.spec and slot.accepted):
        return False
    old, new = slot.accepted.spec.config, change.spec.config
    return (old.model, old.tools) != (new.model, new.tools)
