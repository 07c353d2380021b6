"""An agent's commits in pages, with their total. Counting them walks the history, so the walk is kept."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal

from cachetools import LRUCache

from agentsd.history.commit_diffs import CommitEffect, commit_with_files
from agentsd.history.evidence import Evidence, EvidenceNote, evidence_note
from agentsd.history.log import LogEntry, listed_as, log
from agentsd.history.snapshots import served_before
from agentsd.history.sources.source import Source
from agentsd.util.shapes import TypedDict

MOST_COMMITS = 2000


class CommitPage(TypedDict):
    """A page of an agent's commits, newest first."""

    commits: list[LogEntry]
    total: int
    """How many there are on all pages."""
    has_older: bool
    """True if the history goes back further than the pages reach."""


class CommitDetails(CommitEffect):
    """A commit, with its effect on the agent."""

    side: Literal["stable", "candidate"] | None
    """The side that customers get from it now."""
    serving: bool
    """True for the agent's newest good revision."""
    before: str | None
    """The commit to compare it with: the one that served until it, or else its parent."""
    evidence: Evidence | None
    """How it did on the agent's cases, if it went through the gate or was a proposal."""


class CommitPages:
    """Pages of the newest `MOST_COMMITS` of each agent. It is for the git thread."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._logs: LRUCache[tuple[str | None, ...], list[LogEntry]] = LRUCache(8)
        self._listed: LRUCache[tuple[str, str], str] = LRUCache(5000)

    def page(self, name: str, offset: int, limit: int, since: float | None) -> CommitPage:
        """Some `commits`, newest first. The `total` is of those since a Unix time, if one is given."""
        entries = self._log(name)
        commits = entries[:MOST_COMMITS]
        if since is not None:
            commits = [each for each in commits if datetime.fromisoformat(each["time"]).timestamp() >= since]
        return {
            "commits": [each.copy() for each in commits[offset : offset + limit]],
            "total": len(commits),
            "has_older": len(entries) > MOST_COMMITS,
        }

    def commit(self, name: str, revision: str) -> tuple[CommitDetails, EvidenceNote | None]:
        """A commit with its diffs and its place in the log, and the note by which its `evidence` is found."""
        found = commit_with_files(self._source, name, revision)
        [listed] = self.listed_as(name, [found["commit"]]).values()
        entry = next((each for each in self._log(name) if each["commit"] == listed), None)
        side, serving = (entry["side"], entry["serving"]) if entry else (None, False)
        commit = self._source.repo.commit(found["commit"])
        before = served_before(self._source, name, commit) or commit.parent
        return {**found, "side": side, "serving": serving, "before": before, "evidence": None}, evidence_note(commit)

    def listed_as(self, name: str, served: Collection[str]) -> dict[str, str]:
        """For each commit that has served, the commit that stands for it in the log."""
        entries = self._log(name)
        for commit in served:
            if (name, commit) not in self._listed:
                self._listed[name, commit] = listed_as(self._source, entries, commit)
        return {commit: self._listed.get((name, commit), commit) for commit in served}

    def _log(self, name: str) -> list[LogEntry]:
        source, refs = self._source, self._source.repo.refs
        key = (name, source.repo.head(), refs.read(source.serving_ref(name)), refs.read(source.pending_ref(name)))
        if key not in self._logs:
            self._logs[key] = log(source, name, MOST_COMMITS + 1)
        return self._logs[key]
