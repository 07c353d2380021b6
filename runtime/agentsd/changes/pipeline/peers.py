"""The other nodes that may change the same agents."""

import contextlib
from collections.abc import AsyncIterator
from typing import Literal

LockName = Literal["scoring", "sync", "proposals", "change"]
"""In the order in which they may be nested."""


class Peers:
    """The locks that nodes share. This version is for a daemon on its own, which has nothing to lock or learn."""

    exist = False

    @contextlib.asynccontextmanager
    async def lock(self, name: LockName) -> AsyncIterator[None]:
        """Holds a lock of the cluster, with all that others did taken in. Shared refs move only under "change"."""
        yield

    async def confirm(self, name: LockName) -> None:
        """Checks that a lock is still held. Raises `Unavailable` if it was lost, as by a node that was paused."""

    async def drop_unreachable(self) -> None:
        """Takes the commits that no ref leads to out of the history that nodes share."""
