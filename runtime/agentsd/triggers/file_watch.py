"""Finds what has changed under a watched path. It polls, which also works on mounts that give no file events."""

import asyncio
import fnmatch
import json
import os
import stat
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from agentsd.util.threads import in_thread

MAX_ENTRIES = 20_000
_POLL_SECONDS = 0.25
_IDLE_FACTOR = 50  # A large tree is polled less often, so that it never takes more than 2% of a core.

Listing = dict[str, tuple[int, int, int]]


@dataclass(frozen=True)
class Watched:
    """The file or folder that a `file_watch` trigger watches, and which files in it count."""

    path: Path
    patterns: Sequence[str]
    state_dir: Path  # Never looked at, since each turn writes there.
    within: Sequence[Path] | None  # where an agent's own trigger must stay, whatever links lead elsewhere

    def listing(self) -> Listing:
        """The modification time, size and inode of each matching file, by path. Blocks. Raises `OSError`."""
        real = Path(os.path.realpath(self.path))
        if self.within is not None and not any(real.is_relative_to(os.path.realpath(each)) for each in self.within):
            raise OSError(f"{self.path} is a link that leads out of allowed_watch_paths")
        found = {}
        for count, file in enumerate(self._entries(real)):
            if count >= MAX_ENTRIES:
                raise OSError(f"{self.path} holds more than the limit of {MAX_ENTRIES:,} entries")
            name = file.name if file == real else str(file.relative_to(real))
            if self._wanted(name) and (marks := _marks(file, follow=self.within is None)):
                found[str(self.path if file == real else self.path / name)] = marks
        return found

    def _entries(self, real: Path) -> Iterator[Path]:
        yield real
        for folder, folders, files in os.walk(real):
            folders[:] = [name for name in folders if name[0] != "." and Path(folder, name) != self.state_dir]
            yield from (Path(folder, name) for name in (*folders, *files) if name[0] != "." and name[-1] != "~")

    def _wanted(self, name: str) -> bool:
        spellings = (name, name.rpartition("/")[2])
        return not self.patterns or any(fnmatch.filter(spellings, pattern) for pattern in self.patterns)


def remember(file: Path, told: Listing) -> None:
    """Stores what a trigger has been told, so that the next start can tell it the rest. Blocks."""
    file.parent.mkdir(exist_ok=True)
    draft = file.with_suffix(".new")
    draft.write_text(json.dumps(told))
    draft.replace(file)


def remembered(file: Path, found: Listing) -> Listing | None:
    """What `remember` has stored, if anything. A file that was only mounted anew counts as it is `found`. Blocks."""
    try:
        stored = json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return {path: (mtime, size, found.get(path, (0, 0, 0))[2]) for path, (mtime, size, _) in stored.items()}


def _marks(file: Path, *, follow: bool) -> tuple[int, int, int] | None:
    try:
        info = file.stat(follow_symlinks=follow)
    except OSError:
        return None
    return (info.st_mtime_ns, info.st_size, info.st_ino) if stat.S_ISREG(info.st_mode) else None


async def changes(watched: Callable[[], Watched], told: Listing) -> AsyncIterator[list[dict[str, str]]]:
    """Yields batches of files that differ from `told`, and updates it. A file counts once it holds still for a poll."""
    previous, pause = dict(told), _POLL_SECONDS
    while True:
        await asyncio.sleep(pause)
        begun = time.monotonic()
        now = await in_thread(watched().listing)
        pause = max(_POLL_SECONDS, min(10, _IDLE_FACTOR * (time.monotonic() - begun)))
        batch = []
        for path in sorted(path for path, _ in now.items() ^ told.items() if now.get(path) == previous.get(path)):
            if now.get(path) != told.get(path):
                kind = "deleted" if path not in now else "modified" if path in told else "created"
                batch.append({"change": kind, "path": path})
                told.pop(path, None)
                told |= {path: now[path]} if path in now else {}
        previous = now
        if batch:
            yield batch
