"""Copies the files that a change overwrites, and that must not, or can't, go into git."""

import contextlib
import filecmp
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path


@contextlib.contextmanager
def set_aside(copies: Mapping[Path, Path]) -> Iterator[None]:
    """Copies each file to its place, in a new folder. If the block fails, a file that is still as it was keeps none."""
    try:
        for file, copy in copies.items():
            copy.parent.mkdir(0o700)
            try:
                copy.hardlink_to(file)  # It needs no right to read the file, and no room.
            except OSError:
                shutil.copyfile(file, copy)
    except OSError:
        for copy in copies.values():
            shutil.rmtree(copy.parent, ignore_errors=True)
        raise
    try:
        yield
    except Exception:
        for file, copy in copies.items():
            with contextlib.suppress(OSError):
                if file.samefile(copy) or filecmp.cmp(file, copy, shallow=False):
                    shutil.rmtree(copy.parent)
        raise
