"""Files and git in, commits out. This package knows nothing of agents."""

from agentsd_watcher.commits import Commit, Identity
from agentsd_watcher.errors import GitBusy, GitError, Moved
from agentsd_watcher.files import FileReading, Folder
from agentsd_watcher.location import Location, locate, locate_or_create
from agentsd_watcher.repository import Files, Repository
from agentsd_watcher.writer import Advance

__all__ = [
    "Advance",
    "Commit",
    "FileReading",
    "Files",
    "Folder",
    "GitBusy",
    "GitError",
    "Identity",
    "Location",
    "Moved",
    "Repository",
    "locate",
    "locate_or_create",
]
