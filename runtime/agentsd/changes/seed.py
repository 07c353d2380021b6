"""Saves a configuration that a program gave as a base file. From there it goes live as any edit does."""

from agentsd.changes.workspace import Workspace
from agentsd.config import layout
from agentsd.config.emit import to_yaml
from agentsd.config.schema import ProcessConfig
from agentsd.errors import ConfigError


def seed(workspace: Workspace, name: str, config: ProcessConfig) -> None:
    folder = workspace.folder
    paths = layout.base_paths(name)
    path = next((each for each in paths if (folder.path / each).exists()), paths[0])
    data = to_yaml({"model": config.model, **config.written()} if config.model == "echo" else config.written()).encode()
    if len(data) > folder.max_bytes:
        raise ConfigError(path, 1, f"is larger than the limit of {folder.max_bytes:,} bytes")
    overlay = layout.overlay_path(name)
    given = workspace.loader.load(name, lambda each: {path: data, overlay: None}.get(each, folder.read(each)))
    # A file that does not load holds someone's unfinished edit, so the error is raised and the file stays.
    present = workspace.loader.load(name, lambda each: None if each == overlay else folder.read(each))
    if not (present and given and present.base_digest == given.base_digest):
        folder.target(path).write_bytes(data)
