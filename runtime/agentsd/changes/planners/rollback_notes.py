"""What a rollback does besides restoring behaviour, which whoever asks for it may not expect."""

from typing import Any

from agentsd.config import layout
from agentsd.config.sides.units import BEHAVIOUR
from agentsd.config.spec import Spec
from agentsd.history.reports import flattened
from agentsd.history.sources.source import Source
from agentsd.registry.handle import AgentHandle
from agentsd_watcher import Files

_PERMISSIONS = ("execution_mode", "open_mode.allow", "open_mode.sandbox_custom_tools")  # how their keys begin


def restored_notes(handle: AgentHandle, target: Spec) -> list[str]:
    """A note for each permission that going to `target` brings back, and one that names the other rules it changes."""
    serving = handle.spec
    granted = serving.base.permissions() if serving else []
    notes = [f"brings back the permission {each}" for each in target.base.permissions() if each not in granted]
    if serving and (keys := _changed_rules(serving, target)):
        notes.append(f"also undoes edits of these rules: {', '.join(keys)}")
    return notes


def pin_notes(name: str, files: Files) -> list[str]:
    """A note if writing these files pins the agent."""
    if files.get(layout.pin_path(name)):
        return [f"{name} is pinned until its files change upstream"]
    if files.get(layout.local_pin_path(name)):
        return [f"{name} is pinned to earlier versions of shared files, until one of its own files is edited"]
    return []


def sweeping_notes(source: Source, committed: str | None, files: Files) -> list[str]:
    """A note if a commit of `files` takes in what a person has left uncommitted: what `committed` lacks of them."""
    if not source.snapshot_edits:
        return []
    repo, ours = source.repo, (f"{layout.OVERLAYS}/", f"{layout.PINS}/")
    theirs = {path: data for path, data in files.items() if data is not None and not path.startswith(ours)}
    paths = sorted(repo.differing(committed and repo.resolve(committed), repo.differing(repo.head(), theirs)))
    return [f"also commits your uncommitted edit of {', '.join(paths)}"] if paths else []


def _changed_rules(serving: Spec, target: Spec) -> list[str]:
    now, then = _rules(serving), _rules(target)
    return [key for key in now | then if now.get(key) != then.get(key) and not key.startswith(_PERMISSIONS)]


def _rules(spec: Spec) -> dict[str, Any]:
    return flattened({key: value for key, value in spec.base.written().items() if key not in BEHAVIOUR})
