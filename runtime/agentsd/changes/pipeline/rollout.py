"""The pipeline's rollout stage: works out what each side gets from a change, and sees to it that a commit says so."""

from dataclasses import replace

from agentsd.changes.change import RUNTIME, Change, Step
from agentsd.history.sides.reading import is_recorded, sides_of
from agentsd.history.sides.records import has_sides
from agentsd.history.sides.reports import notes_on
from agentsd.history.sides.state import THIS, Sides
from agentsd.history.sources.source import Source
from agentsd.registry.handle import AgentHandle


def may_have_sides(handle: AgentHandle, change: Change) -> bool:
    """False where it is plain that everyone gets the change's files, and nothing is to be recorded."""
    before = (change.succeeds or handle).baseline
    if change.spec is None:
        return False
    return bool(
        change.spec.base.rollout or before is None or _is_split(before.sides) or _is_split(change.cause.restores)
    )


def with_sides(source: Source, handle: AgentHandle, change: Change) -> Change:
    """The change with its `sides`, and with a commit to record them if it would make none. Blocks."""
    spec, head, before = change.spec, source.repo.head(), (change.succeeds or handle).baseline
    assert spec
    if before is None and not (has_sides(source, spec) or change.cause.restores):
        return change
    old = before.sides if before else None
    sides = sides_of(source, old, spec, change.cause, change.files)
    change = replace(change, sides=sides, notes=(*change.notes, *notes_on(old, sides)))
    has_own_commit = any(not step.shared for step in change.steps)
    takes_snapshot = not change.steps and source.repo.differing(head, spec.files)
    if has_own_commit or takes_snapshot or source.repo.obstacle() or is_recorded(source, sides, head):
        return change
    stable = sides.stable_commit
    summary = "record the stable revision" if stable == THIS else f"keep {stable[:7]} as the stable revision"
    return replace(change, steps=(*change.steps, Step("rollout", summary, {}, RUNTIME)))


def _is_split(sides: Sides | None) -> bool:
    return bool(sides and (sides.record.stable or sides.record.held))
