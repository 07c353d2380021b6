"""`RefBatch`: moves the refs of the changes that wait together with one git process."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from agentsd.util.threads import Worker
from agentsd_watcher import GitError
from agentsd_watcher.refs import Refs


@dataclass
class RefMove:
    """New values for refs of one agent, and the line for the reflog."""

    refs: Mapping[str, str | None]
    reason: str
    is_done: bool = False  # It was made in a batch with others.


class RefBatch:
    """Moves many agents' refs at once. At a first start or an edit of a shared file, a process each would be slow."""

    def __init__(self, refs: Refs, git: Worker) -> None:
        self._refs = refs
        self._git = git
        self._waiting: deque[RefMove] = deque()

    async def apply(self, move: RefMove) -> None:
        """Returns once the refs are on disk. If it raises, none of them has moved."""
        self._waiting.append(move)
        await self._git.run(self._apply, move)

    def _apply(self, own: RefMove) -> None:
        batch = [self._waiting.popleft() for _ in range(len(self._waiting))]
        if len(batch) > 1:
            self._try_together(batch)
        if not own.is_done:
            self._refs.update(own.refs, own.reason)

    def _try_together(self, batch: list[RefMove]) -> None:
        refs = {name: commit for each in batch for name, commit in each.refs.items()}
        try:
            self._refs.update(refs, f"changes of {len(batch)} agents")
        except GitError:
            return  # Each is tried alone in its turn, so that a locked ref holds up only its own agent.
        for each in batch:
            each.is_done = True
