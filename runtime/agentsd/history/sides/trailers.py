"""Writes a `Record` as commit trailers, and reads it back. The manual's "Stored formats" describes them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from urllib.parse import quote, unquote

from agentsd.config.sides.rules import GRANT
from agentsd.config.sides.units import OVERLAY, Units, is_behaviour
from agentsd.history.sides.state import THIS, Earlier, Origin, Recipe, Record, Rollout

FindOrigin = Callable[[list[str]], Origin]
"""Loads the first of some commits that the clone has."""
_NOTHING = "-"
_ROLLOUT = re.compile(r"(\w+) (running|aborted) (\d{1,12}) (\w+)")


def trailers_of(record: Record) -> dict[str, str]:
    """The record, as commit trailers."""
    found = {"Stable": THIS}
    if recipe := record.stable:
        by_origin = defaultdict(list)
        for key, origin in sorted(recipe.taken.items()):
            by_origin[_commits(origin)].append(key)
        found |= {
            "Stable": _commits(recipe.main),
            "Stable-Except": "; ".join(f"{commits}: {_keys(keys)}" for commits, keys in by_origin.items()),
            "Stable-Without": _keys(sorted(key.removeprefix(OVERLAY) for key in recipe.without)),
            "Stable-As": recipe.known_as,
        }
    if rollout := record.rollout:
        state = "aborted" if rollout.is_aborted else "running"
        found["Rollout"] = f"{rollout.id} {state} {rollout.began} {rollout.behaviour}"
        found["Rollout-From"] = f"{rollout.turn} {rollout.conversation}" if rollout.turn else ""
    if record.earlier is not None:
        entries = (f"{it.behaviour or _NOTHING} {it.commit or _NOTHING} {_versions(it.units)}" for it in record.earlier)
        found["Stable-Before"] = "; ".join(entry.strip() for entry in entries) or _NOTHING
    return found | {"Held": _versions(record.held)}


def record_in(trailers: Mapping[str, str], find: FindOrigin) -> Record:
    """The record in a commit's trailers. Raises `ConfigError` if a commit that it names can't be loaded."""
    held, earlier = held_in(trailers), earlier_in(trailers)
    if is_settled(trailers):
        return Record(held=held, earlier=earlier)
    recipe, rollout = _recipe(trailers, find), None
    if parts := _ROLLOUT.fullmatch(trailers.get("Rollout", "")):
        turn, _, conversation = trailers.get("Rollout-From", "").partition(" ")
        rollout = Rollout(parts[1], int(parts[3]), parts[4], parts[2] == "aborted", recipe.commit, turn, conversation)
    return Record(recipe, rollout, held, earlier)


def is_settled(trailers: Mapping[str, str]) -> bool:
    """True if the trailers say that the stable side is just the files of their commit."""
    return trailers.get("Stable") == THIS and not trailers.keys() & {"Stable-Except", "Rollout"}


def is_running(trailers: Mapping[str, str]) -> bool:
    """True if the trailers say that a rollout is under way."""
    return " running " in trailers.get("Rollout", "")


def held_in(trailers: Mapping[str, str]) -> Units:
    """The aborted versions that the trailers list."""
    return _read_versions(trailers.get("Held", "").split())


def earlier_in(trailers: Mapping[str, str]) -> tuple[Earlier, ...] | None:
    """What the trailers say was stable before, or None if they do not say."""
    if "Stable-Before" not in trailers:
        return None
    entries = (
        ["" if word == _NOTHING else word for word in each.split()] for each in trailers["Stable-Before"].split(";")
    )
    return tuple(Earlier(words[0], words[1], _read_versions(words[2:])) for words in entries if len(words) > 1)


def _recipe(trailers: Mapping[str, str], find: FindOrigin) -> Recipe:
    recipe = Recipe(find(trailers["Stable"].split()))
    if overlay := trailers.get("Stable-Overlay"):  # Earlier releases moved the whole overlay on at once.
        origin = find([overlay, recipe.main.commit])
        entries = {*origin.spec.overlay.entries, *recipe.main.spec.overlay.entries}
        recipe = recipe.taking((OVERLAY + key for key in entries if is_behaviour(key)), origin)
    taken = dict(recipe.taken)
    for group in filter(None, trailers.get("Stable-Except", "").split("; ")):
        commits, _, keys = group.partition(": ")
        taken |= dict.fromkeys(map(unquote, keys.split()), find(commits.split()))
    gone = map(unquote, trailers.get("Stable-Without", "").split())
    without = frozenset(key if key.startswith(GRANT) else OVERLAY + key for key in gone)
    return Recipe(recipe.main, taken, without, trailers.get("Stable-As", ""))


def _commits(origin: Origin) -> str:
    return f"{origin.commit} {origin.on_branch}".strip()


def _keys(keys: Iterable[str]) -> str:
    return " ".join(quote(key, safe="/:", errors="surrogateescape") for key in keys)


def _versions(units: Units) -> str:
    return " ".join(f"{_keys([key])}={version}" for key, version in sorted(units.items()))


def _read_versions(words: Iterable[str]) -> Units:
    pairs = (word.partition("=") for word in words)
    return {unquote(key, errors="surrogateescape"): version for key, _, version in pairs}
