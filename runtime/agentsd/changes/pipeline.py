"""The one way in which an agent changes: validate, permit, build, prove, commit, swap, drain."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable

from agentsd.agent.builder import Builder, Parts
from agentsd.agent.revision import Kit
from agentsd.changes.change import Change, Kind, Outcome, Propose
from agentsd.changes.commit import commit
from agentsd.changes.permit import permit
from agentsd.changes.slot import Slot
from agentsd.changes.swap import swap
from agentsd.changes.workspace import Workspace
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, FieldError, Unreachable
from agentsd.events import Event, Events
from agentsd.text import one_line
from agentsd.threads import Tasks, Worker
from agentsd_watcher import Moved, Reading

# How long a change that no server can refuse waits for one all the same, so that the next turn has its tools.
_START_SECONDS, _ROLLBACK_SECONDS = 10, 2
_RECHECK_SECONDS = 0.25

_Trial = tuple[Spec, Parts, Reading | None]


class Transient(ConfigError):
    """The same files may pass later."""


class Pipeline:
    """Unless it is `live` it changes files and commits and runs nothing, as a command does where no daemon runs."""

    def __init__(self, workspace: Workspace, git: Worker, builder: Builder, events: Events, *, live: bool) -> None:
        self.workspace, self.git, self.events = workspace, git, events
        self.starting = True  # A server that is down now does not keep its agent from serving.
        self.on_swap: list[Callable[[Slot], None]] = []
        self._builder, self._live = builder, live
        self._tasks = Tasks()

    async def submit(self, slot: Slot, propose: Propose) -> Outcome | None:
        """None if there was nothing to do. A caller that is cancelled leaves no change half made."""
        proven: set[Hashable] = set()
        with contextlib.ExitStack() as trials:
            while isinstance(found := await self._tasks.finish(self._run(slot, propose, proven)), tuple):
                # A trial can take long, so it runs outside the lock, and the change is planned again afterwards.
                spec, parts, reading = found
                async with self._located(spec):
                    kit = await self._builder.build(spec)
                    trials.callback(kit.release)
                    await _while_current(reading, self._builder.prove(spec, kit, parts))
                proven.update(parts)
        return found

    async def drain(self) -> None:
        await self._tasks.drain()

    async def _run(self, slot: Slot, propose: Propose, proven: set[Hashable]) -> Outcome | _Trial | None:
        async with slot.lock:
            change = await self.git.run(propose)
            if change is None:
                return None
            permit(slot, change)
            if change.spec and (parts := self._unproven(slot, change, proven)):
                return change.spec, parts, change.reading if change.from_disk else None
            async with self._built(slot, change) as kit:
                committed = await self.git.run(commit, self.workspace, slot, change)
                swap(slot, change, kit if self._live else None, committed, self._builder)
            for listener in self.on_swap:
                for each in filter(None, (change.succeeds, slot)):
                    listener(each)
        if change.summary:
            data = {"notes": list(change.notes), "snapshot": committed.provisional}
            self.events.publish(Event(slot.name, change.kind, change.summary, committed.serving, data))
        if kit and self._live and change.kind in (Kind.START, Kind.ROLLBACK, Kind.PROMOTE, Kind.RENAME):
            await kit.servers_tried(_START_SECONDS if change.kind is Kind.START else _ROLLBACK_SECONDS)
        return Outcome(True, change.summary, committed.serving, change.notes)

    def _unproven(self, slot: Slot, change: Change, proven: set[Hashable]) -> Parts:
        """What is new in an edit or a self-change. A rollback is never put on trial."""
        if change.spec is None or change.kind not in (Kind.START, Kind.RELOAD, Kind.SELF_CHANGE):
            return {}
        if change.commit or not (self._live or slot.accepted):
            return {}
        known = {*proven, *(self._builder.parts(slot.accepted.spec) if slot.accepted else ())}
        new = {key: part for key, part in self._builder.parts(change.spec).items() if key not in known}
        return {key: part for key, part in new.items() if not (self.starting and part.section == "mcp_servers")}

    @contextlib.asynccontextmanager
    async def _built(self, slot: Slot, change: Change) -> AsyncIterator[Kit | None]:
        spec, serving = change.spec, slot.revision
        if spec is None or not (self._live or _might_not_build(slot, change)):
            yield None
        elif serving and (serving.spec.base, serving.spec.overlay.entries) == (spec.base, spec.overlay.entries):
            yield serving.kit
        else:
            async with self._located(spec):
                kit = await self._builder.build(spec)
            try:
                yield kit
            finally:
                kit.release()

    @contextlib.asynccontextmanager
    async def _located(self, spec: Spec) -> AsyncIterator[None]:
        try:
            yield
        except FieldError as fault:
            error = await asyncio.to_thread(spec.locate, fault)
            message = one_line(self.workspace.loader.environment.scrub(error.message), 800)
            raise (Transient if isinstance(fault, Unreachable) else ConfigError)(
                error.file, error.line, message
            ) from None


async def _while_current(reading: Reading | None, trial: Coroutine[None, None, None]) -> None:
    """Raises `Moved` once the files on trial have changed, so that a server that hangs holds up no later edit."""
    task = asyncio.create_task(trial)
    try:
        while not (await asyncio.wait([task], timeout=_RECHECK_SECONDS))[0]:
            if reading and not await asyncio.to_thread(reading.holds):
                raise Moved("the files changed during their trial")
        task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def _might_not_build(slot: Slot, change: Change) -> bool:
    """Whether such an edit is about to take the last good revision's place."""
    if not (change.from_disk and change.spec and slot.accepted):
        return False
    old, new = slot.accepted.spec.base, change.spec.base
    return (old.tools, [*old.connection_settings()]) != (new.tools, [*new.connection_settings()])
