"""Merges the `overlays` folders of commits, entry by entry, so that there is never a conflict of text."""

from collections.abc import Mapping
from typing import Any

from agentsd.changes.lineage import self_changes
from agentsd.changes.workspace import Workspace
from agentsd.config import layout
from agentsd.config.overlay import Overlay
from agentsd.errors import ConfigError
from agentsd_watcher.clone import Clone

Blobs = dict[str, str]
"""The folder's blob ids, by file name."""


class Overlays:
    def __init__(self, workspace: Workspace, clone: Clone) -> None:
        self._workspace, self._clone = workspace, clone

    def at(self, commit: str | None) -> Blobs:
        return self._clone.files_in(commit, layout.OVERLAYS)

    def merged(self, base: Blobs, ours: Blobs, theirs: Blobs) -> Blobs:
        """Where both changed an entry, a removal wins, and otherwise theirs."""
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
        """The overlays of our commit, with just those of people's later changes that undo something."""
        found, later = self.at(ours), self.at(tip)
        for file, blob in list(found.items()):
            name = layout.agent_name(file)
            if name is None or later.get(file) == blob:
                continue
            mine, wanted = self._parsed(file, blob), self._parsed(file, later.get(file))
            if mine is None or wanted is None:
                continue
            have, want = mine.units(), wanted.units()
            earlier = self._before_self_changes(name, ours)
            units = {key: unit for key, unit in have.items() if key in want}
            units |= {key: unit for key, unit in want.items() if any(each.get(key) == unit for each in earlier)}
            if units != have:
                found[file] = later[file] if units == want and units else self._stored(units) or ""
        return {file: blob for file, blob in found.items() if blob}

    def _before_self_changes(self, name: str, tip: str) -> list[dict[str, Any]]:
        parents = (commit.parents[0] for commit in self_changes(self._workspace, name, tip) if commit.parents)
        overlays = (self._parsed(f"{name}.yaml", self.at(parent).get(f"{name}.yaml")) for parent in parents)
        return [overlay.units() for overlay in overlays if overlay]

    def _parsed(self, file: str, blob: str | None) -> Overlay | None:
        """None if it is no overlay, or does not load."""
        name, data = layout.agent_name(file), self._clone.blob(blob) if blob else None
        try:
            return self._workspace.loader.overlay(name, data) if name and (data or not blob) else None
        except ConfigError:
            return None

    def _stored(self, units: Mapping[str, Any]) -> str | None:
        data = Overlay.from_units({key: unit for key, unit in units.items() if unit}).render()
        return self._clone.store(data) if data else None


def _pick(base: Any, ours: Any, theirs: Any) -> Any:
    if theirs == base:
        return ours
    return None if ours is None and base is not None else theirs
