"""Finds the repository that a directory uses, or gives it one."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from agentsd_watcher.command import Command
from agentsd_watcher.errors import GitError


@dataclass(frozen=True)
class Location:
    directory: Path
    root: Path
    git_dir: Path
    common_dir: Path

    @property
    def prefix(self) -> str:
        """The directory's path inside the repository: empty, or ending in a slash."""
        return "".join(f"{part}/" for part in self.directory.relative_to(self.root).parts)

    @property
    def key(self) -> str:
        """Tells apart the directories and work trees that share a repository. It survives moving the repository."""
        worktree = "" if self.git_dir == self.common_dir else self.git_dir.name
        if not self.prefix and not worktree:
            return "root"
        return hashlib.sha256(os.fsencode(f"{worktree}:{self.prefix}")).hexdigest()[:12]

    @property
    def private_dir(self) -> Path:
        """A folder for this directory alone, out of reach of `git clean`."""
        return self.common_dir / "agentsd" / self.key


def locate(directory: Path) -> Location | None:
    """The repository that `directory` lies in, unless there is none or it ignores the directory."""
    directory = directory.resolve()
    git = Command(directory)
    questions = ("--show-toplevel", "--git-dir", "--git-common-dir", "--show-object-format")
    try:
        *paths, object_format = git.text("rev-parse", "--path-format=absolute", *questions).split("\n")
    except GitError as error:
        if "not a git repository" in str(error):
            return None
        raise
    location = Location(directory, *(Path(path).resolve() for path in paths))
    # Asking about a file inside catches `dir/*` as well as `dir/`.
    if location.prefix and git.text("check-ignore", "any.yaml", allow=(0, 1)) and not git.text("ls-files"):
        return None
    if object_format != "sha1":
        raise GitError(f"{location.root} uses {object_format} object ids; only sha1 repositories are supported")
    return location


def locate_or_create(directory: Path) -> Location:
    return locate(directory) or create(directory)


def create(directory: Path) -> Location:
    directory = directory.resolve()
    Command(directory).run("init", "--quiet", "--initial-branch=main", "--object-format=sha1")
    git_dir = directory / ".git"
    (git_dir / "info").mkdir(exist_ok=True)
    with (git_dir / "info" / "exclude").open("a") as exclude:
        exclude.write(".env\n.env.*\n..*\n__pycache__/\n")
    return Location(directory, directory, git_dir, git_dir)
