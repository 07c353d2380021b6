"""The one way in which an agent changes: plan, keep, permit, rollout, trial, approval, build, commit, swap."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

from agentsd.agent.resolved_values import changed_values
from agentsd.changes.change import Change, Kind, Outcome, Planner
from agentsd.changes.pipeline.build import START_SECONDS, BuildStage, blaming_holds
from agentsd.changes.pipeline.commit import Committed, commit
from agentsd.changes.pipeline.keep import with_kept_files
from agentsd.changes.pipeline.peer_change import only_edits_the_base, peer_change
from agentsd.changes.pipeline.peers import Peers
from agentsd.changes.pipeline.permit import permit
from agentsd.changes.pipeline.ref_batch import RefBatch
from agentsd.changes.pipeline.rollout import may_have_sides, with_sides
from agentsd.changes.pipeline.swap import Swap, set_baseline, swap, swap_resources
from agentsd.changes.pipeline.trial import Gate, Trial, TrialStage
from agentsd.errors import ConfigError
from agentsd.history.baseline import last_served
from agentsd.history.sources.source import Source
from agentsd.registry.handle import AgentHandle
from agentsd.telemetry.events import ADOPTED, Event, Events
from agentsd.telemetry.spans import record_change
from agentsd.util.threads import Tasks, Worker

T = TypeVar("T")
_QUIET_SECONDS = 3  # An installation that takes longer is announced.
_ROLLBACK_SECONDS = 2  # as `START_SECONDS`, for a change that a person waits for


class ApprovalStage(Protocol):
    """Holds back the changes that wait for a person."""

    async def admit(self, handle: AgentHandle, change: Change) -> Outcome | None:
        """The answer if this change waits already. Raises `Refusal` if it may not be proposed."""

    async def propose(self, handle: AgentHandle, change: Change) -> Outcome:
        """Records the change as a proposal, in place of the commit stage."""


@dataclass(eq=False, repr=False)
class Pipeline:
    """Takes changes through the stages, one at a time for each agent."""

    source: Source
    git: Worker
    events: Events
    peers: Peers
    _build: BuildStage
    _gate: Gate
    _approval: ApprovalStage

    def __post_init__(self) -> None:
        self.live = self._build.live
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._listeners: list[Callable[[Swap], None]] = []
        self._tasks = Tasks()
        self._ref_batch = RefBatch(self.source.repo.refs, self.git)

    def subscribe(self, listener: Callable[[Swap], None]) -> Callable[[], None]:
        """Calls `listener` at each swap, under the agent's lock. Returns the function that unsubscribes."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def lock(self, name: str) -> asyncio.Lock:
        """The lock that an agent's change holds from its plan to its swap."""
        return self._locks[name]

    async def submit(
        self, handle: AgentHandle, planner: Planner, on_trial: Callable[[Trial], None] | None = None
    ) -> Outcome | None:
        """Makes a change, or returns None if there is none to make. A cancelled caller leaves nothing half made.

        `on_trial` is called, under the lock, before each trial.
        """
        begun = time.monotonic()
        with contextlib.closing(TrialStage(self._build, self._gate)) as trials:
            while True:
                result = await self._tasks.finish(self._run_stages(handle, planner, trials, on_trial, begun))
                if not isinstance(result, Trial):
                    return result
                with blaming_holds(result.sides), self._told_if_slow(handle, result):
                    await trials.run(handle, result)  # It can take long, so it is unlocked, and planned again after.

    @contextlib.contextmanager
    def _told_if_slow(self, handle: AgentHandle, trial: Trial) -> Iterator[None]:
        with contextlib.ExitStack() as on_exit:
            if trial.installs:
                event = Event(handle.name, "waiting", "its packages are being installed")
                on_exit.callback(
                    asyncio.get_running_loop().call_later(_QUIET_SECONDS, self.events.publish, event).cancel
                )
            yield

    async def _run_stages(
        self,
        handle: AgentHandle,
        planner: Planner,
        trials: TrialStage,
        on_trial: Callable[[Trial], None] | None,
        begun: float,
    ) -> Outcome | Trial | None:
        async with self.peers.lock("change"), self.lock(handle.name):
            change = await self.git.run(self._plan, handle, planner)
            if change is None:
                return None
            permit(handle, change)
            if change.gates.needs_approval and (waiting := await self._approval.admit(handle, change)):
                return waiting
            if may_have_sides(handle, change):
                change = await self.git.run(with_sides, self.source, handle, change)
            if trial := trials.needed(handle, change):
                if on_trial:
                    on_trial(trial)
                return trial
            change = trials.with_evidence(change)
            if change.gates.needs_approval:
                return await self._approval.propose(handle, change)
            async with self._build.built(handle, change) as built:
                committed = await self._commit(handle, change)
                swap(handle, change, built, committed, self._build.builder)
                self._notify(Swap(handle, change, committed))
        return await self._announce(handle, change, committed, begun)

    def _plan(self, handle: AgentHandle, planner: Planner) -> Change | None:
        change = planner()
        return change and with_kept_files(self.source, handle, change)

    async def _commit(self, handle: AgentHandle, change: Change) -> Committed:
        committed, move = await self.git.run(commit, self.source, handle, change)
        if move:
            await self._ref_batch.apply(move)
        return committed

    async def adopt(self, handle: AgentHandle) -> None:
        """Runs the build and swap stages for a change that a peer has committed."""
        async with self.lock(handle.name):
            change, committed = await self.git.run(peer_change, self.source, handle)
            error = None
            try:
                async with self._build.built(handle, change) as built:
                    swap(handle, change, built, committed, self._build.builder)
            except ConfigError as failure:
                error = failure
                if only_edits_the_base(handle, committed):
                    set_baseline(handle, committed.baseline, deferred=change.git.is_deferred)
                else:
                    swap(handle, change, None, committed, self._build.builder)
            self._notify(Swap(handle, change, committed, error))
        self.events.publish(Event(handle.name, ADOPTED, "a change from another node", handle.serving_commit))

    def changed_values(self, handle: AgentHandle) -> list[str]:
        """The variables and files whose values have changed since a side of the agent was built."""
        environment = self.source.loader.environment
        return sorted({name for revision in handle.revisions for name in changed_values(revision, environment)})

    async def rebuild(self, handle: AgentHandle) -> None:
        """Runs the build and swap stages for each side whose values have changed. Raises `ConfigError`.

        Nothing is committed, and no peer is told, since each has files of its own. The stable side goes first.
        """
        for revision in reversed(handle.revisions):
            is_serving = any(each is revision for each in handle.revisions)
            if is_serving and changed_values(revision, self.source.loader.environment):
                # As in a trial, servers connect outside the lock.
                async with self._build.rebuilt(revision) as resources, self.lock(handle.name):
                    swap_resources(handle, revision.resources, resources, self._build.builder)

    async def recall(self, handle: AgentHandle) -> None:
        """Takes what served before this start as the agent's baseline."""
        source = self.source
        baseline = await self.git.run(last_served, source, handle.name)
        pending = await self.git.run(source.repo.refs.read, source.pending_ref(handle.name))
        set_baseline(handle, baseline, deferred=bool(baseline and pending))

    async def move_refs(self, work: Callable[[], T]) -> T:
        """Runs work on the git thread that moves shared refs, and changes no agent."""

        async def locked() -> T:
            async with self.peers.lock("change"):
                return await self.git.run(work)

        return await self._tasks.finish(locked())

    async def drain(self) -> None:
        """Waits for the changes that are under way."""
        await self._tasks.drain()

    def _notify(self, done: Swap) -> None:
        for listener in list(self._listeners):
            listener(done)

    async def _announce(self, handle: AgentHandle, change: Change, committed: Committed, begun: float) -> Outcome:
        serving = committed.baseline.commit if committed.baseline else None
        if change.summary:
            seconds = round(time.monotonic() - begun, 4)
            record_change(handle.name, str(change.kind), serving, seconds)
            details = {"notes": list(change.notes), "snapshot": committed.is_snapshot, "seconds": seconds}
            by = {"by": change.by} if change.by else {}
            self.events.publish(Event(handle.name, change.kind, change.summary, serving, details | by))
        if handle.revision and change.kind in (Kind.START, Kind.ROLLBACK, Kind.PROMOTE, Kind.RENAME):
            patience = START_SECONDS if change.kind is Kind.START else _ROLLBACK_SECONDS
            await handle.revision.resources.servers_tried(patience)
        return Outcome(True, change.summary, serving, change.notes)
