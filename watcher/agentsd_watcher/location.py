"""Finds the repository that a directory uses, or gives it one."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from agentsd_watcher.command import Command
from agentsd_watcher.errors import GitError


@dataclass(frozen=True)
class Location:
    """Where a directory lies in a git repository: the work tree's root, and git's own folders."""

    directory: Path
    root: Path
    git_dir: Path
    common_dir: Path
    object_format: str = "sha1"

    @property
    def prefix(self) -> str:
        """The directory's path inside the repository: empty, or ending in a slash."""
        return "".join(f"{part}/" for part in self.directory.relative_to(self.root).parts)

    @property
    def key(self) -> str:
        """An id that tells apart a repository's directories and work trees. It survives moving the repository."""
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
    location = _enclosing(directory)
    return _supported(location) if location and not _is_ignored(location) else None


def locate_or_create(directory: Path) -> Location:
    """The repository that `directory` lies in. If there is none, or it ignores the directory, one is created there."""
    outer = _enclosing(directory)
    if outer and not _is_ignored(outer):
        return _supported(outer)
    created = create(directory)
    # `dir/*` ignores what is in a directory, but git would show the directory itself now that it is a repository.
    if outer and not Command(outer.root).text("check-ignore", f"./{outer.prefix[:-1]}", allow=(0, 1)):
        _exclude(outer.common_dir, "/" + re.sub(r"[\\*?[]", r"\\\g<0>", outer.prefix))
    return created


def create(directory: Path, branch: str = "main") -> Location:
    """Runs `git init` in the directory, and excludes `.env` files and other local files from it."""
    directory = directory.resolve()
    options = ("--quiet", f"--initial-branch={branch}", "--object-format=sha1")
    Command(directory).run("init", *options, env={"GIT_DEFAULT_REF_FORMAT": "files"})
    git_dir = directory / ".git"
    _exclude(git_dir, ".env", ".env.*", "..*", "__pycache__/")
    return Location(directory, directory, git_dir, git_dir)


def _enclosing(directory: Path) -> Location | None:
    directory = directory.resolve()
    questions = ("--show-toplevel", "--git-dir", "--git-common-dir", "--show-object-format")
    try:
        *paths, object_format = Command(directory).text("rev-parse", "--path-format=absolute", *questions).split("\n")
    except GitError as error:
        if "not a git repository" in str(error):
            return None
        raise
    root, git_dir, common_dir = (Path(path).resolve() for path in paths)
    return Location(directory, root, git_dir, common_dir, object_format)


def _is_ignored(location: Location) -> bool:
    git = Command(location.directory)
    # Asking about a file inside catches `dir/*` as well as `dir/`.
    return bool(location.prefix and git.text("check-ignore", "any.yaml", allow=(0, 1)) and not git.text("ls-files"))


def _supported(location: Location) -> Location:
    if location.object_format != "sha1":
        raise GitError(f"{location.root} uses {location.object_format} object ids; only sha1 is supported")
    if (location.common_dir / "reftable").is_dir():
        raise GitError(f"{location.root} keeps its refs in a reftable; run `git refs migrate --ref-format=files`")
    return location


def _exclude(common_dir: Path, *patterns: str) -> None:
    (common_dir / "info").mkdir(exist_ok=True)
    with (common_dir / "info" / "exclude").open("ab") as exclude:
        exclude.write(os.fsencode("\n".join(["", "# agentsd", *patterns, ""])))
