"""Notices that the module of an `import:` tool has changed on disk, since Python goes on running the old code."""

import asyncio
import contextlib
import hashlib
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import ModuleType

from agentsd.config.schema import ProcessConfig
from agentsd.util.threads import in_thread

_CHECK_SECONDS = 0.5
_FILES: dict[str, dict[str, bytes | None]] = {}  # for each imported module: the files that it loaded, and their digests
_changed: set[str] = set()


@contextlib.contextmanager
def recording(target: str) -> Iterator[None]:
    """Notes which of the project's files the block loads when it imports `package.module:name`."""
    module, before = target.partition(":")[0], set(sys.modules)
    try:
        yield
    finally:
        if module in sys.modules and module not in _FILES:
            known = {file: was for files in list(_FILES.values()) for file, was in files.items()}
            _FILES[module] = {file: known.get(file) or _digest(file) for file in _files_of(module, before)}


def changed_files(target: str) -> list[str]:
    """The files behind `package.module:name` that were found changed at the last look."""
    return [file for file in _FILES.get(target.partition(":")[0], ()) if file in _changed]


def changed_imports(config: ProcessConfig) -> list[str]:
    """The files of an agent's `import:` tools that have changed on disk since they were imported."""
    return sorted({file for tool in config.tools.values() if tool.import_ for file in changed_files(tool.import_)})


def check_imports() -> None:
    """Looks at the files again. Blocks."""
    global _changed
    _changed = {file for files in list(_FILES.values()) for file, was in files.items() if _digest(file) != was}


async def keep_checking_imports() -> None:
    """Calls `check_imports` again and again, until it is cancelled."""
    while True:
        await asyncio.sleep(_CHECK_SECONDS)
        if _FILES:
            await in_thread(check_imports)


def restart_note(target: str) -> str:
    """What to add to an error of this tool."""
    files = changed_files(target)
    return f" (restart needed: {', '.join(files)} has changed since it was imported)" if files else ""


def _files_of(module: str, before: set[str]) -> Iterator[str]:
    for name, loaded in sys.modules.copy().items():  # Only a copy is safe while another thread imports.
        file = vars(loaded).get("__file__") if isinstance(loaded, ModuleType) else None
        is_projects = file and name not in before and not file.startswith((sys.prefix, sys.base_prefix))
        if file and (name == module or (is_projects and not name.startswith("agentsd."))):
            yield file


def _digest(file: str) -> bytes | None:
    try:
        status = Path(file).stat()
        return _hash(file, status.st_mtime_ns, status.st_size)
    except OSError:
        return None


@lru_cache(4096)
def _hash(file: str, *_: int) -> bytes:
    return hashlib.sha256(Path(file).read_bytes()).digest()
