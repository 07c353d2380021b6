"""The pipeline's gate: every check must hold, and no eval may lose."""

import contextlib
import logging
from dataclasses import dataclass

from agentsd.agent.revision import Resources
from agentsd.changes.change import Change, Kind
from agentsd.checks.judge_model import JudgeModel
from agentsd.checks.runner import CheckRunner
from agentsd.checks.side_revisions import SideRevisions, stand_in
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, FieldError, Unreachable
from agentsd.evals.comparison import Comparison
from agentsd.evals.runner import CaseRunner
from agentsd.evals.sign_test import verdict_of
from agentsd.history.evidence import (
    EvalComparison,
    EvalFigures,
    Evidence,
    EvidenceNote,
    figures_line,
    keep_evidence,
    recorded_reason,
)
from agentsd.history.sides.state import Sides
from agentsd.registry.handle import AgentHandle
from agentsd.util.threads import in_thread

log = logging.getLogger(__name__)


@dataclass(eq=False, repr=False)
class Gate:
    """Tries what a change would serve. The agent reads why its own change fails, so that gives no answer away."""

    _revisions: SideRevisions

    async def __call__(self, handle: AgentHandle, change: Change, resources: Resources) -> EvidenceNote | None:
        """The evidence for the change. Raises `FieldError` if it fails, or `Unreachable` if that can't be told."""
        services, evals = self._revisions.services, list[EvalComparison]()
        await self.run(handle.baseline.sides if handle.baseline else None, change, resources, evals)
        if not (evals and change.takes_evidence):
            return None
        reason = recorded_reason(change.reason, services.governor.scrub) or change.summary
        return await keep_evidence(services.store.evals, Evidence(reason=reason, evals=evals), _turn_of(change))

    async def run(self, sides: Sides | None, change: Change, resources: Resources, found: list[EvalComparison]) -> None:
        """Runs the checks and evals, and raises as above. Each comparison goes into `found`, even one that fails."""
        spec, services = change.served, self._revisions.services
        assert spec
        candidate = stand_in(spec, "candidate", resources)
        judge = JudgeModel.of(self._revisions.builder, spec, sides.stable if sides else None)
        if spec.base.gate != "none":
            runner = CheckRunner(services, judge, services.governor.budget(candidate))
            await require_checks(runner, candidate, by_agent=change.kind is Kind.SELF_CHANGE)
        if spec.cases and sides:
            await self._compare(sides.latest, candidate, judge, change, found)

    async def _compare(
        self, old: Spec, candidate: AgentHandle, judge: JudgeModel, change: Change, found: list[EvalComparison]
    ) -> None:
        spec = candidate.serving().spec
        runner = CaseRunner(self._revisions, spec, judge)
        async with contextlib.AsyncExitStack() as stack:
            try:
                serving = await stack.enter_async_context(self._revisions.built(old, "before"))
            except ConfigError as error:
                raise Unreachable(
                    ("evals",), f"could not check the evals, as what serves can't be built: {error}"
                ) from None
            before, after = await runner.subject(serving), await runner.subject(candidate, _turn_of(change))
            if before.fingerprint == after.fingerprint:
                return
            await stack.enter_async_context(runner.running())
            for name, cases in (old if change.gates.is_draft else spec).cases.items():
                comparison = Comparison(spec.name, name, spec.base.evals[name].holdout)
                figures = await comparison.run(runner, before, after, cases)
                found.append(comparison.with_differences(figures))
                if spec.base.gate != "none" and change.kind is Kind.SELF_CHANGE:
                    _require_no_loss(comparison, figures)
                elif spec.base.gate != "none":
                    await in_thread(_require_not_worse, figures)


def _turn_of(change: Change) -> str | None:
    return change.cause.self_change[0] or None if change.cause.self_change else None


async def require_checks(runner: CheckRunner, candidate: AgentHandle, *, by_agent: bool = False) -> None:
    """Runs a candidate's checks. Raises `FieldError` if one fails, or `Unreachable` if one could not be run."""
    unchecked = None
    async with contextlib.aclosing(runner.results(candidate, candidate.serving().spec.base.checks)) as results:
        async for check, result in results:
            reason = result.hint if by_agent else result.reason
            if result.state == "failed":
                raise FieldError(("checks", check), f"the check {check} failed: {reason}")
            if result.state == "error" and not unchecked:
                unchecked = Unreachable(("checks", check), f"could not check {check}: {reason}")
    if unchecked:
        raise unchecked


def _require_no_loss(comparison: Comparison, figures: EvalFigures) -> None:
    """Its errors are for the agent, so they have no count that includes a held-out case, and no provider's words."""
    name, lead = figures["name"], len(figures["fixed"]) - len(figures["broken"])
    if lead + figures["unchecked"] < 0:
        counts = "of the {cases} that are not held out, it fixes {fixed} and breaks {broken}".format_map(
            comparison.open
        )
        raise FieldError(("evals", name), f"the change breaks more cases of the eval {name} than it fixes; {counts}")
    if lead < figures["unchecked"]:
        log.warning("%s: could not check the eval %s: %s", figures["agent"], name, figures["why_unchecked"])
        raise Unreachable(("evals", name), f"could not check the eval {name}; the daemon's log has the cause")


def _require_not_worse(figures: EvalFigures) -> None:
    name, fixed, broken = figures["name"], len(figures["fixed"]), len(figures["broken"])
    if figures["verdict"] == "worse":
        raise FieldError(("evals", name), f"the eval {figures_line(figures)}")
    if verdict_of(fixed, broken + figures["unchecked"], 0, figures["level"]) == "worse" and figures["unchecked"]:
        raise Unreachable(("evals", name), f"could not check the eval {name}: {figures['why_unchecked']}")
