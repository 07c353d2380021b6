"""What happens when an agent's turns fail or loop: a suspension, or a rollback."""

import contextlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from agentsd.changes.operations import Operations
from agentsd.changes.planners.rollback import Rollback
from agentsd.conversation.turn import Turn
from agentsd.errors import AgentsdError, ProviderError, Refusal, TurnError
from agentsd.governance.suspensions import Suspensions
from agentsd.registry.handle import AgentHandle
from agentsd.telemetry.events import Event
from agentsd.util.text import one_line, well_formed

_BAD_REQUEST = (400, 413, 422)


_WRONG_KEY_OR_MODEL = (401, 404)

_Side = tuple[str, bool]  # an agent, and whether it is its stable side


class Looping(TurnError):
    """The model kept making the same tool call."""


def _is_providers_fault(error: TurnError) -> bool:
    return isinstance(error, ProviderError) and (error.is_outage or error.status in _WRONG_KEY_OR_MODEL)


@dataclass(eq=False, repr=False)
class HealthMonitor:
    """Counts each agent's failed turns, and acts on them as its `health` section says."""

    _suspensions: Suspensions
    _operations: Operations
    _scrub: Callable[[str], str]

    def __post_init__(self) -> None:
        self._failures: dict[_Side, set[object]] = defaultdict(set)
        self._failing_on: dict[_Side, str] = {}

    def on_event(self, event: Event) -> None:
        """Begins an agent's count afresh when it is suspended."""
        if event.kind == "suspended":
            self._failures.pop((event.agent, True), None)

    async def after_turn(self, handle: AgentHandle, turn: Turn, commit: str, error: AgentsdError | None) -> None:
        """Counts a failure, and acts once one side has too many in a row. Only the stable side suspends an agent."""
        rules = handle.baseline.spec.base.health if handle.baseline else None
        stable = handle.state.stable
        is_stable = stable is None or (commit == stable.commit and handle.revision_for(turn) is stable)
        side = handle.name, is_stable
        if rules is None or error is None:
            self._failures.pop(side, None)
            return
        if not isinstance(error, TurnError) or self._suspensions.suspension(handle):
            return
        # A visitor can make a model loop, refuse or overflow, and must not stop the agent for everyone by that.
        is_visitor = turn.is_visitors
        if is_visitor and not _is_providers_fault(error):
            return
        undoes = rules.on_failure == "rollback" and not handle.parent
        if undoes:
            # Only what failed on the revision that serves, and not for an outage, is evidence against it.
            serves = commit in (handle.commit, stable and stable.commit)
            if not serves or (isinstance(error, ProviderError) and error.status not in _BAD_REQUEST):
                return
            if self._failing_on.get(side) != commit:
                self._failing_on[side] = commit
                self._failures.pop(side, None)
        failures = self._failures[side]
        failures.add((turn.owner or turn.conversation) if is_visitor else object())  # A visitor counts once.
        if isinstance(error, Looping):
            evidence = str(error)
        elif len(failures) >= rules.max_consecutive_failures:
            evidence = f"{len(failures)} turns in a row failed; the last: {error}"
        else:
            return
        if undoes and commit == handle.commit and await self._undo(handle, commit, evidence):
            return
        if not is_stable:
            failures.clear()  # A failing candidate is for its rollout to abort.
        else:
            is_outage = isinstance(error, ProviderError) and error.is_outage
            await self._suspensions.suspend(handle, evidence, "health", rules.resume_after, outage=is_outage)

    async def _undo(self, handle: AgentHandle, commit: str, evidence: str) -> bool:
        """Whether `commit` has stopped serving, by this rollback or by another turn's."""
        reason = f"On {commit[:12]}, {one_line(well_formed(self._scrub(evidence)))}"
        with contextlib.suppress(Refusal):
            await self._operations.rollback(
                handle, Rollback(last=True, by="health", reason=reason, automatic=True, blamed=commit)
            )
        return handle.commit != commit
