"""Reads a commit together with the snapshot that served with it. Every function blocks.

Inside a larger repository a person's edit serves without being committed. The branch then has only what agentsd
committed, and the files that served are in a snapshot on top of each such commit, under `refs/agentsd/`.
"""

import contextlib
from collections.abc import Iterator
from itertools import takewhile

from agentsd.config import layout
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError
from agentsd.history.lineage import name_at, spec_as_of
from agentsd.history.sources.source import SEARCH_DEPTH, Source
from agentsd.history.trailers import SNAPSHOT_FORMAT, Trailers, trailers_of
from agentsd_watcher import Commit

NO_COMMIT = "none"
_LONGEST_WALK = 5000


def spec_with_snapshot(source: Source, name: str, commit: str) -> Spec | None:
    """The agent as it served with a commit. Raises `ConfigError` if those files are not to be had."""
    found, then = source.repo.commit(commit), name_at(source, name, source.repo.head(), commit)
    if trailers_of(found).is_off_the_branch:
        return spec_as_of(source, name, commit)
    if snapshot := own_snapshot(source, then, commit):
        return spec_as_of(source, name, snapshot)
    if source.is_ours(found, then):
        return _with_recorded_base(source, name, found)
    if not any(source.repo.entry(commit, path) for path in layout.base_paths(then)):
        commit = latest_snapshot(source, then, commit) or commit
    elif trailers_of(found).action:  # It was made for another agent. A person's commit means the files that it has.
        first_on_it = next(iter(snapshots_of(source, then).get(commit, ())), None)
        earlier = latest_snapshot(source, then, commit, before=first_on_it)
        commit = earlier if earlier and not _has_served(source, then, commit) else commit
    return spec_as_of(source, name, commit)


def own_snapshot(source: Source, name: str, commit: str) -> str | None:
    """The snapshot that was made together with one of the agent's commits, if it needed one."""
    if not source.is_ours(source.repo.commit(commit), name):
        return None
    first = next(iter(snapshots_of(source, name).get(commit, ())), None)
    return first if first and source.trailers(first).action == "snapshot" else None


def made_with(source: Source, commit: str) -> str:
    """For a snapshot that only completes one of an agent's commits, that commit. Any other stands for itself."""
    trailers = source.trailers(commit)
    on = trailers.snapshot or NO_COMMIT
    if trailers.action != "snapshot" or on == NO_COMMIT or not trailers.agent:
        return commit
    return on if own_snapshot(source, trailers.agent, on) == commit else commit


def served_before(source: Source, name: str, commit: Commit) -> str | None:
    """The commit of the very files that served until one of ours, where its parent does not have them."""
    repo, trailers, parent = source.repo, trailers_of(commit), commit.parent
    if not trailers.action:
        return None
    if trailers.replaces and repo.has(trailers.replaces):
        return trailers.replaces
    if parent and source.is_snapshot(parent):
        return parent
    if parent and trailers.action == "snapshot" and source.is_ours(repo.commit(parent), name):
        return served_before(source, name, repo.commit(parent))
    return source.edit_before(name, commit)


def uncommitted_edits(source: Source, name: str) -> list[Commit]:
    """The snapshots of people's edits to an agent, oldest first."""
    found = [source.repo.commit(each) for chain in snapshots_of(source, name).values() for each in chain]
    return [commit for commit in found if trailers_of(commit).action == "edit"]


def with_uncommitted_edits(
    source: Source, name: str, commits: list[Commit], tip: str, after: str | None
) -> list[Commit]:
    """A first-parent line, oldest first, with each uncommitted edit where it served."""
    line = [*source.repo.git.lines("rev-list", "--first-parent", f"--max-count={_LONGEST_WALK}", tip), NO_COMMIT]
    age = {commit: index for index, commit in enumerate(line)}
    placed = [(commit.id, 0, commit) for commit in commits if not trailers_of(commit).snapshot]
    edits = uncommitted_edits(source, name)
    ids = [commit.id for commit in edits]
    for order, commit in enumerate(edits, 1):
        on = trailers_of(commit).snapshot or ""
        if on in age and not (after in ids and order <= ids.index(after) + 1):
            placed.append((on, order, commit))
    start = after and source.on_the_branch(after)
    oldest = age.get(start or NO_COMMIT, len(line))
    placed = [each for each in placed if age.get(each[0], 0) <= oldest]
    return [commit for _, _, commit in sorted(placed, key=lambda each: (-age.get(each[0], 0), each[1]))]


