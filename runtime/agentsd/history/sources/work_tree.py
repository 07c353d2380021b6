"""The source of a daemon that runs on the files in its directory."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from agentsd.config import layout
from agentsd.config.agent_files import Read
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError
from agentsd.history.lineage import maker_of, self_changes, spec_as_of
from agentsd.history.snapshots import latest_snapshot, spec_with_snapshot, with_uncommitted_edits
from agentsd.history.sources.restore import edited_since, pin_files, restoring_files
from agentsd.history.sources.source import SERVING, Source
from agentsd.history.trailers import trailers_of
from agentsd_watcher import Commit, FileReading, Files, Identity
from agentsd_watcher.refs import TRACKING


class WorkTreeSource(Source):
    """Files come from the disk, and commits go to the checked-out branch."""

    runs_ahead = False
    versions_tried = 1
    unpin_summary = "end the pin"

    def __post_init__(self) -> None:
        super().__post_init__()
        settings = self._settings
        self.commit_edits = not self.location.prefix if settings.commit_edits is None else settings.commit_edits
        self.snapshot_edits = not self.commit_edits
        self.has_file_events = settings.file_events
        self.settle_seconds = settings.settle_seconds

    def names(self) -> list[str]:
        return self.folder.names()

    def reader(self, name: str) -> Read:
        return self.folder.read

    def changed(self, readings: Mapping[str, FileReading]) -> set[str]:
        sweep = self.folder.sweep()
        return {name for name, reading in readings.items() if not reading.is_current_in(sweep)}

    def newest_commit(self) -> str | None:
        return self.repo.head()

    def spec_as_served(self, name: str, commit: str) -> Spec | None:
        return spec_with_snapshot(self, name, commit)

    def spec_to_restore(self, name: str, commit: str) -> Spec | None:
        pin = layout.local_pin_path(name)
        if commit == self.repo.head() and self.repo.read(commit, pin):  # A rollback to the tip ends a pin.
            return self.loader.load(name, lambda path: None if path == pin else self.folder.read(path))
        return self.spec_as_served(name, commit)

    def spec_replaced_by(self, name: str, commit: Commit, earlier: str) -> Spec | None:
        # A person's commit may only record what served already. Its diff is then as git shows it.
        return self.spec_as_served(name, earlier) if trailers_of(commit).action else spec_as_of(self, name, earlier)

    def redoing(self, serving: Spec, rollback: Commit, first: Commit) -> tuple[Files, list[str]]:
        spec = self.spec_at(serving.name, rollback.id) or serving
        files, restored = {spec.overlay_path: spec.files[spec.overlay_path]}, trailers_of(rollback).restores
        if not restored:
            return files, []
        if edited_since(self, spec, rollback, first):
            return files, [f"a person has changed {spec.base_path} since the rollback, and that version stays"]
        return {**files, **self.restoring(spec, restored)[1]}, []

    def restoring(self, spec: Spec, commit: str) -> tuple[Spec, Files]:
        return restoring_files(self, spec, commit)

    def lapsed_pin(self, name: str, spec: Spec | None) -> Files:
        has_lapsed = spec is None or (spec.pin is None and spec.files[layout.local_pin_path(name)] is not None)
        return dict.fromkeys(pin_files(self, name)) if has_lapsed else {}

    def promoted_change(self, name: str, promotion: Commit, serving: str, key: str, value: Any) -> Commit | None:
        before = promotion.parents[0]
        return maker_of(self_changes(self, name, before), key, self.entries_at(name, before).get(key, value))

    def what_is_live(self) -> tuple[str, list[str]]:
        # In a person's checkout it is the deployment, and not a daemon that was once tried there.
        live, followed = self._settings.push_branch, self._settings.branch
        if self.repo.refs.read(TRACKING + live):
            return f"origin/{live}", []
        label, _ = super().what_is_live()
        if label == SERVING:
            return label, []
        fetch = f"get it with `git fetch origin {live}:{TRACKING}{live}`"
        note = f"origin/{live} is not here, so what deployed agents have changed is unknown; {fetch}"
        return f"origin/{followed}" if self.repo.refs.read(TRACKING + followed) else label, [note]

    def require_renamable(self) -> None:
        return

    def editor(self) -> Identity:
        return self.repo.user

    def editable(self, files: Files) -> Files:
        return files

    def edit_before(self, name: str, commit: Commit) -> str | None:
        return latest_snapshot(self, name, commit.parent, before=commit.id)

    def with_edits(self, name: str, line: list[Commit], tip: str, after: str | None) -> list[Commit]:
        return with_uncommitted_edits(self, name, line, tip, after)

    def edits_that_served(self) -> Files:
        repo, files = self.repo, dict[str, bytes | None]()
        for name, served in repo.refs.under(self.serving_ref("")).items():
            with contextlib.suppress(ConfigError):
                if not self.is_snapshot(served) or not (spec := self.spec_at(name, served)):
                    continue
                files |= repo.differing(repo.head(), spec.base_files)
                if not repo.refs.read(self.pending_ref(name)):
                    # Against the snapshot's parent, because the branch may have a self-change that is newer than both.
                    overlay = {spec.overlay_path: spec.files.get(spec.overlay_path)}
                    files |= repo.differing(repo.commit(served).parent, overlay)
        return files

    def unversionable(self, paths: Iterable[str]) -> dict[str, str]:
        return self.repo.ignored(paths)
