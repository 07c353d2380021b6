"""What has been stable and was never reverted, and so can come back for everyone at once.

It is a stack with an entry for each change that reached everyone. A return takes entries off, and adds none, so what
was reverted is forgotten, and to bring it back is a change like any other.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from agentsd.config.sides.units import PART_ORDER, Units, differing, version
from agentsd.config.spec import Spec
from agentsd.history.sides.state import THIS, Earlier

Stack = tuple[Earlier, ...]

MOST_CHANGES = 20
_MOST_UNITS = 12  # A larger change is recognised only when all of the behaviour before it is back.


def moved_on(stack: Stack, old: Spec, commit: str, new: Spec) -> Stack:
    """The stack once `new` has taken the place of `old`, which was stable as `commit`."""
    keys = differing(old.units, new.units)
    if not keys:
        return stack
    if keys != {PART_ORDER}:
        keys.discard(PART_ORDER)  # It changes with each part that comes or goes, and would tie those changes together.
    units = {key: version(old.units, key) for key in keys} if len(keys) <= _MOST_UNITS else {}
    is_another = old.behaviour_digest != new.behaviour_digest
    entry = Earlier(old.behaviour_digest if is_another else "", commit[:12] if commit != THIS else "", units)
    return (*stack, entry)[-MOST_CHANGES:]


def back_at(stack: Stack, spec: Spec) -> Stack | None:
    """The stack after a return to all of this behaviour, or None if that has not been stable."""
    return next((stack[:at] for at, each in enumerate(stack) if each.behaviour == spec.behaviour_digest), None)


def undone_changes(stack: Stack, spec: Spec, *, in_part: bool) -> Iterator[tuple[Earlier, Units]]:
    """Each change that `spec` undoes, together with the later changes of the same units, and the versions now back.

    Several commits can become stable as one change, so a revert of one of them undoes that `in_part`.
    """
    for at, entry in enumerate(stack):
        wanted = dict(entry.units)
        for later in stack[at + 1 :]:
            if later.units.keys() & wanted.keys():
                wanted = {**later.units, **wanted}
        back = {key: each for key, each in wanted.items() if version(spec.units, key) == each}
        if back and (in_part or back == wanted):
            yield entry, back


def without_changes_to(stack: Stack, keys: Collection[str], since: Earlier | None = None) -> Stack:
    """The stack once the changes to these units are reverted: all of them, or those from one entry on."""
    touching = [at for at, each in enumerate(stack) if not each.units.keys().isdisjoint(keys)]
    first = stack.index(since) if since else next(iter(touching), -1)
    entries = (
        replace(
            each,
            behaviour="" if at > first else each.behaviour,
            units={} if at >= first and at in touching else each.units,
        )
        for at, each in enumerate(stack)
    )
    return tuple(each for each in entries if each.behaviour or each.units)
