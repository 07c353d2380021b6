"""How often an agent has been rebuilt, and which of its changes were undone. Commit trailers carry both."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from agentsd.config import layout
from agentsd.config.overlay import Entries, digest
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError
from agentsd.history.sources.source import SEARCH_DEPTH, Source
from agentsd.history.trailers import Trailers, trailers_of
from agentsd_watcher import Commit

MAX_UNDONE = 100


def change_ids(before: Entries, after: Entries) -> list[str]:
    """One id for each entry that `after` adds or alters. Spacing does not make a change a different one."""
    fresh = {key: value for key, value in after.items() if before.get(key) != value}
    return [digest([key, _words(value)]) for key, value in fresh.items()]


def _words(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _lines(item) if key == "code" else _words(item) for key, item in value.items()}
    return value.split() if isinstance(value, str) else value


def _lines(code: Any) -> Any:
    """The words of each line of code, with its depth. The depth has meaning, and the width of a level has none."""
    if not isinstance(code, str):
        return _words(code)
    lines = [(len(line) - len(line.lstrip()), line.split()) for line in code.splitlines() if line.strip()]
    depths = {indent: depth for depth, indent in enumerate(sorted({indent for indent, _ in lines}))}
    return [(depths[indent], words) for indent, words in lines]


def self_change_ids(before: Entries, after: Entries) -> list[str]:
    """The `change_ids`, and one for each removed entry: a removal can be undone too, and must then not be repeated."""
    removed = {key: value for key, value in before.items() if key not in after}
    return [*change_ids(before, after), *(digest(["remove", each]) for each in change_ids({}, removed))]


@dataclass(frozen=True)
class Ledger:
    """An agent's count of rebuilds, and the ids of its changes that were undone."""

    rebuilds: int = 0
    undone: tuple[str, ...] = ()

    @classmethod
    def from_trailers(cls, trailers: Trailers) -> "Ledger":
        """Reads a ledger from a commit's trailers."""
        count = trailers.rebuilds or ""
        return cls(int(count) if count.isdecimal() and len(count) < 10 else 0, tuple((trailers.undone or "").split()))

    def trailers(self, base_digest: str) -> Trailers:
        """The ledger as trailers. They name the base, so a reader can tell that a person has changed it since."""
        if self == Ledger():
            return Trailers()
        return Trailers(rebuilds=str(self.rebuilds), undone=" ".join(self.undone), base=base_digest)

    def counted(self) -> "Ledger":
        """The ledger with one more rebuild."""
        return Ledger(self.rebuilds + 1, self.undone)

    def undoing(self, ids: Iterable[str], live: Entries) -> "Ledger":
        """The ledger with these changes undone. What is `live` is not undone, however it came back."""
        standing = change_ids({}, live)
        undone = [each for each in dict.fromkeys([*self.undone, *ids]) if each not in standing]
        return Ledger(self.rebuilds, tuple(undone[-MAX_UNDONE:]))

    def after_edit(self, before: Entries, after: Entries, merged: Collection[str] = ()) -> "Ledger":
        """The ledger after a person's edit of the overlay. Taking an entry out is a rollback, unless `merged`."""
        lost = change_ids(after, {key: value for key, value in before.items() if key not in merged})
        return Ledger(self.rebuilds + len(merged) + bool(lost), self.undone).undoing(lost, after)


def ledger_at(source: Source, spec: Spec, tip: str) -> Ledger:
    """The agent's ledger as of `tip`: that of our last commit for it, and what people did to the overlay since."""
    ledger, reached = Ledger(), not source.runs_ahead
    overlays: list[tuple[Entries, set[str]]] = [(spec.overlay.entries, set())]
    for commit, merged in _commits(source, spec, tip):
        # The count in a proposal dates from when it was made, and not from when it came in.
        if source.is_ours(commit, spec.name) and not merged:
            if trailers_of(commit).base == spec.base_digest:
                ledger = Ledger.from_trailers(trailers_of(commit))
                overlays.append((source.entries_at(spec.name, commit.id), set()))
            break
        try:
            earlier = source.spec_at(spec.name, commit.id)
        except ConfigError:
            continue
        # A live branch has upstream's newest base files, also while they do not build or a pin keeps them out.
        if earlier is None or (reached and earlier.base_digest != spec.base_digest):
            break
        reached = reached or earlier.base_digest == spec.base_digest
        overlays.append((earlier.overlay.entries, merged))
        if merged:
            overlays.append((source.entries_at(spec.name, commit.parents[0]), set()))
    for (before, _), (after, merged) in pairwise(reversed(overlays)):
        ledger = ledger.after_edit(before, after, merged)
    return ledger


def _commits(source: Source, spec: Spec, tip: str) -> Iterator[tuple[Commit, set[str]]]:
    """The commits back from `tip`, each with its `_merged_keys`. After a merged proposal it keeps to the branch."""
    while True:
        commit = source.repo.commit(tip)
        merged = _merged_keys(source, spec.name, commit)
        if merged or source.is_ours(commit, spec.name):
            yield commit, merged
        if not merged:
            paths = [*spec.files, layout.pin_path(spec.name)]
            for commit in source.history(tip, paths) if spec.base.can_have_overlay else ():
                merged = _merged_keys(source, spec.name, commit)
                yield commit, merged
                if merged:
                    break
            else:
                return
        tip = commit.parents[0]


def _merged_keys(source: Source, name: str, commit: Commit) -> set[str]:
    """The overlay entries that a commit changes by being a proposal, or by merging one."""
    if not commit.parents:
        return set()
    first, *others = commit.parents
    brought = source.repo.log([*others, f"^{first}"], [layout.overlay_path(name)], SEARCH_DEPTH) if others else [commit]
    proposals = {each.id: key for each in brought if source.is_ours(each, name) and (key := trailers_of(each).proposed)}
    if not proposals:
        return set()
    before, after = source.entries_at(name, first), source.entries_at(name, commit.id)
    return {
        key
        for proposal, key in proposals.items()
        if before.get(key) != after.get(key) == source.entries_at(name, proposal).get(key)
    }
