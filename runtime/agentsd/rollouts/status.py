"""What git alone says of an agent's rollout."""

from typing import TYPE_CHECKING, cast

from agentsd.history.commit_diffs import FileDiffs, knowledge_diffs
from agentsd.history.reports import spec_diff
from agentsd.history.sides.state import Sides
from agentsd.registry.handle import AgentHandle
from agentsd.util.shapes import TypedDict

if TYPE_CHECKING:
    from agentsd.rollouts.running_rollout import RolloutStatus


class RolloutSides(TypedDict):
    """The two commits of a rollout."""

    stable: str
    candidate: str


class HeldEdit(RolloutSides):
    """What is held of edits whose rollouts were aborted."""

    values: list[str]
    """The values and files that keep their stable versions."""


def describe_rollout(handle: AgentHandle) -> "RolloutStatus | None":
    """The rollout that is under way. Only a daemon can add the evidence, so this has stand-ins for it."""
    baseline = handle.baseline
    if not (baseline and baseline.rollout and baseline.sides.candidate):
        return None
    commits = {"stable": baseline.sides.stable_commit, "candidate": handle.commit}
    return cast("RolloutStatus", commits | {"percent": None, "metrics": {}, "summary": "no daemon is running"})


def describe_held_edit(handle: AgentHandle) -> HeldEdit | None:
    """What is held back of aborted edits."""
    baseline = handle.baseline
    if not (baseline and baseline.rollout and baseline.sides.held):
        return None
    return {"stable": baseline.sides.stable_commit, "candidate": baseline.commit, "values": baseline.sides.held}


def diff_of_sides(sides: Sides) -> FileDiffs:
    """What `finish` would give everyone: the candidate, or else the held edit. Blocks."""
    stable, tried = sides.stable, sides.candidate or sides.files
    return {"diff": spec_diff(stable, tried, "stable", "candidate"), **knowledge_diffs(stable, tried)}
