"""An agent's sides as plain data, and how a change moves them."""

from collections.abc import Iterator

from agentsd.config.sides.units import differing, names_of
from agentsd.config.spec import Spec
from agentsd.history.reports import (
    ConfigField,
    EffectiveConfig,
    effective_config,
    fields,
    file_diff,
    flattened,
    spec_diff,
)
from agentsd.history.sides.state import THIS, Origin, SideName, Sides, is_return
from agentsd.util.shapes import TypedDict
from agentsd.util.text import few

_MOST_PAGES = 40


class Side(TypedDict):
    """What some or all customers get."""

    commit: str | None
    """The commit that its replies name. In a preview, null for the one that is yet to be made."""
    config: EffectiveConfig
    """Its effective configuration."""


class SidesDict(TypedDict):
    """What customers get."""

    stable: Side
    """For everyone outside a rollout's share."""
    candidate: Side | None
    """For that share, while a rollout is under way."""
    held: list[str]
    """The values and files of aborted edits, which keep their stable versions on both sides."""


def describe_sides(sides: Sides, *, defaults: bool = True) -> SidesDict:
    """Each side's commit and effective configuration, and what is held. A commit that is yet to be made is None."""

    def side(commit: str, spec: Spec) -> Side:
        return {"commit": None if commit in (THIS, "") else commit, "config": effective_config(spec, defaults=defaults)}

    return {
        "stable": side(sides.stable_commit, sides.stable),
        "candidate": side(sides.commit, sides.candidate) if sides.candidate else None,
        "held": sides.held,
    }


def side_fields(sides: Sides, side: SideName, pinned: str | None = None) -> list[ConfigField]:
    """The values that one side has. One that the files no longer have names the `commit` of its file and line.

    `pinned` is the commit that a rollback holds the agent at.
    """
    spec, recipe = sides.named(side), sides.record.stable
    own, newest = (flattened(each.config.written()) for each in (spec, sides.files))
    versions = [recipe.main, *recipe.taken.values()] if recipe else []
    by_version = [(each, flattened(each.spec.config.written())) for each in versions if each.commit != sides.commit]
    origins: dict[str, Origin] = {}
    for key in (key for key, value in own.items() if newest.get(key) != value):
        having = sorted((it for it in by_version if key in it[1]), key=lambda it: it[1][key] != own[key])
        origins |= {key: having[0][0]} if having else {}
    found = fields(spec, lambda key: origins[key].spec if key in origins else sides.files if key in newest else spec)
    base_at = None if sides.files.pin else pinned  # A pin in a work tree has copies, which `file` names.

    def commit_of(value: ConfigField) -> str | None:
        if origin := origins.get(value["field"]):
            return origin.commit
        return base_at if value["source"] == "base" else None

    return [each | {"commit": commit_of(each)} for each in found]


def changed_sides(before: Sides | None, after: Sides | None) -> list[tuple[str, Spec | None, Spec | None]]:
    """What customers got and what they get, for each side by name. Without a rollout there is one, with no name."""
    stable = [each.stable if each else None for each in (before, after)]
    latest = [each.latest if each else None for each in (before, after)]
    if not any(each and each.candidate for each in (before, after)):
        return [("", stable[0], stable[1])]
    return [("stable", stable[0], stable[1]), ("candidate", latest[0], latest[1])]


def sides_diff(before: Sides | None, after: Sides | None, old_label: str, new_label: str, *, pages: bool = True) -> str:
    """A unified diff for each side that changes. Its headers name the side, unless both change alike."""
    pairs = changed_sides(before, after)
    diffs = [_diff(old, new, f"{old_label}, {side}", f"{new_label}, {side}", pages) for side, old, new in pairs]
    if len({_changed_lines(diff) for diff in diffs}) == 1:
        return _diff(*pairs[0][1:], old_label, new_label, pages)
    return "\n".join(filter(None, diffs))


def notes_on(before: Sides | None, after: Sides) -> Iterator[str]:
    """What a person should know of a change, besides its diff: who gets it, and what stays held."""
    was_held, held = set(before.held if before else ()), after.held
    if set(held) - was_held:
        serves = "" if after.stable_commit == THIS else f" of {after.stable_commit[:7]}"
        yield f"the edit is still in the files, and is held: everyone gets the stable version{serves} for {few(held)}"
    elif held and before and before.files.files != after.files.files:
        yield f"{few(held)}: still held since an abort, and not part of this change"
    if before is None:
        return
    tried = names_of(differing(after.stable.units, after.latest.units))
    if released := [name for name in tried if name in was_held and name not in held]:
        begins = f"this starts a new rollout of {few(released)}"
        yield f"{begins}, and what is left there of the aborted edit is in its candidate"
    if undone := sorted(was_held - {*held, *tried, *names_of(differing(before.stable.units, after.stable.units))}):
        yield f"{few(undone)}: no longer held, since the aborted edit is undone"
    if after.files.base.rollout and is_return(before, after):
        yield "this goes back to behaviour that has been stable, so everyone gets that at once"
    if (
        before.candidate
        and not after.files.base.rollout
        and before.stable.behaviour_digest != after.stable.behaviour_digest
    ):
        yield "without `rollout`, the rollout that is under way ends, and both sides get the same"


def _diff(old: Spec | None, new: Spec | None, old_label: str, new_label: str, pages: bool) -> str:
    was, now = ({page.path: page for page in spec.pages} if spec and pages else {} for spec in (old, new))
    lines = [*filter(None, [spec_diff(old, new, old_label, new_label)])]
    for path in [path for path in sorted({*was, *now}) if was.get(path) != now.get(path)][:_MOST_PAGES]:
        lines += file_diff(path, *(side[path].text.encode() if path in side else None for side in (was, now)))
    if lines and ", " in old_label and not lines[0].startswith(f"--- {old_label}\n"):
        lines[:0] = [f"--- {old_label}", f"+++ {new_label}"]  # Only files differ, and they need the side's name too.
    return "\n".join(lines)


def _changed_lines(diff: str) -> tuple[str, ...]:
    return tuple(line for line in diff.split("\n")[2:] if line.startswith(("+", "-")))
