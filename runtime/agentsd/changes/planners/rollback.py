"""Rollback in its three forms: the whole overlay, the last self-change, or to a commit.

One that was made while git was stuck is planned again later, to bring it to the branch.
"""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from agentsd.changes.change import RUNTIME, Change, Gates, GitPlan, Kind, Step
from agentsd.changes.file_state import FileState
from agentsd.changes.planners.rollback_notes import pin_notes, restored_notes, sweeping_notes
from agentsd.config import layout
from agentsd.config.overlay import Entries, Overlay
from agentsd.config.sides.units import is_behaviour
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, InvalidInput, NotFound, Reason, Refusal
from agentsd.history.ledger import Ledger, change_ids
from agentsd.history.lineage import entries_around, self_changes
from agentsd.history.sides.change import Cause
from agentsd.history.sides.reading import as_once_stable, sides_as_of
from agentsd.history.sides.state import Sides
from agentsd.history.sources.restore import disk_digest
from agentsd.history.sources.source import Source
from agentsd.history.trailers import Trailers, trailers_of
from agentsd.registry.handle import AgentHandle
from agentsd_watcher import Commit, FileReading, Files, GitBusy


@dataclass(frozen=True)
class Rollback:
    """A request for a rollback."""

    last: bool = False
    to: str | None = None
    capped: bool = False
    by: str = ""  # who asked, where that is more than the commit's author says
    reason: str = ""
    expect: str | None = None  # the commit that served when a person was shown the diff
    automatic: bool = False
    blamed: str | None = None  # for an automatic one: the commit on which turns failed

    def __post_init__(self) -> None:
        if self.last and self.to is not None:
            raise InvalidInput("give either last or to, not both")


@dataclass(frozen=True)
class Target:
    """Where a rollback leads: the spec, the files to write, and the ids of the changes that it undoes."""

    spec: Spec
    summary: str
    files: Files
    undone: list[str]
    trailers: Trailers
    cause: Cause = field(default_factory=Cause)
    notes: tuple[str, ...] = ()


def target_of(source: Source, handle: AgentHandle, state: FileState, request: Rollback) -> Target:
    """Finds where a rollback leads. Raises `Refusal` if that is nowhere."""
    if request.to is not None:
        return _to_commit(source, handle, state, request.to)
    return _last_change(source, handle) if request.last else _original(source, handle)


def plan_rollback(source: Source, handle: AgentHandle, state: FileState, request: Rollback) -> Change:
    """Plans a rollback. Where git is stuck, it goes live all the same and reaches the branch later."""
    if request.automatic and not _follows_self_change(source, handle, state, request.blamed):
        raise Refusal(Reason.NOTHING_TO_DO, "the latest change is not one of the agent's own")
    handle.require_at(request.expect)
    return plan_return(source, handle, target_of(source, handle, state, request), request)


def plan_return(source: Source, handle: AgentHandle, target: Target, request: Rollback) -> Change:
    """Plans the rollback to a target that is known."""
    before = handle.baseline
    entries = target.spec.overlay.entries
    lost = change_ids(entries, before.spec.overlay.entries) if before else []
    ledger = before.ledger if before and before.spec.base_digest == target.spec.base_digest else Ledger()

    obstacle = source.repo.obstacle()
    if handle.state.deferred and not obstacle:
        raise GitBusy("an earlier rollback has yet to reach the branch")
    trailers = target.trailers | Trailers(requested_by=request.by)
    notes = notes_of(handle, target)
    if obstacle:
        earlier = handle.commit if handle.state.deferred else None
        trailers |= Trailers(deferred=disk_digest(source, target.spec), deferred_after=earlier)
        notes.append(f"{obstacle}, so the rollback is live now and reaches the branch and the files later")
    author = RUNTIME if request.automatic else source.repo.user
    return Change(
        Kind.ROLLBACK,
        target.summary,
        target.spec,
        ledger.counted().undoing([*target.undone, *lost], entries),
        (Step("rollback", target.summary, target.files, author, body=request.reason, trailers=trailers),),
        gates=Gates(capped=request.capped),
        git=GitPlan(is_deferred=bool(obstacle)),
        notes=tuple(notes),
        cause=target.cause,
    )


def notes_of(handle: AgentHandle, target: Target) -> list[str]:
    """What a rollback and its preview both tell a person."""
    return [*restored_notes(handle, target.spec), *target.notes, *pin_notes(target.spec.name, target.files)]


def _follows_self_change(source: Source, handle: AgentHandle, state: FileState, blamed: str | None) -> bool:
    """Whether `blamed` still serves, and a self-change is what made it so."""
    if handle.baseline is None or handle.baseline.commit != blamed:
        return False
    if state.error and state.error.file == handle.baseline.spec.overlay_path:
        return False  # A person is in the middle of editing it.
    found = map(trailers_of, source.history(blamed, handle.baseline.spec.files))
    return next((each.is_self_change for each in found if each.action != "snapshot"), False)


