"""The pipeline's commit stage. When it has run, the change is on disk; if it raises, nothing has changed."""

from dataclasses import dataclass, replace

from agentsd.changes.change import RUNTIME, Change, Kind, Step
from agentsd.changes.pipeline.keep import set_aside
from agentsd.changes.pipeline.ref_batch import RefMove
from agentsd.history.baseline import Baseline
from agentsd.history.sides.reading import served_as
from agentsd.history.sides.records import directory_of
from agentsd.history.sides.state import Record
from agentsd.history.sides.trailers import as_trailers
from agentsd.history.snapshots import NO_COMMIT
from agentsd.history.sources.source import Source
from agentsd.history.trailers import Trailers
from agentsd.registry.handle import AgentHandle
from agentsd_watcher import Advance, Commit, Files, Moved


@dataclass(frozen=True)
class Committed:
    """What the commit stage did: what is to serve, the branch's tip, and the files that it wrote."""

    baseline: Baseline | None
    head: str | None
    is_snapshot: bool  # the baseline's commit is not on the branch
    written: Files
    pinned: str | None
    self_change: Commit | None = None  # the commit of a self-change that was made here


def commit(source: Source, handle: AgentHandle, change: Change) -> tuple[Committed, RefMove | None]:
    """Writes a change's commits, and moves the branch and the agent's refs.

    Where the branch stays as it is, the move of the agent's refs is returned, for the caller to batch.
    """
    repo = source.repo
    head = repo.head()
    # Of the agents that share an edited file, the first commits it. The others need not plan and build again.
    change = replace(change, steps=tuple(it for it in change.steps if not it.shared or repo.differing(head, it.files)))
    start = handle.baseline.commit if change.git.is_deferred and handle.baseline else head
    tip = start
    for step in change.steps:
        if change.from_disk and not step.write and repo.differing(tip, step.files) != step.files:
            raise Moved("the files were committed meanwhile")
        tip = draft_step(source, handle, change, tip, step)
    serving = _serving_commit(source, handle, change, tip)

    refs = dict(change.git.refs)
    for each, new in ((handle, serving), *([(change.succeeds, None)] if change.succeeds else [])):
        old = repo.refs.read(source.serving_ref(each.name))
        if old != new:
            refs[source.serving_ref(each.name)] = new
        if old and not (new and repo.descends(new, old)):
            refs[source.kept_ref(each.name, old)] = old

    written: Files = {}
    left = None
    is_current = change.reading.is_current if change.reading else lambda: True
    if change.git.is_deferred and change.steps:
        repo.refs.update({**refs, source.pending_ref(handle.name): tip}, change.summary)
    elif tip and change.steps:
        written = {path: data for step in change.steps if step.write for path, data in step.files.items()}
        paths = frozenset(change.files)
        with set_aside(change.git.copies):
            repo.advance(Advance(head, tip, paths, frozenset(written), is_current), refs)
        head = tip
    elif not is_current():
        raise Moved("the files changed meanwhile")
    elif refs:
        left = RefMove(refs, change.summary)
    baseline = None
    if change.spec and serving:
        sides = served_as(source, change.sides, serving) if change.sides else None
        baseline = Baseline(change.spec, serving, change.ledger, sides)
    is_snapshot, pinned = bool(serving and source.is_snapshot(serving)), source.pinned_to(handle.name, change.spec)
    self_change = repo.commit(tip) if tip and change.steps and change.kind is Kind.SELF_CHANGE else None
    return Committed(baseline, head, is_snapshot, written, pinned, self_change), left


def _serving_commit(source: Source, handle: AgentHandle, change: Change, tip: str | None) -> str | None:
    repo, spec, before = source.repo, change.spec, handle.baseline
    if spec is None:
        return None
    unchanged = before and before.spec.files == spec.files and before.ledger == change.ledger
    record = change.sides.record if change.sides else Record()
    known = before.commit if before and unchanged and before.sides.record == record else change.git.known_commit
    if known and repo.differing(known, spec.files):
        known = None
    if known and not change.steps and not source.is_snapshot(known):
        return known
    if not repo.differing(tip, spec.files):
        return tip
    if known:
        return known
    # Snapshots of one state of the branch follow each other, so that one ref keeps them all.
    on = tip or NO_COMMIT
    chained = before and source.trailers(before.commit).snapshot == on
    parent = before.commit if before and chained else tip
    files, trailers = repo.differing(parent, spec.files), Trailers(snapshot=on)
    if not change.steps and (editor := source.editor()):
        step = Step("edit", change.summary, files, editor, trailers=trailers)
    else:
        step = Step("snapshot", "snapshot of the files that serve", files, RUNTIME, trailers=trailers)
    return draft_step(source, handle, change, parent, step)


def draft_step(source: Source, handle: AgentHandle, change: Change, parent: str | None, step: Step) -> str:
    """Writes one commit, with its trailers. No ref points to it yet."""
    scrub = source.loader.environment.scrub
    if step.shared:
        return source.repo.draft(parent, step.files, scrub(Trailers().message(step.summary)), step.author)
    name, before = handle.name, (change.succeeds or handle).commit
    trailers = step.trailers._replace(agent=name, action=step.action, live=source.live_branch)
    if change.spec:
        trailers |= change.ledger.trailers(change.spec.base_digest)
    if change.sides and not change.gates.needs_approval:
        trailers |= as_trailers(change.sides.record)._replace(directory=directory_of(source))
    # Where snapshots serve, a commit's parent does not tell what served before it.
    if before and before != parent and (source.is_snapshot(before) or source.snapshot_edits):
        trailers |= Trailers(replaces=before)
    message = scrub(trailers.message(f"{name}: {step.summary}", step.body))
    return source.repo.draft(parent, step.files, message, step.author)
