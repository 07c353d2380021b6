"""The schemas of feedback, statistics and rollouts."""

from datetime import datetime
from typing import Literal

from agentsd.config.schema.rollout import RolloutConfig
from agentsd.server.schemas.common import FileDiffs, Schema


class RatingReceipt(Schema):
    """A rating that was stored."""

    id: str
    """The reply's id, as it was given."""
    agent: str
    commit: str
    """The revision that gave the reply."""
    score: float


class Tally(Schema):
    """The mean of scores from 0 to 1, with its 95% interval. Without scores, all but `count` are null."""

    count: int
    mean: float | None
    low: float | None
    high: float | None


class Latency(Schema):
    """Percentiles of the turns' length, in seconds."""

    p50: float
    p95: float


class TokenCounts(Schema):
    """The tokens that a model read and wrote."""

    input: int
    output: int


class CommitStats(Schema):
    """How the latest turns went on one commit."""

    commit: str
    turns: int
    errors: int
    error_rate: Tally
    feedback: Tally
    latency: Latency | None
    tokens: TokenCounts
    cost: float | None
    """Null if a turn's cost is unknown."""


class ChangeStats(CommitStats):
    """How the latest turns went on one commit of the agent's log."""

    served_as: list[str]
    """The commits that are counted together, since the agent's files are the same in them."""


class Scores(Schema):
    """One metric on both sides of a rollout."""

    stable: Tally
    candidate: Tally


class Metric(Scores):
    """One metric of a rollout, and what it shows."""

    tolerance: float
    """The loss that is acceptable."""
    finding: str
    """In words, such as `worse` or `undecided`."""


class RolloutSides(Schema):
    """The two commits of a rollout."""

    stable: str
    candidate: str


class HeldEdit(RolloutSides):
    """What is held of edits whose rollouts were aborted."""

    values: list[str]
    """The values and files that keep their stable versions."""


class RolloutStatus(RolloutSides):
    """A rollout that is under way."""

    began: datetime
    percent: float
    """How many of a hundred new users or conversations get the candidate."""
    metrics: dict[str, Metric]
    """`errors`, whose score is 1 where nothing failed, `feedback`, and with a rubric `judge`."""
    conversations_needed: int
    """About how many more it takes to finish, if both sides are equal."""
    inconclusive: bool
    """True once `max_hours` have passed without a verdict."""
    summary: str


class MetricProgress(Schema):
    """How far the evidence has come towards each verdict, from 0 to 1."""

    safe: float | None
    """Null if the metric can only abort."""
    worse: float


class RolloutProgress(Schema):
    """How far each condition of a verdict has come."""

    on_candidate: int
    """How many users or conversations were scored on the candidate."""
    wanted_on_candidate: int
    metrics: dict[str, MetricProgress]


class TimelinePoint(Schema):
    """A rollout's scores as they stood at one time."""

    time: datetime
    units: int
    """How many users or conversations had been scored."""
    percent: float
    metrics: dict[str, Scores]


class _RolloutDetails(FileDiffs, RolloutSides):
    id: str
    """Send it as `expect` to finish or abort just this rollout."""
    held: list[str]
    """The values and files of aborted edits, which keep their stable versions."""
    settings: RolloutConfig


class HeldRollout(_RolloutDetails):
    """An edit whose rollout was aborted, and which is held back."""

    state: Literal["held"]


class RunningRollout(_RolloutDetails, RolloutStatus):
    """A rollout that is under way, with its diff and its evidence."""

    state: Literal["running"]
    progress: RolloutProgress
    timeline: list[TimelinePoint]
    """Oldest first."""
