"""One rollout as a node runs it: assigns units, scores them, and says when there is a verdict."""

import hashlib
import math
import time
from collections import Counter
from dataclasses import dataclass, field, replace

from agentsd.changes.planners.verdict import Verdict
from agentsd.config.schema.rollout import RolloutConfig
from agentsd.history.sides.state import Rollout
from agentsd.registry.handle import AgentHandle
from agentsd.rollouts.evidence import FAILURES_IN_A_ROW, Decision, Metric, Scores, fails_in_a_row, verdict_lines
from agentsd.rollouts.scoring import Scorer
from agentsd.rollouts.sequential_test import Comparison, Tally
from agentsd.rollouts.status import RolloutSides
from agentsd.store.rollout_units import RolloutUnits
from agentsd.store.rollouts import Unscored
from agentsd.store.store import Store
from agentsd.util.shapes import Time, TypedDict, iso_time

_MOST_POINTS = 120


class Evidence(TypedDict):
    """How far a rollout has come."""

    began: Time
    percent: float
    """How many of a hundred new users or conversations get the candidate."""
    metrics: dict[str, Metric]
    """`errors`, whose score is 1 where nothing failed, `feedback`, and with a rubric `judge`."""
    conversations_needed: int
    """About how many more it takes to finish, if both sides are equal."""
    inconclusive: bool
    """True once `max_hours` have passed without a verdict."""
    summary: str


class RolloutStatus(RolloutSides, Evidence):
    """A rollout that is under way."""


class TimelinePoint(TypedDict):
    """A rollout's scores as they stood at one time."""

    time: Time
    units: int
    """How many users or conversations had been scored."""
    percent: float
    metrics: dict[str, Scores]


@dataclass(frozen=True)
class _Point:
    time: float
    units: int
    share: float
    tallies: dict[str, tuple[Tally, Tally]]  # stable and candidate, by metric

    def as_dict(self) -> TimelinePoint:
        metrics: dict[str, Scores] = {
            name: {"stable": stable.as_dict(), "candidate": candidate.as_dict()}
            for name, (stable, candidate) in self.tallies.items()
        }
        time = iso_time(self.time)
        return {"time": time, "units": self.units, "percent": round(self.share * 100, 6), "metrics": metrics}


@dataclass
class Timeline:
    """Keeps a point for every so many units, and the latest. When it is full, every other point goes."""

    _points: list[_Point] = field(default_factory=list)
    _every: int = 1

    def add(self, time: float, units: int, share: float, metrics: dict[str, Comparison]) -> None:
        """Notes how the metrics stand after so many `units`, of which the last was assigned at `time`."""
        if self._points and self._points[-1].units % self._every:
            self._points.pop()  # It was only kept as the latest.
        if len(self._points) >= _MOST_POINTS:
            self._every *= 2
            self._points = [point for point in self._points if point.units % self._every == 0]
        tallies = {name: (replace(each.stable), replace(each.candidate)) for name, each in metrics.items()}
        self._points.append(_Point(time, units, share, tallies))

    def report(self) -> list[TimelinePoint]:
        """The points as JSON, oldest first."""
        return [point.as_dict() for point in self._points]


_BATCH, _JUDGED_BATCH = 200, 8
_OTHER_NODES_SECONDS = 1


