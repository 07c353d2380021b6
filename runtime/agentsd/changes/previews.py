"""What a rollback or a promotion would do. Nothing changes."""

from collections.abc import Callable
from typing import Literal, TypeVar

from agentsd.changes.file_state import FileState
from agentsd.changes.pipeline.keep import may_be_secret
from agentsd.changes.pipeline.pipeline import Pipeline
from agentsd.changes.planners.promote import promotable, promoted_spec, promotion_summary
from agentsd.changes.planners.rollback import Rollback, Target, notes_of, target_of
from agentsd.changes.planners.rollback_notes import sweeping_notes
from agentsd.config import layout
from agentsd.errors import ConfigError, Reason, Refusal
from agentsd.history.reports import file_diff
from agentsd.history.sides.change import Cause
from agentsd.history.sides.reading import sides_of
from agentsd.history.sides.reports import SidesDict, describe_sides, notes_on, sides_diff
from agentsd.history.sides.state import Sides
from agentsd.history.sources.source import Source
from agentsd.registry.handle import AgentHandle
from agentsd.util.shapes import TypedDict
from agentsd_watcher import FileReading, Files, GitBusy, GitError

T = TypeVar("T")


async def previewed(pipeline: Pipeline, preview: Callable[[], T]) -> T:
    """Makes a preview on the git thread. Raises `Refusal` if git fails."""
    try:
        return await pipeline.git.run(preview)
    except GitBusy as busy:
        raise Refusal(Reason.GIT_BUSY, f"git is busy: {busy}") from None
    except (GitError, OSError) as error:
        raise Refusal(Reason.GIT_FAILED, pipeline.source.loader.environment.scrub(str(error))) from None


class Preview(TypedDict):
    """What a change would do."""

    changed: Literal[False]
    message: str
    commit: str | None
    """What serves now. Send it as `expect` to make just this change."""
    notes: list[str]
    diff: str
    """A unified diff. Where the sides of a rollout change differently, each has a part whose header names it."""
    sides: SidesDict
    """What customers get afterwards."""


class RollbackPreview(Preview):
    """What a rollback would do."""

    files: list[str]
    """People's files that it would overwrite."""
    files_diff: str
    """What `diff` hides of that: comments and drafts."""


def preview_rollback(source: Source, handle: AgentHandle, state: FileState, request: Rollback) -> RollbackPreview:
    """What customers would get after a rollback, and how that differs from what they get now."""
    handle.require_own_files()
    before = handle.baseline.sides if handle.baseline else None
    try:
        target = target_of(source, handle, state, request)
        after = sides_of(source, before, target.spec, target.cause, target.files)
    except ConfigError as error:
        raise Refusal(Reason.INVALID, str(error)) from None
    diff = sides_diff(before, after, "live", "after")
    overwritten, lines = _overwritten(source, handle, target)
    notes = [*notes_of(handle, target), *notes_on(before, after)]
    notes += [
        f"overwrites {path}" + ", which does not serve" * _is_draft(handle, path, data)
        for path, data in overwritten.items()
    ]
    preview = _preview(handle, target.summary, diff, notes, after)
    return {**preview, "files": list(overwritten), "files_diff": "\n".join(lines)}


def preview_promotion(source: Source, handle: AgentHandle, state: FileState, *, is_pushed: bool = False) -> Preview:
    """The diff of the files that a promotion would make. One that `is_pushed` changes nothing until it is merged."""
    handle.require_own_files()
    baseline = promotable(source, handle, state)
    spec = baseline.spec
    promoted, lines = promoted_spec(source, spec), ["--- before", "+++ after"]
    for path, data in promoted.base_files.items():
        if data != spec.files.get(path) and not layout.is_listing(path):
            lines += file_diff(path, spec.files.get(path), data)[2 * (path == spec.base_path) :]
    notes, after = ["it is pushed as a branch, for a pull request"], baseline.sides
    if not is_pushed:
        notes = sweeping_notes(source, source.repo.head(), spec.base_files)
        after = sides_of(source, baseline.sides, promoted, Cause(), {})
    return _preview(handle, promotion_summary(spec), "\n".join(lines), notes, after)


def _overwritten(source: Source, handle: AgentHandle, target: Target) -> tuple[Files, list[str]]:
    """People's files that a rollback changes, and what of that the configuration's diff hides: comments and drafts."""
    found, lines = {}, list[str]()
    disk = FileReading(source.folder.read)
    for path, data in source.editable(target.files).items():
        was = disk.look(path)
        is_our_overlay = path == target.spec.overlay_path and _loads(source, target, was)
        if was is None or was == data or is_our_overlay or path.startswith(f"{layout.PINS}/"):
            continue
        found[path] = was if isinstance(was, bytes) else b""
        if isinstance(was, bytes) and not may_be_secret(source, path, was):
            diff = file_diff(path, was, data)
            loses_comment = any(line.startswith("-") and "#" in line for line in diff)
            lines += diff if loses_comment or _is_draft(handle, path, was) else []
    return found, lines


def _loads(source: Source, target: Target, overlay: bytes | str | None) -> bool:
    """True for an overlay as agentsd writes it, whose loss the diff of the configuration shows."""
    try:
        return isinstance(overlay, bytes) and source.loader.overlay(target.spec.name, overlay).render() == overlay
    except ConfigError:
        return False


def _is_draft(handle: AgentHandle, path: str, data: bytes | None) -> bool:
    return not handle.spec or handle.spec.files.get(path) != data


def _preview(handle: AgentHandle, message: str, diff: str, notes: list[str], after: Sides) -> Preview:
    return {
        "changed": False,
        "message": message,
        "commit": handle.commit,
        "notes": notes,
        "diff": diff,
        "sides": describe_sides(after),
    }
