"""Diffs of the files that lie behind an effective configuration: shared files, instructions and knowledge."""

from collections.abc import Iterable, Mapping
from typing import Any

from agentsd.config import layout
from agentsd.config.spec import Spec
from agentsd.history.reports import attached_files, file_diff

_MOST_FILES = 40


def other_file_diffs(changes: Iterable[tuple[Spec | None, Spec | None]]) -> dict[str, Any]:
    """The `other_files` that differ in any pair of an old spec and a new one. Blocks."""
    before, after = dict[str, bytes](), dict[str, bytes]()
    for pair in changes:
        old, new = map(_other_files, pair)
        paths = {path for path in {*old, *new} - {*before, *after} if old.get(path) != new.get(path)}
        before |= {path: old[path] for path in paths & old.keys()}
        after |= {path: new[path] for path in paths & new.keys()}
    return _differing(before, after)


def knowledge_diffs(old: Spec, new: Spec) -> dict[str, Any]:
    """The pages of knowledge that differ, as `other_files`. Blocks."""
    before, after = ({page.path: page.text.encode() for page in spec.pages} for spec in (old, new))
    return _differing(before, after)


def _other_files(spec: Spec | None) -> dict[str, bytes]:
    """The files of which a diff of the effective configuration shows no text, or does not name the file."""
    if spec is None:
        return {}
    shown = {spec.base_path, spec.overlay_path, layout.local_pin_path(spec.name), *attached_files(spec)}
    return {
        path: data
        for path, data in spec.contents.items()
        if data is not None and path not in shown and not layout.is_listing(path)
    }


def _differing(before: Mapping[str, bytes], after: Mapping[str, bytes]) -> dict[str, Any]:
    paths = [path for path in sorted({*before, *after}) if before.get(path) != after.get(path)]
    diffs = [
        {"path": path, "diff": "\n".join(file_diff(path, before.get(path), after.get(path)))}
        for path in paths[:_MOST_FILES]
    ]
    return {"other_files": diffs, "other_files_total": len(paths)}
