"""What one commit changed for an agent's customers. Every function blocks."""

import contextlib
from typing import Any

from agentsd.config.spec import Spec
from agentsd.errors import ConfigError
from agentsd.history.file_diffs import other_file_diffs
from agentsd.history.lineage import spec_as_of
from agentsd.history.reports import describe_commit
from agentsd.history.sides.reading import sides_as_of
from agentsd.history.sides.reports import changed_sides, sides_diff
from agentsd.history.sides.state import Sides
from agentsd.history.snapshots import served_before
from agentsd.history.sources.source import Source
from agentsd_watcher import Commit


def commit_with_files(source: Source, name: str, revision: str) -> dict[str, Any]:
    """A commit with the `diff` of each side, the agent's `other_files` that it changed, and what was `held` then."""
    commit = source.repo.commit(source.resolve(revision))
    try:
        files = source.spec_as_served(name, commit.id)
    except ConfigError as error:
        return describe_commit(commit) | {"diff": "", "error": error.as_dict(), "held": [], **other_file_diffs([])}
    after, before = _sides(source, files, commit.id), _sides_before(source, name, commit)
    return describe_commit(commit) | {
        "diff": sides_diff(before, after, "before", "after", pages=False),
        "error": None,
        "held": after.held if after else [],
        **other_file_diffs((old, new) for _, old, new in changed_sides(before, after)),
    }


def _sides(source: Source, files: Spec | None, commit: str) -> Sides | None:
    """In a clone that lacks the stable side's commit, the files are all that can be shown."""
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
    # A person's commit may only record what served already. Its diff is then as git shows it.
    is_persons = source.is_editable and "Action" not in commit.trailers
    for earlier in source.repo.log(commit.parents[:1], ["."], 20, first_parent=True) if commit.parents else ():
        with contextlib.suppress(ConfigError):  # It never served.
            files = spec_as_of(source, name, earlier.id) if is_persons else source.spec_as_served(name, earlier.id)
            return _sides(source, files, commit.parents[0])
    return None