@dataclass(eq=False)
class RunningRollout:
    """The state of one rollout on this node. All of it can be read again from the store."""

    rollout: Rollout
    rated_share: float
    decision: Decision
    store: Store
    units: RolloutUnits
    running: Counter[str] = field(default_factory=Counter)  # turns, by unit
    next_look: float = 0
    timeline: Timeline = field(default_factory=Timeline)
    _is_failing: bool = False

    def unit_of(self, name: str) -> str:
        """What stands for a user or a conversation in this rollout."""
        return hashlib.sha256(f"{self.rollout.id} {name}".encode()).hexdigest()[:32]

    async def catch_up(self, config: RolloutConfig) -> None:
        """Takes in the units that any node has scored. Under other settings, all of them are weighed again."""
        decision = self.decision if config == self.decision.config else Decision(config, self.rated_share)
        timeline = self.timeline if decision is self.decision else Timeline()
        for unit in await self.store.rollouts.scored(self.rollout.id, decision.units):
            decision.add(unit)
            timeline.add(unit.assigned, decision.units, unit.share, decision.metrics)
        self.decision = decision
        self.timeline = timeline

    async def score(self, handle: AgentHandle, scorer: Scorer) -> None:
        """Scores the next units that are due, strictly in the order of their assignment."""
        config, now, evidence = self.decision.config, time.time(), self.store.rollouts
        recent = await evidence.recent_turns(self.rollout.id)
        self._is_failing |= fails_in_a_row(recent)
        busy = {*self.running, *(turn.unit for turn in self.units.unsaved_turns)}
        waiting = await evidence.unscored(self.rollout.id, _JUDGED_BATCH if config.judge else _BATCH)
        count = next((at for at, unit in enumerate(waiting) if not self._is_due(unit, busy, now)), len(waiting))
        if count:
            last_answer = max((turn.ended for turn in recent if turn.outcome == "answered"), default=0)
            scores = await scorer.scores(handle, waiting[:count], config.judge, last_answer)
            await evidence.add_scores(self.rollout.id, scores)
        self.next_look = 0 if count else waiting[0].assigned + config.score_after if waiting else math.inf
        self.next_look = min(self.next_look, now + self.store.database.poll_interval(_OTHER_NODES_SECONDS))

    @property
    def is_condemned(self) -> bool:
        """True once the evidence aborts it. Nobody gets the candidate then, even while git can't take the verdict."""
        return self._is_failing or bool(self.decision.worse)

    def verdict(self) -> Verdict | None:
        """The rollout's verdict, or None while it goes on."""
        config, finishes = self.decision.config, False
        if self._is_failing:
            why = f"It failed for {FAILURES_IN_A_ROW} callers in a row, while the stable revision answered."
        elif worse := self.decision.worse:
            why = f"The candidate is worse on {', '.join(worse)}."
        elif self.decision.is_safe:
            finishes, why = True, "The candidate does as well as the stable side, within the tolerance."
        elif self._is_overdue and config.if_inconclusive != "hold":
            finishes = config.if_inconclusive == "finish"
            why = (
                f"There was no verdict in {config.max_hours:g} hours, and if_inconclusive is {config.if_inconclusive}."
            )
        else:
            return None
        return Verdict(finishes, self.evidence(why), rollout=self.rollout.id)

    def evidence(self, why: str) -> str:
        """The body of a verdict's commit."""
        return "\n".join([why, *verdict_lines(self.decision.report())])

    def report(self) -> Evidence:
        """The rollout's progress, as JSON."""
        needed = self.decision.conversations_needed()
        hours = f" in {self.decision.config.max_hours:g} hours, so it holds" if self._is_overdue else " yet"
        return {
            "began": iso_time(self.rollout.began, "auto"),
            "percent": 0 if self.is_condemned else self.decision.percent,
            "metrics": self.decision.report(),
            "conversations_needed": needed,
            "inconclusive": self._is_overdue,
            "summary": f"no verdict{hours}; if both are equal, it takes about {needed:,} more conversations",
        }

    @property
    def _is_overdue(self) -> bool:
        return time.time() > self.rollout.began + self.decision.config.max_hours * 3600

    def _is_due(self, unit: Unscored, busy: set[str], now: float) -> bool:
        """A first turn is waited for, or quick failures would count and slow answers would not."""
        may_still_end = unit.unit in busy or self.units.may_run_elsewhere(unit, now)
        return now >= unit.assigned + self.decision.config.score_after and bool(unit.turns or not may_still_end)
