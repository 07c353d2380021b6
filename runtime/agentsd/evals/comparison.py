"""Compares two revisions on the cases of one eval."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from agentsd.checks.runner import Checked
from agentsd.config.cases.case_file import Case
from agentsd.config.schema.checks import listed
from agentsd.evals.runner import CaseRunner
from agentsd.evals.sign_test import LEVEL, sign_test, verdict_of
from agentsd.evals.subject import Subject
from agentsd.history.evidence import Difference, EvalComparison, EvalFigures, Failure, Passes
from agentsd.util.text import cut
from agentsd.util.threads import in_thread

_MOST_VALUES = 200  # of one label
_MOST_SHOWN = 50  # of the fixed cases, of the broken, and of those that both fail
_INPUT_CHARS = 4000


@dataclass
class _Spent:
    """What one revision's runs took."""

    cost: float | None = 0
    seconds: float = 0

    def add(self, result: Checked) -> None:
        self.cost = None if self.cost is None or result.cost is None else self.cost + result.cost
        self.seconds += result.seconds


@dataclass
class Comparison:
    """One eval's counts so far."""

    agent: str
    name: str
    holdout: float
    level: float = LEVEL
    open: Counter[str] = field(default_factory=Counter)  # `cases`, `fixed` and `broken`, of those not held out

    def __post_init__(self) -> None:
        self._all = Passes(cases=0, passed=0, passed_before=0)
        self._labels: dict[str, dict[str, Passes]] = {}
        self._ids: dict[str, list[str]] = {"fixed": [], "broken": []}
        self._shown: list[Difference] = []
        self._failing: list[Failure] = []
        self._before, self._after = _Spent(), _Spent()
        self._unchecked, self._why_unchecked = 0, ""

    async def run(
        self,
        runner: CaseRunner,
        before: Subject,
        after: Subject,
        cases: Iterable[Case],
        on_difference: Callable[[Difference], Awaitable[None]] | None = None,
    ) -> EvalFigures:
        """Runs both revisions on the cases."""

        async def on_results(case: Case, results: list[Checked]) -> None:
            if (difference := self._add(case, *results)) and on_difference:
                await on_difference(difference)

        await runner.run([before, after], cases, on_results)
        return await in_thread(self._figures)

    def with_differences(self, figures: EvalFigures) -> EvalComparison:
        """The figures, with the first of the cases that differ."""
        return {**figures, "differences": self._shown}

    def _add(self, case: Case, before: Checked, after: Checked) -> Difference | None:
        is_held_out = case.is_held_out(self.holdout)
        self.open["cases"] += not is_held_out
        error = next((each for each in (after, before) if each.state == "error"), None)
        for group in (self._all, *self._groups(case)):
            group["cases"] += 1
            group["passed_before"] += before.state == "passed" and not error
            group["passed"] += after.state == "passed" and not error
        if error:
            self._unchecked += 1
            self._why_unchecked = self._why_unchecked or error.reason
            return None
        self._before.add(before)
        self._after.add(after)
        said = cut("\n\n".join(listed(case.say)), _INPUT_CHARS)
        if before.state == after.state:
            if after.state == "failed" and len(self._failing) < _MOST_SHOWN:
                self._failing.append(Failure(id=case.id, input=said, reply=after.reply, reason=after.reason))
            return None
        found = Difference(
            id=case.id,
            change="fixed" if after.state == "passed" else "broken",
            input=said,
            reply=after.reply,
            reply_before=before.reply,
            reason=after.reason or before.reason,
            held_out=is_held_out,
        )
        self._ids[found["change"]].append(case.id)
        self.open[found["change"]] += not is_held_out
        if len(self._ids[found["change"]]) <= _MOST_SHOWN:
            self._shown.append(found)
        return found

    def _groups(self, case: Case) -> Iterable[Passes]:
        for label, value in case.labels.items():
            if len(values := self._labels.setdefault(label, {})) <= _MOST_VALUES:
                yield values.setdefault(value, Passes(cases=0, passed=0, passed_before=0))

    def _figures(self) -> EvalFigures:
        fixed, broken = len(self._ids["fixed"]), len(self._ids["broken"])
        checked = max(1, self._all["cases"] - self._unchecked)
        return {
            "agent": self.agent,
            "name": self.name,
            **self._all,
            "fixed": self._ids["fixed"],
            "broken": self._ids["broken"],
            "failing": self._failing,
            "p": sign_test(max(fixed, broken), min(fixed, broken)),
            "level": self.level,
            "verdict": verdict_of(fixed, broken, self._unchecked, self.level),
            "unchecked": self._unchecked,
            "why_unchecked": self._why_unchecked if self._all["cases"] else "its file has no cases",
            "labels": {label: values for label, values in self._labels.items() if len(values) <= _MOST_VALUES},
            "cost": self._after.cost and round(self._after.cost, 9),
            "cost_before": self._before.cost and round(self._before.cost, 9),
            "latency": round(self._after.seconds / checked, 3),
            "latency_before": round(self._before.seconds / checked, 3),
        }
