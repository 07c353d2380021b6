"""An agent's commits as people read them: one entry for each change, and which of them serve. Every function blocks."""

from collections import deque
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import takewhile
from typing import Literal

from agentsd.config import layout
from agentsd.errors import ConfigError
from agentsd.history.lineage import former_name
from agentsd.history.reports import CommitDict, describe_commit
from agentsd.history.sides.records import recorded_stable, rollout_began_with, with_verdicts
from agentsd.history.snapshots import made_with
from agentsd.history.sources.source import Source
from agentsd.history.trailers import trailers_of
from agentsd_watcher import Commit

_TRIED = 20  # commits, in the search for the one that a served commit stands for


class LogEntry(CommitDict):
    """A commit in an agent's log."""

    serving: bool
    serves: list[str]
    """The agents that serve from it."""
    side: Literal["stable", "candidate"] | None
    """The side that customers get from it. Without a rollout, all are on the stable one."""


def log(source: Source, name: str | None, limit: int) -> list[LogEntry]:
    """The branch's commits and the snapshots, newest first. Each agent `serves` from one of them."""
    served = source.repo.refs.under(source.serving_ref(""))
    served = {agent: commit for agent, commit in served.items() if name in (None, agent)}
    serving = {agent: made_with(source, commit) for agent, commit in served.items()}
    commits = [
        commit
        for commit in _commits(source, name, limit)
        if trailers_of(commit).action != "snapshot" or commit.id in serving.values()
    ][:limit]
    commits = with_verdicts(source, name, _as_they_served(source, commits), limit)
    entries = [describe_commit(commit) for commit in commits]
    sides: dict[str, Literal["stable", "candidate"]] = {}
    if name in serving:
        serving[name] = listed_as(source, entries, served[name])
        stable, is_running = recorded_stable(source, name, served[name])
        if is_running:
            sides[listed_as(source, entries, rollout_began_with(source, name, served[name]))] = "candidate"
        sides[listed_as(source, entries, stable)] = "stable"

    def with_serving(entry: CommitDict) -> LogEntry:
        agents = sorted(agent for agent, each in serving.items() if each == entry["commit"])
        return {**entry, "serving": bool(agents), "serves": agents, "side": sides.get(entry["commit"])}

    return [*map(with_serving, entries)]


def listed_as(source: Source, entries: Sequence[CommitDict], served: str) -> str:
    """The entry that stands for a commit that has served. An agent may load at one that changed none of its files."""
    repo = source.repo
    if any(each["commit"] == served for each in entries) or not (served and repo.resolve(served)):
        return served
    commit = repo.commit(made_with(source, served))
    if source.is_snapshot(commit.id) or any(each["commit"] == commit.id for each in entries):
        return commit.id
    earlier = [each["commit"] for each in entries if datetime.fromisoformat(each["time"]) <= commit.time]
    return next((each for each in earlier[:_TRIED] if repo.descends(commit.id, each)), served)


def _as_they_served(source: Source, commits: list[Commit]) -> list[Commit]:
    """The commits in the order in which they served. Git knows only whole seconds, and may misplace a snapshot."""

    def is_later(commit: Commit, snapshot: Commit) -> bool:
        if commit.time != snapshot.time or source.is_snapshot(commit.id):
            return False
        on = source.repo.resolve(trailers_of(snapshot).snapshot or "")
        return on is None or not source.repo.descends(on, commit.id)

    found: deque[Commit] = deque()
    for commit in reversed(commits):
        above = takewhile(partial(is_later, snapshot=commit), found) if trailers_of(commit).snapshot else ()
        found.insert(len([*above]), commit)
    return list(found)


def _commits(source: Source, name: str | None, limit: int) -> Iterator[Commit]:
    repo = source.repo
    prefixes = [source.serving_ref(name or ""), source.kept_ref(name, "") if name else f"{source.namespace}kept"]
    aside = dict.fromkeys(tip for prefix in prefixes for tip in repo.refs.under(prefix, newest=2 * limit).values())
    pending = repo.refs.under(source.pending_ref(name or "")).values()
    tips = [tip for tip in (repo.head(), *pending, *filter(source.is_snapshot, aside)) if tip]
    while tips:
        for commit in repo.log(tips, _paths(source, name, tips), 2 * limit):
            yield commit
            if name and (old := former_name(commit, name)):
                name, tips = old, list(commit.parents)
                break
        else:
            return


def _paths(source: Source, name: str | None, tips: list[str]) -> set[str]:
    if name is None:
        return {"."}
    paths = {*layout.base_paths(name), layout.overlay_path(name), layout.local_pin_path(name), layout.pin_path(name)}
    for tip in tips[:2]:
        try:
            spec = source.spec_at(name, tip)
        except ConfigError:
            continue
        paths.update(spec.files if spec else ())
    return paths
