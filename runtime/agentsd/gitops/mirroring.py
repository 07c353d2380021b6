"""A plain directory as a remote: each state of it becomes a commit of the followed branch. Every function blocks."""

import os
from pathlib import Path

from agentsd.changes.change import RUNTIME
from agentsd.changes.rescue import may_be_secret
from agentsd.changes.workspace import Workspace
from agentsd.config import layout
from agentsd.errors import ConfigError
from agentsd.settings import Settings
from agentsd_watcher import Folder, Reading
from agentsd_watcher.clone import Clone
from agentsd_watcher.commits import compose_message
from agentsd_watcher.mirror import steady_reading
from agentsd_watcher.remote import TRACKING


class Mirror:
    def __init__(self, settings: Settings, workspace: Workspace, directory: Path) -> None:
        self._settings, self._workspace, self._directory = settings, workspace, directory
        self._last: tuple[object, list[str]] | None = None

    def read(self) -> Reading:
        folder = Folder(self._directory / self._settings.path, self._settings.max_file_bytes)
        return steady_reading(folder, self._settings.settle_seconds)

    def commit(self, reading: Reading) -> list[str]:
        """On the git thread. A file that can't go into git stays as it last was; the reasons are returned."""
        if self._last and self._last[0] == reading.seen:
            return self._last[1]
        repo, ref = self._workspace.repo, TRACKING + self._settings.branch
        parent, files, problems = repo.refs.read(ref), {}, []
        for path, data in reading.seen.items():
            if isinstance(data, str) or (data and self._is_secret(path, data, reading)):
                problems.append(f"{path} was not taken: it {data if isinstance(data, str) else 'may hold a secret'}")
                data = repo.read(parent, path)
            if data is not None:
                files[path] = data, os.access(self._directory / self._settings.path / path, os.X_OK)
        tree = Clone(repo).tree_of(files)
        if parent is None or repo.commit(parent).tree != tree:
            message = compose_message(f"mirror {self._directory}", "", {})
            repo.refs.update({ref: repo.write_commit(tree, [parent] if parent else [], message, RUNTIME)}, "mirror")
        self._last = reading.seen, problems
        return problems

    def _is_secret(self, path: str, data: bytes, reading: Reading) -> bool:
        loader = self._workspace.loader
        try:
            if name := layout.agent_name(path):
                loader.load(name, reading.after({}).read)
        except ConfigError:
            return may_be_secret(self._workspace, path, data)
        return loader.environment.find_secret(data.decode(errors="replace")) is not None
