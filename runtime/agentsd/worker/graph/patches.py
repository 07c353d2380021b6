"""Changes to LangGraph, in this worker alone, by which any graph works on a saver that keeps no older checkpoints.

They are made on the classes, since a subgraph that a tool or a closure holds can't be reached from outside.
"""

import contextlib
from collections.abc import Generator
from typing import Any

from langgraph.pregel._loop import PregelLoop


def patch_langgraph() -> None:
    """Makes the changes. An agent's `requirements` may have a LangGraph without some of these classes."""
    with contextlib.suppress(ImportError):
        from langgraph.channels.delta import DeltaChannel

        DeltaChannel.checkpoint = lambda self: self.value  # type: ignore[method-assign]
    with contextlib.suppress(ImportError):
        from langgraph.channels.transcript import MISSING, TranscriptChannel  # type: ignore[attr-defined]

        restore = TranscriptChannel.from_checkpoint  # From a list it becomes a channel like any other.
        TranscriptChannel.from_checkpoint = lambda self, checkpoint: restore(  # type: ignore[method-assign]
            self, [] if checkpoint is MISSING else checkpoint
        )
    # A subgraph with `checkpointer=False` would otherwise fail, as it waits for a checkpoint that it never put.
    PregelLoop._put_checkpoint_fut = _Done()  # type: ignore[assignment]


class _Done:
    """A future that has ended, for either kind of loop."""

    def result(self) -> None:
        return None

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()
