"""Weighs a rollout's scores: which step it is in, and whether the candidate is shown to be worse, or safe."""

import math
from collections.abc import Sequence

from agentsd.config.schema.rollout import RolloutConfig
from agentsd.rollouts.sequential_test import ODDS, Comparison, TallyDict
from agentsd.store.rollouts import EndedTurn, Scored
from agentsd.util.shapes import TypedDict

FAILURES_IN_A_ROW = 5
_LABELS = {"errors": "free of errors"}  # Its score is 1 where nothing failed.
_FINDINGS = {
    "worse": "The candidate is worse.",
    "within the tolerance": "The candidate is good enough.",
    "undecided": "That is too few to tell.",
}
_UNRATED = "Nobody rated before, so ratings can only abort a rollout."


class Scores(TypedDict):
    """One metric on both sides of a rollout."""

    stable: TallyDict
    candidate: TallyDict


class Metric(Scores):
    """One metric of a rollout, and what it shows."""

    tolerance: float
    """The loss that is acceptable."""
    finding: str
    """In words, such as `worse` or `undecided`."""


class MetricProgress(TypedDict):
    """How far the evidence has come towards each verdict, from 0 to 1."""

    safe: float | None
    """Null if the metric can only abort."""
    worse: float


class RolloutProgress(TypedDict):
    """How far each condition of a verdict has come."""

    on_candidate: int
    """How many users or conversations were scored on the candidate."""
    wanted_on_candidate: int
    metrics: dict[str, MetricProgress]


class Decision:
    """The evidence so far. `rated_share` is the share of units that gave feedback before the rollout."""

    def __init__(self, config: RolloutConfig, rated_share: float) -> None:
        self.config = config
        # Few people rate, which would hide a loss of the size of the tolerance.
        self.metrics = {"errors": Comparison(config.tolerance), "feedback": Comparison(config.tolerance * rated_share)}
        self.metrics |= {"judge": Comparison(config.tolerance)} if config.judge else {}
        self.units = 0

    def add(self, unit: Scored) -> None:
        """Takes in the next unit, in the order of assignment."""
        self.units += 1
        for name, metric in self.metrics.items():
            if name in unit.scores:
                metric.add(unit.scores[name], unit.share, on_candidate=unit.on_candidate)

    @property
    def percent(self) -> float:
        """How many of a hundred new units get the candidate."""
        steps = self.config.steps
        return steps[min(self._on_candidate // self.config.min_conversations, len(steps) - 1)]

    @property
    def worse(self) -> list[str]:
        """The metrics on which the candidate is shown to be worse. They share one error rate."""
        return [name for name, metric in self.metrics.items() if metric.odds_of_worse >= ODDS * len(self.metrics)]

    @property
    def is_safe(self) -> bool:
        """True if the last step has ended, and the candidate is within the tolerance on each metric that can tell."""
        return self._on_candidate >= self._wanted and all(each.odds_of_safe >= ODDS for each in self._telling)

    def conversations_needed(self) -> int:
        """About how many more it takes to finish, on both sides together, if they are equal."""
        steps, each = self.config.steps, self.config.min_conversations
        left = [min(max((number + 1) * each - self._on_candidate, 0), each) for number in range(len(steps))]
        for_steps = [count / (percent / 100) for count, percent in zip(left, steps, strict=True)]
        for_test = max(metric.units_until_safe(steps[-1] / 100) for metric in self._telling)
        return math.ceil(sum(for_steps[:-1]) + max(for_steps[-1], for_test))

    def progress(self) -> RolloutProgress:
        """How far each condition of a verdict has come. A metric's `safe` and `worse` go from 0 to 1."""
        metrics: dict[str, MetricProgress] = {
            name: {
                "safe": _part_of(metric.odds_of_safe, ODDS) if metric.tolerance else None,
                "worse": _part_of(metric.odds_of_worse, ODDS * len(self.metrics)),
            }
            for name, metric in self.metrics.items()
        }
        return {"on_candidate": self._on_candidate, "wanted_on_candidate": self._wanted, "metrics": metrics}

    def report(self) -> dict[str, Metric]:
        """Each metric as JSON."""
        return {
            name: {
                "stable": metric.stable.as_dict(),
                "candidate": metric.candidate.as_dict(),
                "tolerance": round(metric.tolerance, 6),
                "finding": self._finding(name),
            }
            for name, metric in self.metrics.items()
        }

    def _finding(self, name: str) -> str:
        if name in self.worse:
            return "worse"
        if not self.metrics[name].tolerance:
            return "can only abort, since nobody rated before"
        return "within the tolerance" if self.metrics[name].odds_of_safe >= ODDS else "undecided"

    @property
    def _telling(self) -> list[Comparison]:
        return [metric for metric in self.metrics.values() if metric.tolerance]

    @property
    def _on_candidate(self) -> int:
        return self.metrics["errors"].candidate.count

    @property
    def _wanted(self) -> int:
        return len(self.config.steps) * self.config.min_conversations


def _part_of(odds: float, needed: float) -> float:
    """Evidence multiplies the odds, so the way to those that are needed is measured in logarithms."""
    return round(min(math.log(odds) / math.log(needed), 1), 4)


def fails_in_a_row(turns: Sequence[EndedTurn]) -> bool:
    """True if the candidate's latest turns failed, for enough different callers, while the stable side answered."""
    failures: list[EndedTurn] = []
    stable_answers = False
    for turn in turns:
        if turn.outcome == "neither":
            continue
        if turn.on_candidate and turn.outcome != "answered":
            failures += [turn] if turn.is_vouched_for else []
            if stable_answers and len({each.unit for each in failures}) >= FAILURES_IN_A_ROW:
                return True
        elif turn.on_candidate or turn.outcome != "answered":
            failures, stable_answers = [], False
        elif failures:
            stable_answers = True  # It counts once a failure follows, so that the end of an outage aborts nothing.
    return False


def metric_lines(metrics: dict[str, Metric]) -> list[str]:
    """A report's metrics as text."""
    return [
        f"{_LABELS.get(name, name)}: stable {tally_text(each['stable'])},"
        f" candidate {tally_text(each['candidate'])}: {each['finding']}"
        for name, each in metrics.items()
    ]


def verdict_lines(metrics: dict[str, Metric]) -> list[str]:
    """A report's metrics as sentences, for a reader who knows no statistics."""

    def score(tally: TallyDict, side: str) -> str:
        if not tally["count"] or tally["mean"] is None:
            return f"nothing scored on {side}"
        percent = f"{tally['mean'] * 100:.1f}".removesuffix(".0")
        return f"{percent}% on {side} ({tally['count']:,} conversation{'s' * (tally['count'] != 1)})"

    return [
        f"{_LABELS.get(name, name).capitalize()}: {score(each['stable'], 'the stable side')},"
        f" {score(each['candidate'], 'the candidate')}. {_FINDINGS.get(each['finding'], _UNRATED)}"
        for name, each in metrics.items()
        if each["stable"]["count"] or each["candidate"]["count"]
    ] or ["Nothing had been scored."]


def tally_text(tally: TallyDict) -> str:
    """A mean with its interval and its count."""
    return "{mean:.2f} ({low:.2f} to {high:.2f}, n={count})".format(**tally) if tally["count"] else "n=0"
