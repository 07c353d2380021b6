"""Changes to LangGraph, in this worker alone: any graph works without older checkpoints, and its questions are seen.

They are made on the classes, since a subgraph that a tool or a closure holds can't be reached from outside.
"""

import contextlib
import sys
from collections.abc import Generator, Sequence
from typing import Any

from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.pregel._loop import PregelLoop
from langgraph.types import Interrupt, interrupt

from agentsd.worker.graph.implied_schemas import IMPLIED_SCHEMAS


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
    GraphInterrupt.__init__ = _init_noting_schema  # type: ignore[method-assign]


def _init_noting_schema(self: GraphInterrupt, interrupts: Sequence[Interrupt] = ()) -> None:
    Exception.__init__(self, interrupts)
    raiser = sys._getframe(1)
    if raiser.f_code is interrupt.__code__ and (schemas := get_config()["configurable"].get(IMPLIED_SCHEMAS)):
        schemas.note(interrupts[0], raiser.f_back)


class _Done:
    """A future that has ended, for either kind of loop."""

    def result(self) -> None:
        return None

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()
