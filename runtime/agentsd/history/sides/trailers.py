"""Writes a `Record` as commit trailers, and reads it back. The manual's "Stored formats" describes them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from urllib.parse import quote, unquote

from agentsd.config.sides.rules import GRANT
from agentsd.config.sides.units import OVERLAY, Units, is_behaviour
from agentsd.history.sides.state import THIS, Earlier, Origin, Recipe, Record, Rollout
from agentsd.history.trailers import Trailers, trailers_of
from agentsd_watcher import Commit

FindOrigin = Callable[[list[str]], Origin]
"""Loads the first of some commits that the clone has."""
_NOTHING = "-"
_ROLLOUT = re.compile(r"(\w+) (running|aborted) (\d{1,12}) (\w+)")


def as_trailers(record: Record) -> Trailers:
    """The record, as commit trailers."""
    found = Trailers(stable=THIS, held=_versions(record.held))
    if recipe := record.stable:
        by_origin = defaultdict(list)
        for key, origin in sorted(recipe.taken.items()):
            by_origin[_commits(origin)].append(key)
        found |= Trailers(
            stable=_commits(recipe.main),
            stable_except="; ".join(f"{commits}: {_keys(keys)}" for commits, keys in by_origin.items()),
            stable_without=_keys(sorted(key.removeprefix(OVERLAY) for key in recipe.without)),
            stable_as=recipe.known_as,
        )
    if rollout := record.rollout:
        state = "aborted" if rollout.is_aborted else "running"
        found |= Trailers(rollout=f"{rollout.id} {state} {rollout.began} {rollout.behaviour}")
        found |= Trailers(rollout_from=f"{rollout.turn} {rollout.conversation}" if rollout.turn else "")
    if record.earlier is not None:
        entries = (f"{it.behaviour or _NOTHING} {it.commit or _NOTHING} {_versions(it.units)}" for it in record.earlier)
        found |= Trailers(stable_before="; ".join(entry.strip() for entry in entries) or _NOTHING)
    return found


def record_in(commit: Commit, find: FindOrigin) -> Record:
    """The record in a commit's trailers. Raises `ConfigError` if a commit that it names can't be loaded."""
    trailers = trailers_of(commit)
    held, earlier = held_in(commit), None if trailers.stable_before is None else _earlier(trailers.stable_before)
    if is_settled(commit):
        return Record(held=held, earlier=earlier)
    recipe, rollout = _recipe(trailers, find), None
    if parts := _ROLLOUT.fullmatch(trailers.rollout or ""):
        turn, _, conversation = (trailers.rollout_from or "").partition(" ")
        rollout = Rollout(parts[1], int(parts[3]), parts[4], parts[2] == "aborted", recipe.commit, turn, conversation)
    return Record(recipe, rollout, held, earlier)


def is_settled(commit: Commit) -> bool:
    """True if a commit says that the stable side is just its own files."""
    trailers = trailers_of(commit)
    return trailers.stable == THIS and not (trailers.stable_except or trailers.rollout)


def is_running(commit: Commit) -> bool:
    """True if a commit says that a rollout is under way."""
    return " running " in (trailers_of(commit).rollout or "")


def held_in(commit: Commit) -> Units:
    """The aborted versions that a commit lists."""
    return _read_versions((trailers_of(commit).held or "").split())


def _earlier(listed: str) -> tuple[Earlier, ...]:
    entries = (["" if word == _NOTHING else word for word in each.split()] for each in listed.split(";"))
    return tuple(Earlier(words[0], words[1], _read_versions(words[2:])) for words in entries if len(words) > 1)


def _recipe(trailers: Trailers, find: FindOrigin) -> Recipe:
    recipe = Recipe(find((trailers.stable or "").split()))
    if trailers.stable_overlay:  # Earlier releases moved the whole overlay on at once.
        origin = find([trailers.stable_overlay, recipe.main.commit])
        entries = {*origin.spec.overlay.entries, *recipe.main.spec.overlay.entries}
        recipe = recipe.taking((OVERLAY + key for key in entries if is_behaviour(key)), origin)
    taken = dict(recipe.taken)
    for group in filter(None, (trailers.stable_except or "").split("; ")):
        commits, _, keys = group.partition(": ")
        taken |= dict.fromkeys(map(unquote, keys.split()), find(commits.split()))
    gone = map(unquote, (trailers.stable_without or "").split())
    without = frozenset(key if key.startswith(GRANT) else OVERLAY + key for key in gone)
    return Recipe(recipe.main, taken, without, trailers.stable_as or "")


def _commits(origin: Origin) -> str:
    return f"{origin.commit} {origin.on_branch}".strip()


def _keys(keys: Iterable[str]) -> str:
    return " ".join(quote(key, safe="/:", errors="surrogateescape") for key in keys)


def _versions(units: Units) -> str:
    return " ".join(f"{_keys([key])}={version}" for key, version in sorted(units.items()))


def _read_versions(words: Iterable[str]) -> Units:
    pairs = (word.partition("=") for word in words)
    return {unquote(key, errors="surrogateescape"): version for key, _, version in pairs}