def snapshots_of(source: Source, name: str) -> dict[str, list[str]]:
    """An agent's snapshots, oldest first, by the commit of the branch that they lie on."""
    repo = source.repo
    serving, head = repo.refs.read(source.serving_ref(name)), repo.head()
    if (name, serving, head) not in source.searches:
        tips = [f"--glob={source.kept_ref(name, '*')}", *filter(None, [serving]), *([f"^{head}"] if head else [])]
        columns = f"--format=%H {SNAPSHOT_FORMAT}"
        found: dict[str, list[str]] = {}
        for row in repo.git.text("rev-list", "--reverse", "--date-order", columns, *tips, "--").splitlines():
            commit, *on = row.split()
            if on and commit != "commit":
                found.setdefault(on[0], []).append(commit)
        source.searches[name, serving, head] = found
    return dict(source.searches[name, serving, head])


def latest_snapshot(source: Source, name: str, commit: str | None, before: str | None = None) -> str | None:
    """The last snapshot at or before a commit, unless the branch has changed the agent's files since."""
    chains = snapshots_of(source, name)
    if not chains:
        return None
    line: list[str] = []
    if commit:
        paths = [*layout.base_paths(name), layout.overlay_path(name)]
        changed = next(source.repo.log([commit], paths, 1, first_parent=True), None)
        span = [commit, *(f"^{parent}" for parent in (changed.parents if changed else ()))]
        line = source.repo.git.text("rev-list", "--first-parent", f"--max-count={_LONGEST_WALK}", *span).split()
        line += [] if changed else [NO_COMMIT]
    for each in line or [NO_COMMIT]:
        if earlier := list(takewhile(lambda snapshot: snapshot != before, chains.get(each, ()))):
            return earlier[-1]
    return None


def _has_served(source: Source, name: str, commit: str) -> bool:
    """True if an agent has served from a commit of the branch with no snapshot, so that its status showed that one."""
    repo = source.repo
    serving = repo.refs.read(source.serving_ref(name))
    on_it = map(repo.commit, snapshots_of(source, name).get(commit, ()))
    if commit == serving or any(each.parents == (commit,) and not trailers_of(each).replaces for each in on_it):
        return True
    tips = [f"--glob={source.kept_ref(name, '*')}", *filter(None, [serving, repo.head()]), f"^{commit}"]
    successor = Trailers(agent=f"{name}$", replaces=commit).as_search()
    return bool(repo.git.text("rev-list", "--max-count=1", *successor, *tips, "--"))


def _with_recorded_base(source: Source, name: str, commit: Commit) -> Spec | None:
    """The commit's overlay on the base files that its trailers name. A fresh clone has no snapshots."""
    wanted, overlay = trailers_of(commit).base, layout.overlay_path(trailers_of(commit).agent or name)
    if wanted is None:
        return spec_as_of(source, name, commit.id)
    for each in _possible_bases(source, name, commit.id):
        with contextlib.suppress(ConfigError):
            spec = spec_as_of(source, name, each)
            if spec and spec.base_digest == wanted:
                files = {**spec.files, spec.overlay_path: source.repo.read(commit.id, overlay)}
                return source.loader.load(name, files.get)
    message = (
        f"it served at {commit.id[:12]} from files that were never committed, and this clone has no snapshot of them"
    )
    raise ConfigError(layout.base_paths(name)[0], None, message)


def _possible_bases(source: Source, name: str, commit: str) -> Iterator[str]:
    yield commit
    yield from (each.id for each in reversed(uncommitted_edits(source, name)))
    if head := source.repo.head():
        yield from reversed([each.id for each in source.repo.log([head, f"^{commit}"], ["."], SEARCH_DEPTH)])
        yield from (each.id for each in source.repo.log([commit], layout.base_paths(name), SEARCH_DEPTH))
