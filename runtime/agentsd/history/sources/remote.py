"""The source of a daemon that follows a remote."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from agentsd.config import layout
from agentsd.config.agent_files import Read
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, Reason, Refusal
from agentsd.history.lineage import commits_of, maker_of
from agentsd.history.snapshots import own_snapshot
from agentsd.history.sources.source import SEARCH_DEPTH, Source
from agentsd.history.sources.upstream import Pin, Upstream
from agentsd.history.trailers import Trailers, trailers_of
from agentsd_watcher import Commit, FileReading, Files
from agentsd_watcher.clone import Clone


class RemoteSource(Source):
    """Base files come from the followed branch, and overlays from the live branch.

    It may not write base files, so `rollback --to` pins the agent to an upstream commit.
    """

    runs_ahead = True
    versions_tried = 5  # A new machine of a deployment can only tell which revision was good by building them.
    unpin_summary = "follow upstream again"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.live_branch = self._settings.push_branch
        self.upstream = Upstream(self.location, self.folder, f"{self.namespace}upstream")
        self.repo.commits_as_itself = True
        self.repo.signing_key = self._settings.signing_key or Clone(self.repo).configured_key()
        self._in_step: object = None  # the commits and the readings that last agreed

    def close(self) -> None:
        super().close()
        self.upstream.close()

    def names(self) -> list[str]:
        return self.upstream.names()

    def reader(self, name: str) -> Read:
        return self.upstream.reader(name)

    def load(self, name: str, reading: FileReading) -> Spec | None:
        reading.look(layout.pin_path(name))  # A pin can come or go while the files that serve stay the same.
        return super().load(name, reading)

    def changed(self, readings: Mapping[str, FileReading]) -> set[str]:
        state = self.upstream.state(), readings
        if state == self._in_step:
            return set()
        changed = {name for name, reading in readings.items() if not reading.is_current()}
        self._in_step = None if changed else state
        return changed

    def newest_commit(self) -> str | None:
        return self.upstream.commit

    def resolve(self, revision: str) -> str:
        tip = self.upstream.commit  # The clone has no branch of the followed one's name.
        return tip if tip and revision == self._settings.branch else super().resolve(revision)

    def spec_as_served(self, name: str, commit: str) -> Spec | None:
        commit = own_snapshot(self, name, commit) or commit
        # A commit of the live branch has upstream's base files even while the agent was pinned to others.
        pin, own = self.upstream.recorded_pin(name, commit), self.upstream.at(commit)
        base = self.upstream.at(pin.commit) if pin and pin.applies(own) and not self.is_snapshot(commit) else own
        return self.loader.load(name, lambda path: (own if path == layout.overlay_path(name) else base)(path))

    def redoing(self, serving: Spec, rollback: Commit, first: Commit) -> tuple[Files, list[str]]:
        files, pin = {serving.overlay_path: serving.files[serving.overlay_path]}, layout.pin_path(serving.name)
        if trailers_of(rollback).restores:
            files[pin] = self.repo.read(rollback.id, pin)
        return files, []

    def restoring(self, spec: Spec, commit: str) -> tuple[Spec, Files]:
        present = self.upstream.at(self.upstream.commit)
        files = {spec.overlay_path: spec.files[spec.overlay_path], layout.pin_path(spec.name): None}
        if not self.repo.differing(self.upstream.commit, spec.base_files):
            return spec, files  # Going to upstream's present files takes the pin away.
        for each in self._deployed_commits(spec, commit):
            if not self.repo.differing(each, spec.base_files) and self.signatures.deploys(each):
                turned_away, cases = FileReading(present), set[str]()
                with contextlib.suppress(ConfigError):
                    newest = self.loader.load(spec.name, turned_away.read)
                    cases = newest.case_paths if newest else cases  # A new case mends nothing, and so ends no pin.
                paths = {*turned_away.seen, *layout.base_paths(spec.name)} - {spec.overlay_path, *cases}
                return spec, files | {layout.pin_path(spec.name): Pin.against(each, paths, present).render()}
        message = f"no commit that can be deployed from the followed branch has the base files of {commit[:12]}"
        raise Refusal(Reason.NOT_ALLOWED, message)

    def origin_of_base(self, spec: Spec, serving: str) -> str:
        pin = self.upstream.recorded_pin(spec.name)
        tips = filter(None, (self.upstream.commit, pin.commit if pin else None))
        return next((tip for tip in tips if not self.repo.differing(tip, spec.base_files)), serving)

    def pinned_to(self, name: str, spec: Spec | None) -> str | None:
        pin = self.upstream.pin(name)
        return pin.commit if pin else super().pinned_to(name, spec)

    def lapsed_pin(self, name: str, spec: Spec | None) -> Files:
        has_lapsed = self.upstream.recorded_pin(name) and not self.upstream.pin(name)
        return {layout.pin_path(name): None} if has_lapsed else {}

    def promoted_change(self, name: str, promotion: Commit, serving: str, key: str, value: Any) -> Commit | None:
        # The promotion is upstream's, and the overlay was on the live branch.
        commits = commits_of(self, name, serving, lambda then: [layout.overlay_path(then)])
        return maker_of((commit for _, commit in commits), key, value)

    def require_renamable(self) -> None:
        raise Refusal(Reason.NOT_ALLOWED, "base files come from upstream here, so this daemon can't rename one")

    def is_for_this_deployment(self, commit: Commit) -> bool:
        return trailers_of(commit).live in (None, self.live_branch)

    def search(self, tip: str | None, wanted: Trailers, limit: int, *options: str) -> Iterator[Commit]:
        return super().search(tip, wanted, limit, *options, "--first-parent")  # Only that line has served.

    def history(self, tip: str, paths: Iterable[str]) -> Iterator[Commit]:
        # On a live branch only the first-parent line has served, and the lines of other daemons that it joined.
        repo, paths = self.repo, list(paths)
        own = [path for path in paths if path.startswith(f"{layout.OVERLAYS}/")]
        for commit in repo.log([tip], paths, SEARCH_DEPTH, first_parent=True):
            if (joined := trailers_of(commit).joins) and repo.has(joined):
                sides = (commit.id, joined, commit.parent)
                merged, theirs, ours = ([repo.entry(side, path) for path in own] for side in sides)
                if merged == theirs != ours:
                    yield from self.history(joined, paths)
                    return
            yield commit

    def earlier_files(self, name: str) -> Iterator[tuple[str, Read]]:
        pin = self.upstream.recorded_pin(name)  # What came after it was rolled back.
        commits = [pin.commit] if pin else [commit for commit, _ in super().earlier_files(name)]
        return ((commit, self.upstream.reader(name, commit)) for commit in commits)

    def _deployed_commits(self, spec: Spec, wanted: str) -> Iterator[str]:
        repo, present, head = self.repo, self.upstream.commit, self.repo.head()
        assert present and head
        if repo.descends(present, wanted):
            yield wanted
        yield from (commit.id for commit in repo.log([present], spec.base_files, SEARCH_DEPTH, first_parent=True))
        # What upstream has since rewritten away was deployed all the same.
        for commit in repo.log([head], spec.base_files, SEARCH_DEPTH, first_parent=True):
            named = trailers_of(commit).upstream
            yield named if named and self.signatures.is_ours(commit.id) else commit.id
