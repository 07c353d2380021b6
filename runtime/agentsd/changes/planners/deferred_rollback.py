"""Brings rollbacks to the branch that were made while git was stuck."""

from collections.abc import Iterator
from dataclasses import replace

from agentsd.changes.change import Change, Kind, Step
from agentsd.changes.pipeline.keep import keep_uncommitted
from agentsd.config import layout
from agentsd.history.sources.restore import edited_since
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
        spec = (source.is_editable and source.spec_at(handle.name, commit.id)) or handle.baseline.spec
        files = {spec.overlay_path: spec.files[spec.overlay_path]}
        if trailers.restores:
            if not source.is_editable:
                files[layout.pin_path(handle.name)] = repo.read(commit.id, layout.pin_path(handle.name))
            elif edited_since(source, spec, commit, deferred[0]):
                notes.append(f"a person has changed {spec.base_path} since the rollback, and that version stays")
            else:
                files |= source.restoring(spec, trailers.restores)[1]
        carried = Trailers(restores=trailers.restores, reverts=trailers.reverts, requested_by=trailers.requested_by)
        summary = commit.subject.removeprefix(f"{handle.name}: ")
        steps.append(Step("rollback", summary, files, commit.author, body=commit.body, trailers=carried))
    kept_files = keep_uncommitted(source, handle, {path for step in steps for path in step.files})
    refs = {**kept_files.refs, source.pending_ref(handle.name): None}
    spec, ledger = handle.baseline.spec, handle.baseline.ledger
    summary = "the rollback has reached the branch"
    notes += kept_files.notes
    change = Change(Kind.RECORD, summary, spec, ledger, tuple(steps), kept_files.reading, refs=refs)
    return replace(change, copies=kept_files.copies, notes=tuple(notes))


def _deferred(source: Source, name: str) -> Iterator[Commit]:
    commit_id = source.repo.refs.read(source.pending_ref(name))
    while commit_id and trailers_of(commit := source.repo.commit(commit_id)).deferred:
        yield commit
        commit_id = trailers_of(commit).deferred_after
