"""The two ends of a rollout, each a commit with its evidence."""

from dataclasses import dataclass, replace
from itertools import takewhile

from agentsd.changes.change import RUNTIME, Change, Kind, Step
from agentsd.changes.planners.rollback import Rollback, Target, plan_return
from agentsd.errors import Reason, Refusal
from agentsd.history.baseline import Baseline
from agentsd.history.lineage import self_changes
from agentsd.history.rollout import Rollout
from agentsd.history.source import Source
from agentsd.registry.handle import AgentHandle
from agentsd_watcher.errors import GitBusy

AUTOMATIC = "rollout"


@dataclass(frozen=True)
class Verdict:
    """A decision on a rollout."""

    finishes: bool
    evidence: str
    by: str = AUTOMATIC
    rollout: str | None = None  # the id of the one that was judged


def plan_verdict(source: Source, handle: AgentHandle, verdict: Verdict) -> Change:
    """Plans the commit that gives the candidate to everyone, or to no one. An aborted edit can still be finished."""
    before = handle.baseline
    rollout = before.rollout if before else None
    if not (before and rollout) or (rollout.is_aborted and not verdict.finishes):
        raise Refusal(Reason.CONFLICT, f"no change of {handle.name} is being rolled out")
    if verdict.rollout not in (None, rollout.id):
        raise Refusal(Reason.STALE, "a newer candidate has taken its place")
    if obstacle := source.repo.obstacle() or (handle.state.deferred and "a rollback has yet to reach the branch"):
        raise GitBusy(obstacle)
    trailers = {"Verdict": "finished" if verdict.finishes else "aborted", "Candidate": before.commit}
    summary = f"{'finish' if verdict.finishes else 'abort'} the rollout of {before.commit[:7]}"
    if not verdict.finishes and (target := _without_self_changes(source, before, rollout, summary, trailers)):
        request = Rollback(by=verdict.by, reason=verdict.evidence, automatic=verdict.by == AUTOMATIC)
        return replace(plan_return(source, handle, target, request), verdict="aborted")
    author = RUNTIME if verdict.by == AUTOMATIC else source.repo.user
    step = Step("rollout", summary, {}, author, body=verdict.evidence, trailers=trailers | {"Requested-By": verdict.by})
    change = Change(Kind.RECORD, summary, before.spec, before.ledger, (step,))
    return replace(change, verdict="finished" if verdict.finishes else "aborted")


def _without_self_changes(
    source: Source, before: Baseline, rollout: Rollout, summary: str, trailers: dict[str, str]
) -> Target | None:
    """The agent with the stable side's overlay. None if it has that already."""
    spec = before.spec.with_entries(rollout.entries).without_outranked()[0]
    if spec.overlay.entries == before.spec.overlay.entries:
        return None
    made = self_changes(source, spec.name, before.commit)
    since = list(takewhile(lambda commit: not source.repo.descends(rollout.overlay, commit.id), made))
    undone = [each for commit in reversed(since) for each in commit.trailers.get("Change", "").split()]
    reverts = {"Reverts": " ".join(commit.id for commit in since)}
    return Target(spec, summary, {spec.overlay_path: spec.files[spec.overlay_path]}, undone, trailers | reverts)
