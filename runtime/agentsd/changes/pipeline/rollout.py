"""The pipeline's rollout stage: decides whether a change is for everyone, or a candidate beside a stable revision."""

import secrets
import time
from dataclasses import replace

from agentsd.changes.change import RUNTIME, Change, Kind, Step
from agentsd.config.behaviour import behaviour_digest
from agentsd.config.overlay import Overlay
from agentsd.config.spec import Spec
from agentsd.errors import Reason, Refusal
from agentsd.history.baseline import Baseline
from agentsd.history.rollout import THIS, Rollout, is_recorded, recorded_rollout, stable_at
from agentsd.history.source import Source
from agentsd.registry.handle import AgentHandle

_BEGINS_THE_HOLD = "the edit is still in the files, and is held: {stable} serves until the behaviour changes again"
_ENDS_THE_HOLD = "this starts a new rollout, and whatever is left of the aborted edit is in its candidate"


def with_rollout(source: Source, handle: AgentHandle, change: Change) -> Change:
    """The change with its `rollout`, and with a commit to record that if it would make none. Blocks."""
    spec, head = change.spec, source.repo.head()
    assert spec
    rollout = _rollout_after(source, (change.succeeds or handle).baseline, change, spec)
    change = replace(change, rollout=rollout)
    earlier = handle.baseline.rollout if handle.baseline else None
    if earlier and earlier.is_aborted and rollout and not rollout.is_aborted:
        change = replace(change, notes=(*change.notes, _ENDS_THE_HOLD))
    if rollout and change.verdict == "aborted":
        change = replace(change, notes=(*change.notes, _BEGINS_THE_HOLD.format(stable=rollout.stable[:7])))
    has_own_commit = any(not step.shared for step in change.steps)
    takes_snapshot = not change.steps and source.repo.differing(head, spec.files)
    if has_own_commit or takes_snapshot or source.repo.obstacle() or is_recorded(source, spec, rollout, head):
        return change
    summary = f"keep {rollout.stable[:7]} as the stable revision" if rollout else "record the stable revision"
    return replace(change, steps=(*change.steps, Step("rollout", summary, {}, RUNTIME)))


def require_no_rollout(handle: AgentHandle) -> None:
    """Refuses a promotion, which would put a candidate where no abort can take it back."""
    if handle.baseline and handle.baseline.rollout:
        raise Refusal(Reason.CONFLICT, f"a change of {handle.name} is being rolled out or held; settle that first")


def _rollout_after(source: Source, before: Baseline | None, change: Change, spec: Spec) -> Rollout | None:
    trailers = {key: value for step in change.steps for key, value in step.trailers.items()}
    if change.verdict == "finished" or trailers.get("Restores"):
        return None
    if before is None:
        rollout = recorded_rollout(source, spec, source.repo.head())
    elif before.rollout is None and (change.kind in (Kind.ROLLBACK, Kind.PROMOTE) or _alike(before.spec, spec)):
        return None
    else:
        rollout = before.rollout or stable_at(source, before.spec, before.commit)
    if rollout is None:
        return None
    rollout = _less_withdrawn(rollout, before, change, spec)
    if _alike(rollout.beside(spec), spec):
        return None
    behaviour = behaviour_digest(spec)
    if behaviour == rollout.behaviour and not change.verdict:
        return rollout
    # A rollback beside an aborted edit must not set that edit going again.
    is_aborted = change.verdict == "aborted" or (rollout.is_aborted and change.kind in (Kind.ROLLBACK, Kind.PROMOTE))
    fresh = replace(
        rollout, id=secrets.token_hex(6), began=int(time.time()), behaviour=behaviour, is_aborted=is_aborted
    )
    return replace(fresh, turn=trailers.get("Turn", ""), conversation=trailers.get("Conversation", ""))


def _less_withdrawn(rollout: Rollout, before: Baseline | None, change: Change, spec: Spec) -> Rollout:
    """Takes from the stable overlay what a rollback undoes, and what the newest base files do not allow."""
    old, new, stable = before.spec.overlay.entries if before else {}, spec.overlay.entries, rollout.entries
    if change.kind is Kind.ROLLBACK and not change.verdict:
        if any(key in new and old.get(key) == stable[key] != new[key] for key in stable):
            return replace(rollout, overlay=THIS, overlay_entries=new, without=())
        gone = [key for key in stable if key not in new and (key in old or not new)]
    else:
        made_under = before.spec.base if before else rollout.stable_spec.base
        gone = list(Overlay.of(stable, made_under).outranked(spec.base))
    return replace(rollout, without=(*rollout.without, *gone))


def _alike(one: Spec, other: Spec) -> bool:
    return behaviour_digest(one) == behaviour_digest(other)
