"""Brings rollbacks to the branch that were made while git was stuck."""

from collections.abc import Iterator

from agentsd.changes.change import Change, GitPlan, Kind, Step
from agentsd.history.sources.source import Source
from agentsd.history.trailers import Trailers, trailers_of
from agentsd.registry.handle import AgentHandle
from agentsd_watcher import Commit, GitBusy


def plan_deferred_rollback(source: Source, handle: AgentHandle) -> Change | None:
    """Plans the deferred rollbacks again, on the branch."""
    repo = source.repo
    if obstacle := repo.obstacle():
        raise GitBusy(obstacle)
    if not handle.state.deferred or not handle.baseline:
        return None
    steps: list[Step] = []
    notes: list[str] = []
    deferred = [*_deferred(source, handle.name)][::-1]
    for commit in deferred:
        trailers = trailers_of(commit)
        files, said = source.redoing(handle.baseline.spec, commit, deferred[0])
        notes += said
        carried = Trailers(restores=trailers.restores, reverts=trailers.reverts, requested_by=trailers.requested_by)
        summary = commit.subject.removeprefix(f"{handle.name}: ")
        steps.append(Step("rollback", summary, files, commit.author, body=commit.body, trailers=carried))
    git = GitPlan(refs={source.pending_ref(handle.name): None})
    spec, ledger = handle.baseline.spec, handle.baseline.ledger
    summary = "the rollback has reached the branch"
    return Change(Kind.RECORD, summary, spec, ledger, tuple(steps), git=git, notes=tuple(notes))


def _deferred(source: Source, name: str) -> Iterator[Commit]:
    commit_id = source.repo.refs.read(source.pending_ref(name))
    while commit_id and trailers_of(commit := source.repo.commit(commit_id)).deferred:
        yield commit
        commit_id = trailers_of(commit).deferred_after
