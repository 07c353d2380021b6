"""What happens when an agent's turns fail or loop: a suspension, or a rollback."""

import contextlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from agentsd.agent.turn import Turn
from agentsd.changes.operations import Operations
from agentsd.changes.planners.rollback import Rollback
from agentsd.errors import AgentsdError, ProviderError, Refusal, TurnError
from agentsd.governance.suspensions import Suspensions
from agentsd.registry.handle import AgentHandle
from agentsd.telemetry.events import Event
from agentsd.util.text import one_line, well_formed

_BAD_REQUEST = (400, 413, 422)


_WRONG_KEY_OR_MODEL = (401, 404)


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
        self._failures: dict[str, set[object]] = defaultdict(set)
        self._failing_on: dict[str, str] = {}

    def on_event(self, event: Event) -> None:
        """Begins an agent's count afresh when it is suspended."""
        if event.kind == "suspended":
            self._failures.pop(event.agent, None)

    async def after_turn(self, handle: AgentHandle, turn: Turn, commit: str, error: AgentsdError | None) -> None:
        """Counts a failure, and acts once there are too many in a row."""
        rules = handle.baseline.spec.base.health if handle.baseline else None
        if rules is None or error is None:
            self._failures.pop(handle.name, None)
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
            if commit != handle.commit or (isinstance(error, ProviderError) and error.status not in _BAD_REQUEST):
                return
            if self._failing_on.get(handle.name) != commit:
                self._failing_on[handle.name] = commit
                self._failures.pop(handle.name, None)
        failures = self._failures[handle.name]
        failures.add((turn.owner or turn.conversation) if is_visitor else object())  # A visitor counts once.
        if isinstance(error, Looping):
            evidence = str(error)
        elif len(failures) >= rules.max_consecutive_failures:
            evidence = f"{len(failures)} turns in a row failed; the last: {error}"
        else:
            return
        if not (undoes and await self._undo(handle, commit, evidence)):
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
