"""Ends processes."""

import contextlib
import os
import signal


def kill_group(leader: int) -> None:
    """Kills a process and all that it has started in its group, unless they have ended."""
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a dead group.
        os.killpg(leader, signal.SIGKILL)