def _original(source: Source, handle: AgentHandle) -> Target:
    path, read = layout.overlay_path(handle.name), source.reader(handle.name)
    # Where an overlay that does not load is all that keeps the agent from starting, the base on disk will do.
    spec = handle.spec or source.loader.load(handle.name, lambda each: None if each == path else read(each))
    on_disk = not handle.state.deferred and FileReading(read).look(path) is not None
    if spec is None or not (spec.files[path] is not None or on_disk):
        raise Refusal(Reason.NOTHING_TO_DO, _nothing_to_undo(handle, "overlay"))
    undone = _ids(_self_changes(source, handle))
    return Target(spec.with_entries({}), "roll back to the base file", {path: None}, undone, Trailers())


def _last_change(source: Source, handle: AgentHandle) -> Target:
    if handle.baseline:
        spec, live = handle.baseline.spec, handle.baseline.spec.overlay.entries
        for commit in _self_changes(source, handle):
            name = trailers_of(commit).agent or handle.name
            before, after = entries_around(source, name, commit)
            keys = [key for key in {**before, **after} if before.get(key) != after.get(key)]
            if keys and all(live.get(key) == after.get(key) for key in keys):
                kept = {key: value for key, value in live.items() if key not in keys}
                before = _stable_entries_beside(source, handle.baseline.sides, commit, before, keys)
                # Each goes back to its old place, since the order says which are the oldest.
                entries = {key: value for key, value in before.items() if key in keys or key in kept} | kept
                then = Overlay()
                if before:  # What a person has overruled since stays out, and only the old overlay's marks tell.
                    then = source.loader.overlay(name, source.repo.read(commit.parent, layout.overlay_path(name)))
                    overruled = then.outranked(spec.base).keys() - kept.keys()
                    entries = {key: value for key, value in entries.items() if key not in overruled}
                target = spec.with_entries(entries, then).without_outranked()[0]
                if target.overlay.entries == live:
                    continue
                summary = f"roll back {trailers_of(commit).action or 'a self-change'} ({commit.id[:7]})"
                files = {spec.overlay_path: target.files[spec.overlay_path]}
                return Target(
                    target, summary, files, _ids([commit]), Trailers(reverts=commit.id), Cause(undoes_last=True)
                )
        if live:
            message = f"no self-change made the overlay of {handle.name} as it is now; a plain rollback removes it"
            raise Refusal(Reason.CONFLICT, message)
    raise Refusal(Reason.NOTHING_TO_DO, _nothing_to_undo(handle, "self-change in force"))


def _stable_entries_beside(source: Source, now: Sides, commit: Commit, before: Entries, keys: list[str]) -> Entries:
    """The overlay before a self-change. Once everyone has that, a candidate that it replaced does not come back."""
    live, stable = now.files.overlay.entries, now.stable.overlay.entries
    if not trailers_of(commit).rollout or any(stable.get(key) != live.get(key) for key in keys):
        return before
    then: Entries = {}
    with contextlib.suppress(ConfigError):  # Without its files, the base file's value is the one that is known.
        if files := source.spec_as_served(now.files.name, commit.id):
            then = sides_as_of(source, files, commit.id).stable.overlay.entries
    entries = {**before, **{key: then.get(key) for key in keys if is_behaviour(key)}}
    return {key: value for key, value in entries.items() if value is not None}


def _nothing_to_undo(handle: AgentHandle, lacking: str) -> str:
    advice = f"to undo a person's edit, pick a commit from `agentsd log {handle.name}`, and roll back with `--to`"
    return f"{handle.name} has no {lacking}, so there is nothing to roll back; {advice}"


def _to_commit(source: Source, handle: AgentHandle, state: FileState, revision: str) -> Target:
    commit = source.resolve(revision)
    found = source.spec_to_restore(handle.name, commit)
    if found is None:
        raise NotFound(f"{handle.name} has no base file at {commit[:12]}")
    now = handle.baseline.sides if handle.baseline else None
    then = as_once_stable(source, sides_as_of(source, found.without_outranked()[0], commit), now)
    spec, notes = then.files, list[str]()
    if then.record.rollout:
        notes.append(f"some behaviour of {commit[:7]} has never been stable, so everyone gets its stable side")
    if then.stable.overlay.entries != spec.overlay.entries:
        spec = spec.with_entries(then.stable.overlay.entries, then.stable.overlay).without_outranked()[0]
    spec, files = source.restoring(spec, commit)
    if now and _is_same(now, spec, then) and not state.error and not state.blocked_reason:
        raise Refusal(Reason.NOTHING_TO_DO, f"{handle.name} is already as it was at {commit[:12]}")
    later = takewhile(lambda each: not source.repo.descends(commit, each.id), _self_changes(source, handle))
    notes += sweeping_notes(source, source.on_the_branch(commit), files)
    trailers, cause = Trailers(restores=commit), Cause(restores=then)
    return Target(spec, f"roll back to {commit[:7]}", files, _ids(later), trailers, cause, tuple(notes))


def _is_same(now: Sides, files: Spec, then: Sides) -> bool:
    has_same_files = now.files.contents == files.contents and bool(now.files.pin) == bool(files.pin)
    return has_same_files and now.candidate is None and now.stable.behaviour_digest == then.stable.behaviour_digest


def _self_changes(source: Source, handle: AgentHandle) -> Iterable[Commit]:
    return self_changes(source, handle.name, handle.baseline.commit) if handle.baseline else ()


def _ids(commits: Iterable[Commit]) -> list[str]:
    return [each for commit in commits for each in trailers_of(commit).change_ids][::-1]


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
