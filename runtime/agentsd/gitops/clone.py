"""Makes the daemon's clone, and never takes a folder that is someone else's. Every function blocks."""

import json
from pathlib import Path

from agentsd.errors import InvalidInput
from agentsd.settings import Settings
from agentsd_watcher import Location, durable
from agentsd_watcher.clone import create_clone
from agentsd_watcher.remote import Address


def open_clone(settings: Settings) -> Location:
    """Finds or makes the clone that `--dir` names."""
    root, card = settings.dir.resolve(), settings.follow_file
    if not card.exists():
        if root.exists() and not _is_unused(root, card.resolve()):
            raise InvalidInput(
                f"with --follow, --dir is the daemon's own clone, which it overwrites; {root} holds other files"
            )
        card.parent.mkdir(parents=True, exist_ok=True)
        card.touch()  # First, so that a start that is cut short leaves a folder that is known to be ours.
    if not (root / ".git" / "info" / "attributes").exists():
        create_clone(root)
    was = settings.remembered().get("path", settings.path)
    if was != settings.path and (root / ".git" / "index").exists():
        raise InvalidInput(
            f"{root} follows the path {was or '.'!r}; use another --dir for another --path. If the agents have moved "
            "there, delete this clone and keep the --dir, and their conversations follow"
        )
    settings.agents_dir.mkdir(parents=True, exist_ok=True)
    return Location(root / settings.path, root, root / ".git", root / ".git")


def _is_unused(folder: Path, card: Path) -> bool:
    """Whether it is empty, but for what a new volume has and the folders that lead to the card."""
    entries = (entry for entry in folder.iterdir() if entry.name != "lost+found")
    return all(entry in card.parents and _is_unused(entry, card) for entry in entries)


def remember(settings: Settings) -> bool:
    """Stores the clone's settings, so that commands need only `--dir`. Returns whether its URL is as before."""
    assert settings.follow
    card = settings.model_dump(mode="json", include=set(Settings.REMEMBERED), exclude_none=True)
    card["follow"] = Address.parse(settings.follow.get_secret_value()).url
    known: bool = settings.remembered().get("follow") == card["follow"]
    draft = settings.follow_file.with_suffix(".new")
    durable.write(draft, json.dumps(card).encode())
    draft.replace(settings.follow_file)
    return known
