"""Saves a configuration that a program gave as a base file. From there it goes live as any edit does."""

from typing import Any

from agentsd.changes.pipeline.keep import keep_uncommitted, set_aside
from agentsd.config import layout
from agentsd.config.schema import ProcessConfig
from agentsd.config.yaml_text.emit import to_yaml
from agentsd.history.sources.source import Source
from agentsd.registry.handle import AgentHandle


def seed(source: Source, name: str, config: ProcessConfig) -> None:
    """Writes `config` as the agent's base file, unless that says the same already."""
    folder = source.folder
    paths = layout.base_paths(name)
    path = next((each for each in paths if (folder.path / each).exists()), paths[0])
    data = to_yaml(_as_written(config)).encode()
    overlay = layout.overlay_path(name)
    files = {path: data, overlay: None}
    given = source.loader.load(name, lambda each: files[each] if each in files else folder.read(each))
    # A file that does not load holds someone's unfinished edit, so the error is raised and the file stays.
    present = source.loader.load(name, lambda each: None if each == overlay else folder.read(each))
    is_same = present and given and present.base_digest == given.base_digest
    if not is_same or ((config.extends or config.environments) and folder.read(path) != data):
        kept = keep_uncommitted(source, AgentHandle(name), {path: data})
        if kept.refs:
            source.repo.refs.update(kept.refs, "keep uncommitted files")
        with set_aside(kept.copies):
            if kept.copies:
                folder.replace(path, data)  # The copy may be a hard link, which writing in place would change too.
            else:
                folder.target(path).write_bytes(data)


def _as_written(config: ProcessConfig) -> dict[str, Any]:
    if config.extends:  # A default that was given on purpose overrides an inherited value.
        return config.model_dump(mode="json", exclude_unset=True)
    return config.written() if config.model != "echo" else {"model": "echo", **config.written()}
