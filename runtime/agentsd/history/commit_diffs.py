"""What one commit changed for an agent's customers. Every function blocks."""

import contextlib
from collections.abc import Iterable, Mapping

from agentsd.config import layout
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, FileProblem
from agentsd.history.lineage import spec_as_of
from agentsd.history.reports import CommitDict, attached_files, describe_commit, file_diff
from agentsd.history.sides.reading import sides_as_of
from agentsd.history.sides.reports import changed_sides, sides_diff
from agentsd.history.sides.state import Sides
from agentsd.history.snapshots import served_before
from agentsd.history.sources.source import Source
from agentsd.util.shapes import TypedDict
from agentsd_watcher import Commit


class FileDiff(TypedDict):
    """A unified diff of one file."""

    path: str
    diff: str


class OtherFiles(TypedDict):
    """The files that differ and that a diff of the configuration does not show."""

    other_files: list[FileDiff]
    """Other files that differ, such as pages of knowledge. A long list is cut short."""
    other_files_total: int


class FileDiffs(OtherFiles):
    """How two revisions of an agent differ."""

    diff: str
    """A unified diff of the effective configuration, with Python files and skills."""


class CommitEffect(FileDiffs, CommitDict):
    """A commit, with what it changed for the agent."""

    error: FileProblem | None
    """Why the agent's files do not load at this commit."""
    held: list[str]
    """The values and files that were held at this commit, and so are no part of `diff`."""


def commit_with_files(source: Source, name: str, revision: str) -> CommitEffect:
    """A commit with the `diff` of each side, the agent's `other_files` that it changed, and what was `held` then."""
    commit = source.repo.commit(source.resolve(revision))
    try:
        files = source.spec_as_served(name, commit.id)
    except ConfigError as error:
        return {**describe_commit(commit), "diff": "", "error": error.as_dict(), "held": [], **other_file_diffs([])}
    after, before = _sides(source, files, commit.id), _sides_before(source, name, commit)
    return {
        **describe_commit(commit),
        "diff": sides_diff(before, after, "before", "after", pages=False),
        "error": None,
        "held": after.held if after else [],
        **other_file_diffs((old, new) for _, old, new in changed_sides(before, after)),
    }


def _sides(source: Source, files: Spec | None, commit: str) -> Sides | None:
    """The sides at a commit. In a clone that lacks the stable side's commit, only the files can be shown."""
    if files is None:
        return None
    with contextlib.suppress(ConfigError):
        return sides_as_of(source, files, commit)
    return Sides.of(files, commit)


def _sides_before(source: Source, name: str, commit: Commit) -> Sides | None:
    if snapshot := served_before(source, name, commit):
        with contextlib.suppress(ConfigError):
            files = spec_as_of(source, name, snapshot)
            return _sides(source, files, snapshot)
    for earlier in source.repo.log(commit.parents[:1], ["."], 20, first_parent=True) if commit.parents else ():
        with contextlib.suppress(ConfigError):  # It never served.
            files = source.spec_replaced_by(name, commit, earlier.id)
            return _sides(source, files, commit.parents[0])
    return None


_MOST_FILES = 40


def other_file_diffs(changes: Iterable[tuple[Spec | None, Spec | None]]) -> OtherFiles:
    """The `other_files` that differ in any pair of an old spec and a new one. Blocks."""
    before, after = dict[str, bytes](), dict[str, bytes]()
    for pair in changes:
        old, new = map(_other_files, pair)
        paths = {path for path in {*old, *new} - {*before, *after} if old.get(path) != new.get(path)}
        before |= {path: old[path] for path in paths & old.keys()}
        after |= {path: new[path] for path in paths & new.keys()}
    return _differing(before, after)


def knowledge_diffs(old: Spec, new: Spec) -> OtherFiles:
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


def _differing(before: Mapping[str, bytes], after: Mapping[str, bytes]) -> OtherFiles:
    paths = [path for path in sorted({*before, *after}) if before.get(path) != after.get(path)]
    diffs: list[FileDiff] = [
        {"path": path, "diff": "\n".join(file_diff(path, before.get(path), after.get(path)))}
        for path in paths[:_MOST_FILES]
    ]
    return {"other_files": diffs, "other_files_total": len(paths)}
