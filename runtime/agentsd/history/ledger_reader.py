"""Reads an agent's ledger back from its commits. Every function blocks."""

from collections.abc import Iterator
from itertools import pairwise

from agentsd.config import layout
from agentsd.config.overlay import Entries
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError
from agentsd.history.ledger import Ledger
from agentsd.history.sources.source import SEARCH_DEPTH, Source
from agentsd.history.trailers import trailers_of
from agentsd_watcher import Commit


def ledger_at(source: Source, spec: Spec, tip: str) -> Ledger:
    """The agent's ledger as of `tip`: that of our last commit for it, and what people did to the overlay since."""
    ledger, reached = Ledger(), source.is_editable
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
            for commit in source.history(tip, [*spec.files, layout.pin_path(spec.name)]) if spec.base.is_open else ():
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
