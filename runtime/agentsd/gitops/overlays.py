"""Merges the `overlays` folders of commits, entry by entry, so that there is never a conflict of text."""

from collections.abc import Mapping
from typing import Any

from agentsd.config import layout
from agentsd.config.overlay import Overlay
from agentsd.errors import ConfigError
from agentsd.history.lineage import self_changes
from agentsd.history.sources.source import Source
from agentsd_watcher.clone import Clone

Blobs = dict[str, str]
"""The folder's blob ids, by file name."""


class Overlays:
    """Reads and merges the `overlays` folders of a clone's commits."""

    def __init__(self, source: Source, clone: Clone) -> None:
        self._source, self._clone = source, clone

    def at(self, commit: str | None) -> Blobs:
        """The overlay files of a commit, as blob ids by file name."""
        return self._clone.files_in(commit, layout.OVERLAYS)

    def merged(self, base: Blobs, ours: Blobs, theirs: Blobs) -> Blobs:
        """Merges two folders against `base`. Where both changed an entry, a removal wins, and otherwise theirs."""
        found = {}
        for file in {*ours, *theirs}:
            sides = [side.get(file) for side in (base, ours, theirs)]
            overlays = [self._parsed(file, blob) for blob in sides] if len(set(sides)) == 3 else [None]
            if None in overlays:
                found[file] = _pick(*sides)
            else:
                was, mine, other = (each.units() for each in overlays if each)
                units = {key: _pick(was.get(key), mine.get(key), other.get(key)) for key in {**mine, **other}}
                found[file] = self._stored(units)
        return {file: blob for file, blob in found.items() if blob}

    def undoing(self, ours: str, tip: str) -> Blobs:
        """The overlays of `ours`, plus only those of people's changes up to `tip` that remove or revert an entry."""
        found, later = self.at(ours), self.at(tip)
        for file in {*found, *later}:
            name, blob = layout.agent_name(file), found.get(file)
            if name is None or later.get(file) == blob:
                continue
            mine, wanted = self._parsed(file, blob), self._parsed(file, later.get(file))
            if mine is None or wanted is None:
                continue
            have, want = mine.units(), wanted.units()
            earlier = self._replaced(name, ours, have)
            units = {key: unit for key, unit in have.items() if key in want}
            units |= {key: unit for key, unit in want.items() if (key, unit) in earlier}
            if units != have:
                found[file] = later[file] if units == want and units else self._stored(units) or ""
        return {file: blob for file, blob in found.items() if blob}

    def _replaced(self, name: str, tip: str, units: Mapping[str, Any]) -> list[tuple[str, Any]]:
        """What each entry was before the self-changes that led to `units`. One that is undone already led nowhere."""
        found, reached = [], dict(units)
        for commit in self_changes(self._source, name, tip):
            before, after = (self._units(name, each) for each in (commit.parent, commit.id))
            for key in {*before, *after}:
                if before.get(key) != after.get(key) == reached.get(key):
                    reached[key] = before.get(key)
                    found.append((key, before.get(key)))
        return found

    def _units(self, name: str, commit: str | None) -> dict[str, Any]:
        overlay = self._parsed(f"{name}.yaml", self.at(commit).get(f"{name}.yaml"))
        return overlay.units() if overlay else {}

    def _parsed(self, file: str, blob: str | None) -> Overlay | None:
        """The overlay in a blob. None if the file is no overlay, or does not load."""
        name, data = layout.agent_name(file), self._clone.blob(blob) if blob else None
        try:
            return self._source.loader.overlay(name, data) if name and (data or not blob) else None
        except ConfigError:
            return None

    def _stored(self, units: Mapping[str, Any]) -> str | None:
        data = Overlay.from_units({key: unit for key, unit in units.items() if unit}).render()
        return self._clone.store(data) if data else None


def _pick(base: Any, ours: Any, theirs: Any) -> Any:
    if theirs == base:
        return ours
    return None if ours is None and base is not None else theirs
