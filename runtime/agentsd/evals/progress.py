"""The events by which a comparison and `improve` give their progress, and the stream that carries them."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Literal

from agentsd.checks.progress import CheckEvent
from agentsd.history.evidence import Difference, EvalFigures, Evidence
from agentsd.util.shapes import TypedDict

_TICK_SECONDS = 1
_MOST_WAITING = 100


class ComparisonBegin(TypedDict):
    """What will be compared."""

    event: Literal["comparing"]
    agent: str
    against: str
    """The commit."""
    cases: int
    calls: int
    """The model calls that the cache does not spare. Each round of tool calls takes one more."""
    same_files: bool
    """Whether both sides have the same files, apart from their cases."""


class NotCompared(TypedDict):
    """An agent that has no cases, or that did not exist or load at that commit."""

    event: Literal["not_compared"]
    agent: str
    has_cases: bool
    reason: str


class Tick(TypedDict):
    """How far a step has come. It is sent each second."""

    event: Literal["progress"]
    done: int
    total: int


class DifferenceFound(Difference):
    """A case that differs, of the eval that is under way."""

    event: Literal["difference"]


class EvalEnd(EvalFigures):
    """An eval that is done."""

    event: Literal["eval"]


class SearchBegin(TypedDict):
    """What `improve` will do."""

    event: Literal["searching"]
    agent: str
    open_cases: int
    held_out_cases: int
    calls: int
    """The most model calls that it makes."""


class CandidateScored(TypedDict):
    """A text that the search has scored. The first is the present one."""

    event: Literal["candidate"]
    number: int
    passed: int
    cases: int


class HeldOutBegin(TypedDict):
    """The best text is tried on the held-out cases."""

    event: Literal["held_out"]
    number: int
    """Which try on these cases it is."""
    level: float


class Improved(TypedDict):
    """What came of `improve`."""

    event: Literal["end"]
    agent: str
    proposal: str | None
    """Null if none was made."""
    message: str
    text: str | None
    """The best text for the editable part, if the search found one that beat the present."""
    evidence: Evidence | None
    calls: int
    """The model calls that it made."""


TestEvent = CheckEvent | ComparisonBegin | NotCompared | Tick | DifferenceFound | EvalEnd
ImproveEvent = SearchBegin | CandidateScored | HeldOutBegin | Tick | Improved


@dataclass
class Reporter:
    """Takes the events of work that runs in a task of its own."""

    waiting: "asyncio.Queue[Any]" = field(default_factory=lambda: asyncio.Queue(_MOST_WAITING))
    step: tuple[Callable[[], int], int] | None = None  # how much is done, and of how much

    async def tell(self, event: TestEvent | ImproveEvent) -> None:
        """Sends an event. It waits while the reader is far behind."""
        await self.waiting.put(event)


async def streamed(work: Callable[[Reporter], Coroutine[None, None, None]]) -> AsyncGenerator[Any, None]:
    """Runs `work`, and gives its events and a tick each second. Closing the stream cancels the work."""
    reporter, loop = Reporter(), asyncio.get_running_loop()
    task, tick_at = asyncio.create_task(work(reporter)), loop.time() + _TICK_SECONDS
    event = asyncio.create_task(reporter.waiting.get())
    try:
        while event.done() or not (task.done() and reporter.waiting.empty()):
            await asyncio.wait(
                [event] if task.done() else [event, task], timeout=_TICK_SECONDS, return_when="FIRST_COMPLETED"
            )
            if event.done():
                yield event.result()
                event = asyncio.create_task(reporter.waiting.get())
            if loop.time() >= tick_at and reporter.step and not task.done():
                tick_at, (done, total) = loop.time() + _TICK_SECONDS, reporter.step
                yield Tick(event="progress", done=min(done(), total), total=total)
        task.result()
    finally:
        event.cancel()
        task.cancel()
        await asyncio.wait([task])
