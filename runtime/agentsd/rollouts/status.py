"""What git alone says of an agent's rollout."""

from typing import Any

from agentsd.history.commit_diffs import knowledge_diffs
from agentsd.history.reports import spec_diff
from agentsd.history.sides.state import Sides
from agentsd.registry.handle import AgentHandle


def describe_rollout(handle: AgentHandle) -> dict[str, Any]:
    """The status fields `rollout`, while one is under way, and `held`, while an aborted edit is held back."""
    if handle.baseline is None or handle.baseline.rollout is None:
        return {"rollout": None, "held": None}
    sides = handle.baseline.sides
    commits = {"stable": sides.stable_commit, "candidate": handle.commit}
    return {
        "rollout": sides.candidate and commits | {"percent": None, "metrics": {}, "summary": "no daemon is running"},
        "held": commits | {"values": sides.held} if sides.held else None,
    }


def diff_of_sides(sides: Sides) -> dict[str, Any]:
    """What `finish` would give everyone: the candidate, or else the held edit. Blocks."""
    stable, tried = sides.stable, sides.candidate or sides.files
    return {"diff": spec_diff(stable, tried, "stable", "candidate"), **knowledge_diffs(stable, tried)}
