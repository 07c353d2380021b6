"""Runs the rollouts of all agents: puts each turn on its side, and sends each verdict down the pipeline."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from agentsd.changes.change import Outcome
from agentsd.changes.operations import Operations
from agentsd.changes.pipeline.peers import Peers
from agentsd.changes.pipeline.swap import Swap
from agentsd.changes.planners.verdict import Verdict
from agentsd.config.schema.rollout import RolloutConfig
from agentsd.conversation.request import Origin
from agentsd.conversation.turn import Turn
from agentsd.errors import AgentsdError, NotFound
from agentsd.governance.governor import Governor
from agentsd.history.commit_diffs import FileDiffs
from agentsd.history.sides.state import Rollout
from agentsd.registry.handle import AgentHandle
from agentsd.rollouts.evidence import Decision, RolloutProgress
from agentsd.rollouts.running_rollout import Evidence, RolloutStatus, RunningRollout, TimelinePoint
from agentsd.rollouts.scoring import Scorer, outcome_of
from agentsd.rollouts.status import RolloutSides, describe_rollout, diff_of_sides
from agentsd.store.rollout_units import RolloutUnits
from agentsd.store.rollouts import EndedTurn
from agentsd.store.store import Store
from agentsd.telemetry.events import Event
from agentsd.util.shapes import shaped_like
from agentsd.util.threads import Tasks, in_thread

_LOOK_SECONDS = 0.25


class _RolloutDetails(FileDiffs, RolloutSides):
    id: str
    """Send it as `expect` to finish or abort just this rollout."""
    held: list[str]
    """The values and files of aborted edits, which keep their stable versions."""
    settings: Annotated[dict[str, Any], shaped_like(RolloutConfig)]


class HeldRollout(_RolloutDetails):
    """An edit whose rollout was aborted, and which is held back."""

    state: Literal["held"]


class RunningRolloutDict(_RolloutDetails, Evidence):
    """A rollout that is under way, with its diff and its evidence."""

    state: Literal["running"]
    progress: RolloutProgress
    timeline: list[TimelinePoint]
    """Oldest first."""


@dataclass(eq=False, repr=False)
class Rollouts:
    """The rollouts that are under way. Git says which they are, and the store has their evidence."""

    _store: Store
    _operations: Operations
    _governor: Governor
    _peers: Peers
    _longest_turn: float

    def __post_init__(self) -> None:
        self._running: dict[str, RunningRollout] = {}  # by id
        self._watched: set[tuple[AgentHandle, str]] = set()
        self._opening = asyncio.Lock()
        self._scorer = Scorer(self._store, self._governor)
        self._tasks = Tasks()

    async def close(self) -> None:
        """Stops looking, and stores how the last turns ended."""
        await self._tasks.cancel()
        for running in self._running.values():
            with contextlib.suppress(AgentsdError):
                await running.units.save()

    def on_swap(self, done: Swap) -> None:
        """Begins to watch an agent's rollout."""
        handle, rollout = done.handle, _under_way(done.handle)
        if rollout and (handle, rollout.id) not in self._watched:
            self._watched.add((handle, rollout.id))
            self._tasks.start(self._watch(handle, rollout))
            if done.change.summary and done.change.kind not in ("start", "rename"):  # The others only take it up.
                self._publish(handle, "rollout_began", f"rolling out, beside the stable {rollout.stable[:7]}")

    @contextlib.asynccontextmanager
    async def taking_part(self, handle: AgentHandle, turn: Turn) -> AsyncIterator[None]:
        """Puts the turn that the block runs on its side of a rollout, and notes how it ends."""
        rollout, request = handle.state.rollout, turn.request
        is_confirmed = bool(request.call and request.resumes)  # It goes on with a turn, on the side that began that.
        if request.wants_stable:
            yield
            return
        if rollout and (request.wants_candidate or await self._made_it(handle, rollout, turn)):
            turn.candidate_of = rollout.id
            if not (is_confirmed and request.wants_candidate and turn.is_visitors):
                yield
                return
        name = f"user {turn.user}" if turn.user else turn.conversation
        is_unscored = turn.is_handed_off or not request.use_tools or (request.call and not is_confirmed)
        if not (rollout and name) or rollout.is_aborted or is_unscored:
            yield
            return
        running = await self._open(handle, rollout)
        if running.is_condemned:
            yield
            return
        unit, error = running.unit_of(name), None
        running.running[unit] += 1
        on_candidate = False
        try:
            on_candidate = await running.units.is_on_candidate(unit, running.decision.percent / 100)
            if not is_confirmed:
                turn.candidate_of = rollout.id if on_candidate else None
            yield
        except BaseException as raised:
            error = raised
            raise
        finally:
            is_vouched_for = bool(turn.user) or turn.origin is Origin.OPERATOR
            outcome = outcome_of(request, error)
            ended = EndedTurn(rollout.id, unit, turn.id, outcome, on_candidate, is_vouched_for, time.time())
            running.running -= Counter([unit])
            if on_candidate == bool(turn.candidate_of):
                await running.units.add_turn(ended)

    async def end(self, handle: AgentHandle, by: str, *, finishes: bool, expect: str | None = None) -> Outcome:
        """Finishes or aborts an agent's rollout, on a person's word. `expect` is the id of the one that they saw."""
        rollout, why = handle.baseline.rollout if handle.baseline else None, "A person has decided."
        if rollout and not rollout.is_aborted:
            why = (await self._open(handle, rollout)).evidence(why)
        elif rollout:  # A held edit is tried first, and a new candidate that comes meanwhile is not what they meant.
            expect, why = expect or rollout.id, "A person has given it to everyone, although its rollout was aborted."
        return await self._commit(handle, Verdict(finishes, why, by or "a person", expect))

    def status(self, handle: AgentHandle) -> RolloutStatus | None:
        """An agent's rollout that is under way, with its evidence."""
        found = describe_rollout(handle)
        if found and (rollout := _under_way(handle)):
            running = self._running.get(rollout.id) or self._fresh(handle, rollout, 0)
            return {**found, **running.report()}
        return found

    async def details(self, handle: AgentHandle) -> RunningRolloutDict | HeldRollout:
        """A rollout that is under way or held, with its diff and its evidence over time. Raises `NotFound`."""
        baseline = handle.baseline
        if baseline is None or baseline.rollout is None:
            raise NotFound(f"no change of {handle.name} is being rolled out")
        rollout, config = baseline.rollout, _config(handle)
        running = None if rollout.is_aborted else self._running.get(rollout.id) or self._fresh(handle, rollout, 0)
        diffs = await in_thread(diff_of_sides, baseline.sides)
        found: _RolloutDetails = {
            "id": rollout.id,
            "stable": rollout.stable,
            "candidate": baseline.commit,
            "held": baseline.sides.held,
            "settings": config.model_dump(mode="json"),
            **diffs,
        }
        if running is None:
            return {**found, "state": "held"}
        progress, timeline = running.decision.progress(), running.timeline.report()
        return {**found, "state": "running", **running.report(), "progress": progress, "timeline": timeline}

    async def _made_it(self, handle: AgentHandle, rollout: Rollout, turn: Turn) -> bool:
        """True in the conversation whose self-change is the candidate."""
        if rollout.is_aborted or not (rollout.turn and turn.conversation):
            return False
        if turn.owner:
            return rollout.conversation == await self._store.conversations.alias(handle.name, turn.conversation)
        return rollout.conversation == turn.conversation.strip()

    async def _open(self, handle: AgentHandle, rollout: Rollout) -> RunningRollout:
        if rollout.id not in self._running:
            async with self._opening:
                if rollout.id not in self._running:
                    rated_share = await self._store.rollouts.begin(rollout.id, handle.name, rollout.began)
                    running = self._fresh(handle, rollout, rated_share)
                    await running.catch_up(_config(handle))
                    self._running[rollout.id] = running
        return self._running[rollout.id]

    def _fresh(self, handle: AgentHandle, rollout: Rollout, rated_share: float) -> RunningRollout:
        decision = Decision(_config(handle), rated_share)
        units = RolloutUnits(self._store.database, rollout.id, self._longest_turn)
        return RunningRollout(rollout, rated_share, decision, self._store, units)

    async def _watch(self, handle: AgentHandle, rollout: Rollout) -> None:
        while (current := _under_way(handle)) and current.id == rollout.id:
            with contextlib.suppress(AgentsdError):  # Git is busy or the database is away. The next look tries again.
                await self._look(handle, await self._open(handle, rollout))
            await asyncio.sleep(_LOOK_SECONDS)
        self._watched.discard((handle, rollout.id))
        if handle.revision:  # Otherwise it was renamed, or can't serve on this node, and the rollout goes on.
            self._running.pop(rollout.id, None)
            with contextlib.suppress(AgentsdError):
                await self._store.rollouts.drop(rollout.id)

    async def _look(self, handle: AgentHandle, running: RunningRollout) -> None:
        config, percent = _config(handle), running.decision.percent
        is_busy = running.units.unsaved_turns or running.running
        if is_busy or time.time() >= running.next_look or config != running.decision.config:
            await running.units.save()
            async with self._peers.lock("scoring"):
                await running.catch_up(config)
                known = running.decision.percent
                await running.score(handle, self._scorer)
                await running.catch_up(config)
            if running.decision.percent not in (percent, known):
                self._publish(handle, "rollout_step", f"{running.decision.percent:g}% now get the candidate")
        if verdict := running.verdict():
            await self._commit(handle, verdict)

    async def _commit(self, handle: AgentHandle, verdict: Verdict) -> Outcome:
        outcome = await self._operations.end_rollout(handle, verdict)
        why = verdict.evidence.partition("\n")[0]
        kind = "rollout_finished" if verdict.finishes else "rollout_aborted"
        self._publish(handle, kind, f"{outcome.message}: {why}", by=verdict.by)
        return outcome

    def _publish(self, handle: AgentHandle, kind: str, message: str, **data: str) -> None:
        self._governor.events.publish(Event(handle.name, kind, message, handle.commit, data))


def _under_way(handle: AgentHandle) -> Rollout | None:
    rollout = handle.state.rollout
    return None if rollout is None or rollout.is_aborted else rollout


def _config(handle: AgentHandle) -> RolloutConfig:
    return (handle.baseline.spec.base.rollout if handle.baseline else None) or RolloutConfig()
