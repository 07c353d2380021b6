"""A plain directory as a remote: each state of it becomes a commit of the followed branch. Every function blocks."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from agentsd.changes.change import RUNTIME
from agentsd.changes.pipeline.keep import may_be_secret
from agentsd.config import layout
from agentsd.errors import ConfigError
from agentsd.history.sources.opening import folder_at
from agentsd.history.sources.source import Source
from agentsd.history.trailers import Trailers
from agentsd.settings import Settings
from agentsd_watcher import FileReading, GitError
from agentsd_watcher.clone import Clone
from agentsd_watcher.mirror import settled_reading
from agentsd_watcher.refs import TRACKING
from agentsd_watcher.remote import Address


def open_mirror(settings: Settings, source: Source, address: Address, *, known: bool) -> "Mirror | None":
    """The mirror of a plain directory, or None. A `known` address keeps its kind, even while it is not mounted."""
    tip = source.repo.refs.read(TRACKING + settings.branch) if known else None
    if not (source.trailers(tip).mirror if tip else address.plain_directory()):
        return None
    directory = Path(address.url)
    if settings.verify_signatures:
        raise GitError(f"{directory} is a plain directory, so it has no signatures to verify")
    for own in (source.location.root, source.state_dir):
        if own.is_relative_to((directory / settings.path).resolve()):
            raise GitError(f"{own} lies in the directory that is followed, so it would be mirrored into itself")
    return Mirror(settings, source, directory)


@dataclass(eq=False, repr=False)
class Mirror:
    """Turns the states of a plain directory into commits."""

    _settings: Settings
    _source: Source
    _directory: Path

    def __post_init__(self) -> None:
        self._last: tuple[object, list[str]] | None = None

    def read(self) -> FileReading:
        """The directory's files, once they have held still."""
        settings = self._settings
        return settled_reading(folder_at(self._directory, settings), settings.path, settings.settle_seconds)

    def commit(self, reading: FileReading) -> list[str]:
        """On the git thread. A file that can't go into git stays as it last was; the reasons are returned."""
        if self._last and self._last[0] == reading.seen:
            return self._last[1]
        repo, ref = self._source.repo, TRACKING + self._settings.branch
        parent, files, problems = repo.refs.read(ref), {}, []
        # Loading comes first, because it is how the variables that base files name become known as secrets.
        broken = {path for path in reading.seen if not self._loads(path, reading)}
        for path, data in reading.seen.items():
            if isinstance(data, str) or (data and self._is_secret(path, data, broken=path in broken)):
                problems.append(f"{path} was not taken: {data if isinstance(data, str) else 'may hold a secret'}")
                data = None
                with contextlib.suppress(OSError):  # It was a folder.
                    data = repo.read(parent, path)
            if data is not None:
                files[path] = data, os.access(self._directory / self._settings.path / path, os.X_OK)
        tree = Clone(repo).tree_of(files, parent)
        if parent is None or repo.commit(parent).tree != tree:
            message = Trailers(mirror=str(self._directory)).message(f"mirror {self._directory}")
            repo.refs.update({ref: repo.write_commit(tree, [parent] if parent else [], message, RUNTIME)}, "mirror")
        self._last = reading.seen, problems
        return problems

    def _loads(self, path: str, reading: FileReading) -> bool:
        try:
            if name := layout.agent_name(path):
                self._source.loader.load(name, reading.after({}).read)
        except ConfigError:
            return False
        return True

    def _is_secret(self, path: str, data: bytes, *, broken: bool) -> bool:
        if broken:
            return may_be_secret(self._source, path, data)
        return self._source.loader.environment.find_secret(data.decode(errors="replace")) is not None
