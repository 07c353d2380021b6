"""Changes that people make: whatever is on disk, however it got there."""

from collections.abc import Callable
from dataclasses import replace

from agentsd.changes.change import RUNTIME, Change, GitPlan, Kind, Step
from agentsd.changes.file_state import FileState
from agentsd.config import layout
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, FieldError
from agentsd.history.baseline import Baseline
from agentsd.history.ledger import Ledger, change_ids, ledger_at
from agentsd.history.sources.source import Source
from agentsd.registry.handle import AgentHandle
from agentsd.util.text import few
from agentsd_watcher import FileReading, Files, GitBusy, Moved
from agentsd_watcher.refs import DETACHED


class Unversionable(ConfigError):
    """Git will not take a file. That can end with no change to the agent's files."""


def _require_settled(source: Source, handle: AgentHandle, reading: FileReading) -> str | None:
    """Returns what stands in git's way. Raises unless the files are fit to judge: in a merge they may be anything."""
    obstacle = source.repo.obstacle()
    if obstacle and obstacle != DETACHED and handle.baseline:
        raise GitBusy(obstacle)
    # The commit stage looks at every file, and so does a rejection.
    if not reading.seems_current(handle.spec.files if handle.spec else {}):
        raise Moved("the files changed meanwhile")
    return obstacle


def plan_edit(
    source: Source,
    handle: AgentHandle,
    state: FileState,
    reading: FileReading,
    found: Spec | ConfigError | None,
    are_shared: Callable[[Files], bool],
) -> Change | None:
    """Plans what the files on disk ask for. `found` is what loading `reading` gave.

    `are_shared` tells whether another agent reads any of some files.
    """
    repo, before = source.repo, handle.baseline
    obstacle = _require_settled(source, handle, reading)
    if isinstance(found, ConfigError):
        raise found
    if found is None and before is None:
        return None
    spec, dropped, notes = dropping(found, before) if found else (None, (), ())
    unchanged = bool(before and spec and before.spec.files == spec.files)
    files: Files = found.files if found else dict.fromkeys(layout.base_paths(handle.name))
    head = repo.head()
    saved = repo.differing(head, files)
    if found:
        _require_versionable(source, found, saved)

    summary = describe_edit(handle.spec, found)
    steps = []
    # Files that already serve from a commit were reset or amended away, and staged ones are git's or the user's.
    settled = unchanged and before and not source.is_snapshot(before.commit)
    if saved and source.commit_edits and not settled and not repo.staged(head, saved):
        step = Step("edit", summary or _summary_at(source, head, found), saved, repo.user, write=False)
        is_shared = before and saved.keys().isdisjoint(layout.base_paths(handle.name)) and are_shared(saved)
        steps.append(replace(step, summary=f"edit {few(list(saved))}", shared=True) if is_shared else step)
    if obstacle and steps and before and not unchanged:
        raise GitBusy(obstacle)
    steps += dropped
    # A lapsed pin names the last good revision, so it goes only with a change that passes.
    if lapsed := source.lapsed_pin(handle.name, spec):
        steps.append(Step("unpin", source.unpin_summary, lapsed, RUNTIME))
        spec = spec and replace(spec, files={path: lapsed.get(path, data) for path, data in spec.files.items()})

    is_on_the_branch = not dropped and (source.runs_ahead or not (saved or lapsed))
    kind, ledger = _kind_and_ledger(source, handle, state, spec, head if is_on_the_branch else None)
    if kind is Kind.START:
        summary = summary or "as before"
    elif unchanged:
        kind, summary = Kind.RECORD, "the files are valid again" if state.error else ""
    if spec and before and unchanged:  # A warning of what was dropped stays until the next change.
        kept = (each for each in before.spec.warnings if each.file == before.spec.overlay_path)
        spec = replace(spec, warnings=(*spec.warnings, *kept))
    if lapsed:
        notes += ("the pin has ended, so the newest files count again",)
    change = Change(kind, summary, spec, ledger, tuple(steps), reading, from_disk=True, notes=notes)
    return replace(change, steps=(), git=GitPlan(blocked_reason=obstacle)) if obstacle and steps else change


def dropping(found: Spec, before: Baseline | None) -> tuple[Spec, tuple[Step, ...], tuple[str, ...]]:
    """The spec less the overlay entries that its base outranks; and if any go, their commit and notes."""
    spec, dropped = found.without_outranked()
    if not dropped:
        return spec, (), ()
    if "instructions" in dropped and (way_back := _way_back(found, before)):
        dropped["instructions"] += f". {way_back}"
        warning = f"the instructions that were learnt are dropped: {dropped['instructions']}"
        spec = replace(spec, warnings=(*spec.warnings, ConfigError(spec.overlay_path, None, warning)))
    reasons = "; ".join(f"{key}: {why}" for key, why in dropped.items())
    overlay = {spec.overlay_path: spec.files[spec.overlay_path]}
    step = Step("drop", f"drop {', '.join(dropped)} from the overlay", overlay, RUNTIME, body=reasons)
    return spec, (step,), tuple(f"dropped the agent's {key}: {why}" for key, why in dropped.items())


def _way_back(found: Spec, before: Baseline | None) -> str | None:
    """Says how to get the overlay's instructions back. None if they have never served, or the files have them now."""
    agent, learnt = found.name, found.overlay.instructions or ""
    if not before or before.spec.overlay.instructions != learnt or learnt.strip() in found.base.instructions:
        return None
    return (
        f"`agentsd rollback {agent} --to {before.commit[:12]}` brings them back in place of this edit, "
        f"and `agentsd promote {agent}` then writes them to the file, where you can edit them"
    )


