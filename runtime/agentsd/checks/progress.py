"""The events by which `test`, `replay` and `bisect` give their progress."""

from typing import Literal

from agentsd.checks.recorded import TurnAnswer
from agentsd.checks.runner import Checked, State
from agentsd.history.reports import CommitDict
from agentsd.util.shapes import TypedDict

CONFIGURATION = "(configuration)"
"""The name of the result that tells of files which do not load."""


class CheckResult(TypedDict):
    """How one check went."""

    event: Literal["result"]
    agent: str
    check: str
    state: State
    """`error` if it could not be checked."""
    reason: str
    passed: int
    """How many of the `runs` passed."""
    runs: int
    seconds: float


def check_result(agent: str, check: str, result: Checked, runs: int) -> CheckResult:
    """The event for a check's result."""
    return CheckResult(
        event="result",
        agent=agent,
        check=check,
        state=result.state,
        reason=result.reason,
        passed=result.passed,
        runs=runs,
        seconds=round(result.seconds, 3),
    )


class ChecksBegin(TypedDict):
    """The checks that will run."""

    event: Literal["begin"]
    agent: str
    checks: list[str]


class ReplayBegin(TypedDict):
    """What will be replayed."""

    event: Literal["begin"]
    agent: str
    commit: str
    """A commit, or `files` for those on disk."""
    turns: int


class ReplayTurn(TypedDict):
    """A turn, as it was and as it is replayed."""

    event: Literal["turn"]
    user: str
    """What the user said."""
    real: TurnAnswer
    replayed: TurnAnswer


class BisectBegin(TypedDict):
    """What will be searched."""

    event: Literal["begin"]
    agent: str
    check: str
    commits: int


class FailingCommit(CommitDict):
    """A commit at which a check fails."""

    reason: str


class BisectStep(CommitDict):
    """A commit that was tried."""

    event: Literal["step"]
    state: Literal[State, "skipped"]
    """`skipped` if the agent could not have served at that commit."""
    reason: str


class BisectEnd(TypedDict):
    """What the search found."""

    event: Literal["end"]
    first_bad: FailingCommit | None
    last_good: CommitDict | None
    runs: int
    skipped: list[str]
    """The commits between those two that could not be tried."""


CheckEvent = ChecksBegin | CheckResult
ReplayEvent = ReplayBegin | ReplayTurn
BisectEvent = BisectBegin | BisectStep | BisectEnd
