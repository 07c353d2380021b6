"""Packs git's loose objects in the background. Each change leaves four, and plumbing commands never pack them."""

import logging
from dataclasses import dataclass
from functools import partial

from agentsd.changes.pipeline.swap import Swap
from agentsd.util.threads import Tasks, in_own_thread, in_thread
from agentsd_watcher import GitError, Repository
from agentsd_watcher.packs import has_many_loose_objects, pack_loose_objects

log = logging.getLogger(__name__)
_CHANGES_BETWEEN_LOOKS = 100


@dataclass
class Repacker:
    """Counts the loose objects at the first change and at every hundredth, and packs them if there are many."""

    repo: Repository
    tasks: Tasks
    _changes: int = 0

    def on_swap(self, done: Swap) -> None:
        """Counts a change."""
        if done.change.steps or done.committed.is_snapshot:
            if self._changes % _CHANGES_BETWEEN_LOOKS == 0:
                self.tasks.start(self._pack())
            self._changes += 1

    async def _pack(self) -> None:
        try:
            if await in_thread(has_many_loose_objects, self.repo):
                await in_own_thread(partial(pack_loose_objects, self.repo))
        except (GitError, OSError) as error:
            log.warning("could not pack the repository's objects: %s", error)
