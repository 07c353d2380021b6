"""`ConfigReloader`: sends what each agent's files say down the pipeline, and keeps what came of it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from agentsd.changes.change import Change, Gates, Kind, Outcome, StartPhase
from agentsd.changes.file_state import FileStates, Rejected, Uncommitted, Unfinished
from agentsd.changes.pipeline.build import START_SECONDS, Transient
from agentsd.changes.pipeline.keep import may_be_secret
from agentsd.changes.pipeline.pipeline import Pipeline
from agentsd.changes.pipeline.swap import Swap
from agentsd.changes.pipeline.trial import Trial
from agentsd.changes.planners.edit import Unversionable, plan_edit, plan_resume, plan_withdrawal
from agentsd.changes.planners.rollback import plan_deferred_rollback
from agentsd.changes.reload.settle import load_settled
from agentsd.config import layout
from agentsd.config.spec import Spec
from agentsd.config.yaml_text.document import decode
from agentsd.errors import ConfigError, Unavailable
from agentsd.history.baseline import earlier_versions
from agentsd.history.sources.restore import reads
from agentsd.history.sources.source import Source
from agentsd.registry.handle import AgentHandle
from agentsd.registry.registry import Registry
from agentsd.telemetry.events import Event
from agentsd.telemetry.spans import record_change
from agentsd.util.threads import Tasks, in_thread
from agentsd_watcher import FileReading, Files, GitBusy, GitError, Moved

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 2, 300  # for files that a server's absence kept out
_PATIENCE_SECONDS = 1  # Git's locks come and go. One is worth a line only if it stays.


@dataclass(eq=False, repr=False)
class ConfigReloader:
    """Brings agents to what their files say, when it is asked to. It owns their `FileState`."""

    _pipeline: Pipeline
    _registry: Registry
    states: FileStates

    def __post_init__(self) -> None:
        self.scan_wanted = asyncio.Event()
        self._source = self._pipeline.source
        self._git = self._pipeline.git
        self._phases: dict[str, StartPhase] = {}  # of the agents that are starting
        self._installing: dict[str, Spec] = {}  # those of them that have nothing to serve but this, once installed
        self._catching_up: set[str] = set()
        self._tasks = Tasks()
        self._reconciling: dict[str, asyncio.Task[None]] = {}
        self._asked: set[str] = set()  # who was asked for since their files were last compared
        self._forced: set[str] = set()  # those of them whose files are to be read in any case
        self._pipeline.subscribe(self._on_swap)

    async def start(self, *, waits_for_packages: bool) -> None:
        """Loads all agents. Returns once each serves, is known not to, or may be left to a long installation."""
        source = self._source
        await self._git.run(source.repo.refs.break_locks_under, source.namespace)
        known = await self._git.run(source.repo.refs.under, source.serving_ref(""))
        has_fallback = known or (self._pipeline.live and source.runs_ahead)
        phase = StartPhase.RESTART if has_fallback else StartPhase.FIRST_START
        names = {*known, *layout.agent_names(await in_thread(source.names))}
        # An agent's delegates are wanted once it is known.
        while wanted := sorted(filter(self._registry.wants, names)):
            names -= set(wanted)
            self._phases |= dict.fromkeys(wanted, phase)
            left = {self._tasks.start(self._start(name)) for name in wanted}
            while left:
                done, left = await asyncio.wait(left, timeout=START_SECONDS)
                await asyncio.gather(*done)
                if not waits_for_packages and self._phases.keys() <= self._installing.keys():
                    break
        for name, spec in self._installing.items():
            state, error = self.states[name], Transient(spec.base_path, 1, "its packages are still being installed")
            state.rejected = state.rejected or Rejected(error, is_installing=True)

    async def stop(self) -> None:
        """Cancels the work that is under way."""
        await self._tasks.cancel()

    def reconcile(self, name: str, *, force: bool = False) -> asyncio.Task[None]:
        """The task that deals with an agent's files as they now are; with `force`, even if they have not changed."""
        self._asked.add(name)
        if force:
            self._forced.add(name)
        if name not in self._reconciling or self._reconciling[name].done():
            self._reconciling[name] = self._tasks.start(self._reconcile(self._registry.reserve(name)))
        return self._reconciling[name]

    def reconcile_due(self, head: str | None) -> None:
        """Reconciles the agents that have work left over, or that wait for the branch or for a retry."""
        for name, state in list(self.states.items()):
            state.look_again_if_due(head)
            if state.unfinished:
                self.reconcile(name)

    def retry_rejected(self) -> None:
        """Tries again all files that were rejected or are being judged, since a variable has a new value."""
        for name in self.busy() | {name for name, state in self.states.items() if state.rejected}:
            self._tasks.start(self._serve_if_possible(self._registry.reserve(name), force=True))

    def busy(self) -> set[str]:
        """The agents that are being reconciled."""
        return {name for name, task in self._reconciling.items() if not task.done()}

    async def _start(self, name: str) -> None:
        handle = self._registry.reserve(name)
        try:
            await self._pipeline.recall(handle)
            await self._serve_if_possible(handle)
        finally:
            del self._phases[name]
            if self._installing.pop(name, None) and (rejected := self.states[name].rejected):
                self.states[name].rejected = replace(rejected, is_installing=False)

    def _note_installation(self, handle: AgentHandle, trial: Trial) -> None:
        if trial.installs and trial.patience is None and handle.name in self._phases:
            self._installing[handle.name] = trial.spec

    async def _serve_if_possible(self, handle: AgentHandle, *, force: bool = False) -> None:
        await self.reconcile(handle.name, force=force)
        if handle.exists and handle.revision is None:
            await self._resume(handle)

    async def _resume(self, handle: AgentHandle) -> None:
        """Serves the last good revision. If that can't be built either, the error on record says why."""
        state = self.states[handle.name]
        earlier = islice(earlier_versions(self._source, handle.name), self._source.versions_tried)
        versions = iter([handle.baseline]) if handle.baseline else earlier
        while handle.revision is None and (good := await self._git.run(lambda: next(versions, None))):
            try:
                plan = partial(plan_resume, handle, state, good)
                await self._pipeline.submit(handle, plan, partial(self._note_installation, handle))
            except ConfigError as error:
                async with self._pipeline.lock(handle.name):
                    state.rejected = state.rejected or Rejected(error)
            except GitError:
                continue

    async def _catch_up(self, handle: AgentHandle) -> None:
        """Beside rejected files, builds a last good revision that does not serve, as for want of its packages."""
        state, seconds = self.states[handle.name], _FIRST_RETRY_SECONDS
        with contextlib.ExitStack() as on_exit, contextlib.suppress(ConfigError):
            on_exit.callback(self._catching_up.discard, handle.name)
            while state.rejected and handle.serving_commit != handle.commit:
                await asyncio.sleep(seconds)
                seconds = min(2 * seconds, _LAST_RETRY_SECONDS)
                with contextlib.suppress(Transient, GitError, Unavailable):
                    await self._pipeline.submit(handle, partial(plan_resume, handle, state))

    async def _reconcile(self, handle: AgentHandle) -> None:
        name, source, state = handle.name, self._source, self.states[handle.name]
        while True:
            async with self._pipeline.lock(name):
                if name in self._forced:
                    state.look_again()
                self._asked.discard(name)
                self._forced.discard(name)
                before = state.reading
                now = await in_thread(before.renewed) if before and not state.unfinished else None
                is_current = before and now and now.seen == before.seen
            if is_current:
                if name in self._asked:
                    continue
                return
            try:
                if handle.state.deferred:
                    await self._pipeline.submit(handle, partial(plan_deferred_rollback, source, handle))
                elif state.blocked_reason and handle.revision:
                    await self._require_git_at_rest()
                await self._take(handle, *await load_settled(source, name, state.reading, now))
            except Moved:
                continue
            except (GitError, OSError, ConfigError, Unavailable) as error:
                self._block(name, str(error))
            if state.unfinished and name not in self._forced:
                return  # What is left can't be done now, and a scan tries it again.

    async def _require_git_at_rest(self) -> None:
        if operation := await self._git.run(self._source.repo.refs.operation):
            raise GitBusy(operation)

    async def _take(self, handle: AgentHandle, reading: FileReading, found: Spec | ConfigError | None) -> None:
        state = self.states[handle.name]
        try:
            outcome = await self._submit_edit(handle, reading, found)
        except ConfigError as error:
            with contextlib.suppress(ConfigError):
                await self._pipeline.submit(handle, partial(plan_withdrawal, self._source, handle, state, reading))
            async with self._still_as(handle, reading):
                self._reject(handle, reading, error, await in_thread(_quoted_line, self._source, reading, error))
            if self._pipeline.live and handle.name not in self._catching_up:
                self._catching_up.add(handle.name)
                self._tasks.start(self._catch_up(handle))
            return
        if outcome is None:
            async with self._still_as(handle, reading):
                state.reading = reading
                state.rejected = state.unfinished = None

    async def _submit_edit(
        self, handle: AgentHandle, reading: FileReading, found: Spec | ConfigError | None
    ) -> Outcome | None:
        state = self.states[handle.name]
        before = state.reading

        def are_shared(files: Files) -> bool:
            others = (spec for spec in self._registry.specs() if spec.name != handle.name)
            return any(reads(spec.files, path) for spec in others for path in files)

        def plan() -> Change | None:
            change = plan_edit(self._source, handle, state, reading, found, are_shared)
            return change and replace(change, gates=Gates(phase=self._phases.get(handle.name, StartPhase.RUNNING)))

        def on_trial(trial: Trial) -> None:
            self._note_installation(handle, trial)
            if trial.gated or (trial.installs and handle.revision):
                state.reading = reading  # Other changes go on beside files on a long trial, as beside rejected ones.

        try:
            return await self._pipeline.submit(handle, plan, on_trial)
        except Exception as error:
            async with self._pipeline.lock(handle.name):
                if state.reading is reading or isinstance(error, Moved):
                    state.reading = before
            raise

    @contextlib.asynccontextmanager
    async def _still_as(self, handle: AgentHandle, reading: FileReading) -> AsyncIterator[None]:
        """Holds the agent's lock. Raises `Moved` if another change has written its files since `reading`."""
        async with self._pipeline.lock(handle.name):
            if not await in_thread(reading.is_current):
                raise Moved("the files changed meanwhile")
            yield

    def _reject(self, handle: AgentHandle, reading: FileReading, error: ConfigError, line: str | None) -> None:
        state = self.states[handle.name]
        is_fresh = not state.reading or state.reading.seen != reading.seen
        is_still_transient = isinstance(state.error, Transient) and isinstance(error, Transient)
        is_repeat = is_still_transient or str(error) == str(state.error)
        seconds: float = _FIRST_RETRY_SECONDS
        if state.rejected and state.rejected.retry_seconds and not is_fresh:
            seconds = min(2 * state.rejected.retry_seconds, _LAST_RETRY_SECONDS)
        state.reading = reading
        retry_at = time.monotonic() + seconds if isinstance(error, Transient) else None
        state.rejected = Rejected(error, line, seconds, retry_at)
        state.unfinished = Unfinished() if isinstance(error, Unversionable) else None
        if is_fresh or not is_repeat:
            commit = handle.serving_commit
            record_change(handle.name, "rejected", commit, reading.age(), failed=True)
            self._pipeline.events.publish(Event(handle.name, "rejected", str(error), commit, error.as_dict()))

    def _on_swap(self, done: Swap) -> None:
        state, change, committed = self.states[done.handle.name], done.change, done.committed
        state.uncommitted = Uncommitted(committed.head) if committed.is_snapshot else None
        if change.from_disk:
            state.rejected = None
            state.reading = change.reading
        if done.error:
            state.rejected = Rejected(done.error)
        # Our own writes are not news, but they may have mended a file or made the agent refer to another.
        state.reading = state.reading and state.reading.after(committed.written)
        may_be_news = change.kind is not Kind.SELF_CHANGE and not change.from_disk
        is_unsure = may_be_news and (state.rejected or len(committed.written) > 1)
        blocked_reason = change.git.blocked_reason
        has_work = blocked_reason or change.git.is_deferred or done.error or is_unsure
        state.unfinished = Unfinished(blocked_reason) if has_work else None
        if change.succeeds:
            self.states[change.succeeds.name].reading = None

    def _block(self, name: str, why: str) -> None:
        state = self.states[name]
        if state.blocked_reason != why:
            state.unfinished = Unfinished(why)
            self.scan_wanted.set()  # The scan is what tries again, and it may be in a long sleep.
            self._tasks.start(self._announce(name, why))

    async def _announce(self, name: str, why: str) -> None:
        await asyncio.sleep(_PATIENCE_SECONDS)
        if self.states[name].blocked_reason == why:
            self._pipeline.events.publish(Event(name, "waiting", why))


def _quoted_line(source: Source, reading: FileReading, error: ConfigError) -> str | None:
    """The line that an error points to. A file that may hold a secret anywhere is not quoted."""
    data = reading.seen.get(error.file)
    if not isinstance(data, bytes) or not error.line or may_be_secret(source, error.file, data):
        return None
    return "".join(decode(error.file, data).split("\n")[error.line - 1 : error.line])[:400] or None