def plan_withdrawal(source: Source, handle: AgentHandle, state: FileState, reading: FileReading) -> Change | None:
    """Plans the rollback that a `git revert` or a deleted overlay means, beside a base file that is broken."""
    repo, before = source.repo, handle.baseline
    if before is None:
        return None
    path = before.spec.overlay_path
    data = reading.look(path)
    if isinstance(data, str) or data == before.spec.files[path]:
        return None
    # One bad edit to both files changes nothing. A following daemon gets the two from different branches.
    alone = state.error and state.reading and state.reading.after({path: data}).seen == reading.seen
    if not (alone or source.runs_ahead):
        return None
    try:
        spec = source.loader.load(handle.name, {**before.spec.files, path: data}.get)
    except ConfigError:
        return None
    assert spec
    old, new = before.spec.overlay.entries, spec.overlay.entries
    if not change_ids(new, old) or spec.overlay.outranked(spec.base):
        return None
    obstacle, head = _require_settled(source, handle, reading), repo.head()
    summary = describe_edit(before.spec, spec)
    saved = repo.differing(head, {path: data})
    ours = saved and source.commit_edits and not obstacle and not repo.staged(head, saved)
    steps = (Step("edit", summary, saved, repo.user, write=False),) if ours else ()
    return Change(Kind.ROLLBACK, summary, spec, before.ledger.after_edit(old, new), steps, reading)


def plan_resume(handle: AgentHandle, state: FileState, earlier: Baseline | None = None) -> Change | None:
    """Plans a start on the baseline, or without one on an `earlier` version, where the files on disk can't serve."""
    good = handle.baseline or earlier
    if good is None or handle.serving_commit == good.commit:
        return None
    git = GitPlan(good.commit, is_deferred=handle.state.deferred, blocked_reason=state.blocked_reason)
    return Change(Kind.START, "the last good revision", good.spec, good.ledger, git=git)


def _kind_and_ledger(
    source: Source, handle: AgentHandle, state: FileState, spec: Spec | None, at: str | None
) -> tuple[Kind, Ledger]:
    """What kind of change an edit is, and its ledger. `at` is the branch's tip if it has just these files."""
    before = handle.baseline
    if spec is None:
        return Kind.REMOVE, Ledger()
    kind = Kind.RELOAD if before and (handle.revision or state.reading) else Kind.START
    if before and before.spec.files == spec.files:
        return kind, before.ledger
    recorded = ledger_at(source, spec, at) if at else Ledger()
    if before is None or before.spec.base_digest != spec.base_digest:
        return kind, recorded
    if at and _was_only_visited(source, before.commit, at):
        return kind, recorded
    old, new = before.spec.overlay.entries, spec.overlay.entries
    if at and recorded.rebuilds > before.ledger.rebuilds and not set(change_ids(new, old)) & set(recorded.undone):
        return kind, recorded  # A pull brought self-changes from elsewhere.
    ledger = before.ledger.after_edit(old, new)
    if kind is Kind.RELOAD and change_ids(new, old):
        kind = Kind.ROLLBACK
    return kind, recorded.undoing(ledger.undone, new) if at else ledger


def _require_versionable(source: Source, spec: Spec, saved: Files) -> None:
    new = [path for path, data in saved.items() if data is not None and path != spec.overlay_path]
    for path, why in source.unversionable(new).items():
        if spec.base.instructions_file is None or path != spec.instruction_parts[0].file:
            raise Unversionable(path, 1, f"the file {why}, so it can't be versioned")
        message = f"instructions_file: {path} {why}, so it can't be versioned"
        error = spec.locate(FieldError(("instructions_file",), message))
        raise Unversionable(error.file, error.line, error.message)


def _summary_at(source: Source, head: str | None, spec: Spec | None) -> str:
    try:
        return describe_edit(source.spec_at(spec.name, head) if spec and head else None, spec) or "edit"
    except ConfigError:
        return "mend the file"


def describe_edit(old: Spec | None, new: Spec | None) -> str:
    """An edit in a few words, for a commit's subject."""
    if new is None or old is None:
        return "add agent" if new else "remove agent"
    if old.files == new.files:
        return ""
    was, now = old.base.written(), new.base.written()
    keys = [key for key in {**was, **now} if was.get(key) != now.get(key)]
    old_code, new_code = old.python_sources, new.python_sources
    keys += [path for path in {**old_code, **new_code} if old_code.get(path) != new_code.get(path)]
    keys += sorted({page.path for page in {*old.pages} ^ {*new.pages}})
    keys += [each.path for name, each in new.cases.items() if old.cases.get(name, each) != each]
    if old.base.editable_part != new.base.editable_part and "instructions" not in keys:
        keys.append("instructions")
    if old.requirements != new.requirements and "requirements" not in keys:
        keys.append("requirements")
    if keys:
        return f"edit {few(keys)}"
    if old.overlay.entries != new.overlay.entries:
        return "edit the overlay" if new.overlay.entries else "remove the overlay"
    return "edit comments or layout"


def _was_only_visited(source: Source, served: str, head: str) -> bool:
    """Whether `served` is a proposal that someone checked out and left again, which undoes nothing."""
    repo = source.repo
    is_open = source.trailers(served).proposed and not repo.refs.read(source.decided_ref(served))
    return bool(is_open) and not repo.descends(head, served)
