"""The commits that led to an agent's present files, followed through renames and rollbacks. Every function blocks."""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import islice
from typing import Any

from agentsd.config import layout
from agentsd.config.local_pin import moved_listing
from agentsd.config.overlay import Entries
from agentsd.config.spec import Spec
from agentsd.history.ledger import change_ids
from agentsd.history.sources.source import SEARCH_DEPTH, Source
from agentsd.history.trailers import trailers_of
from agentsd_watcher import Commit

_LONGEST_WALK = 5000
_GIT_REVERT = re.compile(r"^This reverts commit ([0-9a-f]{7,})", re.MULTILINE)
_SAYS_REVERT = re.compile(r'^(\* )?Revert "|^This reverts commit ', re.MULTILINE)  # A squash merge lists its subjects.


def self_changes(source: Source, name: str, tip: str) -> Iterator[Commit]:
    """The self-changes in force, newest first, back to when there was no overlay."""
    reverted: set[str] = set()
    for then, commit in islice(_overlay_commits(source, name, tip, reverted), SEARCH_DEPTH):
        if commit.id in reverted:
            continue
        if undone := reverted_by(source, commit):
            reverted.update(undone)
            continue
        ends = [commit.id]
        if trailers_of(commit).is_self_change:
            yield commit
            ends += () if trailers_of(commit).proposed else commit.parents  # A proposal lies on a side branch.
        if any(not source.repo.differing(end, {layout.overlay_path(then): None}) for end in ends):
            return


def commits_of(
    source: Source,
    name: str,
    tip: str | None,
    paths: Callable[[str], list[str]],
    *,
    after: str | None = None,
    first_parent: bool = False,
) -> Iterator[tuple[str, Commit]]:
    """An agent's commits, newest first and through renames, each with the name that it had then."""
    while tip:
        tips = [tip, *([f"^{after}"] if after else [])]
        commits, tip = source.repo.log(tips, paths(name), _LONGEST_WALK, first_parent=first_parent), None
        for commit in commits:
            yield name, commit
            if old := former_name(commit, name):
                name, tip = old, commit.parent
                break


def maker_of(commits: Iterable[Commit], key: str, value: Any) -> Commit | None:
    """The first of these self-changes that set an entry of the overlay to this value."""
    [change_id] = change_ids({}, {key: value})
    return next((commit for commit in commits if change_id in trailers_of(commit).change_ids), None)


def entries_around(source: Source, name: str, commit: Commit) -> tuple[Entries, Entries]:
    """An agent's overlay before and after one of its commits."""
    then = trailers_of(commit).agent or name
    return source.entries_at(then, commit.parent), source.entries_at(then, commit.id)


def spec_as_of(source: Source, name: str, commit: str) -> Spec | None:
    """The agent's files at a commit, under its present name even if it had another then."""
    then = name_at(source, name, source.repo.head(), commit)
    moved = dict(zip(_own_paths(name), _own_paths(then), strict=True))
    old, new = layout.pinned_copy(then, ""), layout.pinned_copy(name, "")

    def read(path: str) -> bytes | None:
        if not path.startswith(new):
            return source.repo.read(commit, moved.get(path, path))
        data = source.repo.read(commit, old + path.removeprefix(new))
        return moved_listing(data, old, new) if layout.is_listing(path) else data

    return source.loader.load(name, read)


def has_git_revert(source: Source, spec: Spec, tip: str, after: str) -> bool:
    """True if `git revert` made one of the commits between two others that touch an agent's files."""
    commits = source.repo.log([tip, f"^{after}"], spec.files, SEARCH_DEPTH)
    return any(not trailers_of(each).action and _SAYS_REVERT.search(each.message) for each in commits)


def reverted_by(source: Source, commit: Commit) -> list[str]:
    """The commits that this one undoes. `rollback --last` says so in a trailer, and `git revert` in the body."""
    if (trailers := trailers_of(commit)).action:
        return (trailers.reverts or "").split()
    return [found for named in _GIT_REVERT.findall(commit.body) if (found := source.repo.resolve(named))]


def _overlay_commits(
    source: Source, name: str, tip: str | None, reverted: Container[str]
) -> Iterator[tuple[str, Commit]]:
    """The overlay's commits, each with the name that the agent had then. The caller adds to `reverted` as it goes."""
    while tip:
        commits, tip = source.history(tip, [layout.overlay_path(name)]), None
        for commit in commits:
            yield name, commit
            if old := former_name(commit, name):
                name, tip = old, commit.parent
                break
            restored = trailers_of(commit).restores
            if restored and source.is_ours(commit, name) and commit.id not in reverted:
                if tip := source.repo.resolve(restored):  # A clone lacks it if it was a snapshot.
                    name = name_at(source, name, commit.id, tip)
                break


def former_name(commit: Commit, name: str) -> str:
    """What an agent was called until this commit, if that renamed it. Otherwise it is empty."""
    trailers = trailers_of(commit)
    return trailers.renamed_from or "" if trailers.action and trailers.agent == name else ""


def name_at(source: Source, name: str, tip: str | None, earlier: str) -> str:
    """What the agent that is `name` at `tip` was called at the `earlier` commit."""
    while tip:
        commits = source.repo.log([tip], layout.base_paths(name), SEARCH_DEPTH)
        rename = next((each for each in commits if former_name(each, name)), None)
        if rename is None or source.repo.descends(earlier, rename.id):
            break
        name, tip = former_name(rename, name), rename.parent
    return name


def _own_paths(name: str) -> list[str]:
    return [*layout.base_paths(name), layout.overlay_path(name), layout.local_pin_path(name)]
