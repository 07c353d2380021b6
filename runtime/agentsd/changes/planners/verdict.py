"""The two ends of a rollout, each a commit with its evidence."""

from dataclasses import dataclass, replace
from itertools import takewhile

from agentsd.changes.change import RUNTIME, Change, Kind, Step
from agentsd.changes.planners.rollback import Rollback, Target, plan_return
from agentsd.config.sides.units import is_behaviour
from agentsd.errors import Reason, Refusal
from agentsd.history.baseline import Baseline
from agentsd.history.ledger import change_ids
from agentsd.history.lineage import entries_around, self_changes
from agentsd.history.sides.change import Cause
from agentsd.history.sides.trailers import is_running
from agentsd.history.sources.source import Source
from agentsd.history.trailers import Trailers, trailers_of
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
        ended = "it has been aborted already" if rollout else "that rollout has ended meanwhile"
        why = f": {ended}" if verdict.rollout else ""
        raise Refusal(Reason.CONFLICT, f"no change of {handle.name} is being rolled out{why}")
    if verdict.rollout not in (None, rollout.id):
        why = "it has been aborted meanwhile" if rollout.is_aborted else "a newer candidate has taken its place"
        raise Refusal(Reason.STALE, why)
    if obstacle := source.repo.obstacle() or (handle.state.deferred and "a rollback has yet to reach the branch"):
        raise GitBusy(obstacle)
    summary = f"{'finish' if verdict.finishes else 'abort'} the rollout of {before.commit[:7]}"
    cause = Cause(verdict="finished" if verdict.finishes else "aborted")
    trailers = Trailers(verdict=cause.verdict, candidate=before.commit, requested_by=verdict.by)
    if not verdict.finishes and (target := _without_self_changes(source, before, summary, trailers)):
        request = Rollback(by=verdict.by, reason=verdict.evidence, automatic=verdict.by == AUTOMATIC)
        return replace(plan_return(source, handle, target, request), cause=cause)
    author = RUNTIME if verdict.by == AUTOMATIC else source.repo.user
    step = Step("rollout", summary, {}, author, body=verdict.evidence, trailers=trailers)
    return Change(Kind.RECORD, summary, before.spec, before.ledger, (step,), cause=cause)


def _without_self_changes(source: Source, before: Baseline, summary: str, trailers: Trailers) -> Target | None:
    """The agent without what it changed during the rollout. None if that is nothing."""
    sides, name = before.sides, before.spec.name
    made = self_changes(source, name, before.commit)
    since = takewhile(lambda commit: not source.repo.descends(sides.stable_commit, commit.id), made)
    during = [commit for commit in since if is_running(commit)]
    entries = dict(sides.stable.overlay.entries)
    for commit in during:  # Its triggers and children were on both sides, and go all the same.
        old, new = entries_around(source, name, commit)
        for key in {**old, **new}:
            if not is_behaviour(key) and entries.get(key) == new.get(key):
                entries[key] = old.get(key)
    entries = {key: value for key, value in entries.items() if value is not None}
    spec = before.spec.with_entries(entries, sides.stable.overlay).without_outranked()[0]
    if spec.overlay.entries == before.spec.overlay.entries:
        return None
    standing = set(change_ids({}, spec.overlay.entries))
    reverted = [commit for commit in during if standing.isdisjoint(trailers_of(commit).change_ids)]
    undone = [each for commit in reversed(reverted) for each in trailers_of(commit).change_ids]
    reverts = Trailers(reverts=" ".join(commit.id for commit in reverted))
    return Target(spec, summary, {spec.overlay_path: spec.files[spec.overlay_path]}, undone, trailers | reverts)
