"""The source of a daemon that runs on the files in its directory."""

from collections.abc import Iterable, Mapping

from agentsd.config import layout
from agentsd.config.agent_files import Read
from agentsd.config.spec import Spec
from agentsd.history.snapshots import spec_with_snapshot
from agentsd.history.sources.restore import pin_files, restoring_files
from agentsd.history.sources.source import Source
from agentsd_watcher import FileReading, Files


class WorkTreeSource(Source):
    """Files come from the disk, and commits go to the checked-out branch."""

    is_editable = True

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

    def restoring(self, spec: Spec, commit: str) -> tuple[Spec, Files]:
        return restoring_files(self, spec, commit)

    def lapsed_pin(self, name: str, spec: Spec | None) -> Files:
        has_lapsed = spec is None or (spec.pin is None and spec.files[layout.local_pin_path(name)] is not None)
        return dict.fromkeys(pin_files(self, name)) if has_lapsed else {}

    def unversionable(self, paths: Iterable[str]) -> dict[str, str]:
        return self.repo.ignored(paths)
