"""The queue of turns: those of one conversation run in order, and different conversations side by side."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from agentsd.errors import Overloaded, Reason, Refusal, Stopped

_PAUSE_SECONDS = 1  # the longest that a rename keeps a new turn waiting for the running ones
_RENAME_ATTEMPTS = 10


@dataclass(eq=False)
class _Line:
    """One conversation's lock, and how many turns hold it or wait for it."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    length: int = 0
    since: float = field(default_factory=time.time)


@dataclass
class Renaming:
    """A rename that holds an agent's new turns back."""

    old: str
    new: str
    happened: bool = False
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class TurnQueue:
    """Runs the turns of each conversation one at a time, in order of arrival."""

    def __init__(self, max_waiting: int) -> None:
        self._max_waiting = max_waiting
        self._lines: dict[tuple[str, str], _Line] = {}
        self._renaming: Renaming | None = None
        self._left = asyncio.Event()

    @contextlib.asynccontextmanager
    async def place(self, agent: str, conversation: str) -> AsyncIterator[str]:
        """Waits for earlier turns, then holds the conversation. Yields the agent's name, which a rename may change."""
        while (renaming := self._renaming) and _family(agent) in (renaming.old, renaming.new):
            await renaming.ended.wait()
            if renaming.happened and _family(agent) == renaming.old:
                agent = renaming.new + agent.removeprefix(renaming.old)
        line = self._lines.setdefault((agent, conversation), _Line())
        if line.length > self._max_waiting:
            raise Overloaded(f"{self._max_waiting} turns already wait in this conversation, which is the limit")
        line.length += 1
        try:
            async with line.lock:
                yield agent
        finally:
            line.length -= 1
            if not line.length:
                del self._lines[agent, conversation]
                self._left.set()

    def is_busy(self, agent: str, conversation: str) -> bool:
        """True if anything holds the conversation, or waits for it."""
        return (agent, conversation) in self._lines

    def busy_conversations(self, agent: str) -> dict[str, float]:
        """The agent's conversations that anything holds, and since when. A turn without one has no printable name."""
        return {name: it.since for (whose, name), it in self._lines.items() if whose == agent and name.isprintable()}

    @contextlib.asynccontextmanager
    async def renaming(self, old: str, new: str) -> AsyncIterator[Renaming]:
        """Waits for a moment at which the agent and its children run no turn, and holds new turns back meanwhile.

        A slow turn is waited for with nobody held back. Raises `Refusal` if slow turns keep overlapping.
        """

        def running() -> list[_Line]:
            return [line for (agent, _), line in self._lines.items() if _family(agent) in (old, new)]

        for _ in range(_RENAME_ATTEMPTS):
            renaming = self._renaming = Renaming(old, new)
            try:
                if await self._ended(running, _PAUSE_SECONDS):
                    yield renaming
                    return
            finally:
                self._renaming = None
                renaming.ended.set()
            for line in running():
                async with line.lock:
                    pass
        raise Refusal(Reason.CONFLICT, f"{old} is never between turns; suspend it, and rename it then")

    async def _ended(self, lines: Callable[[], list[_Line]], seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while lines():
                    self._left.clear()
                    await self._left.wait()
        return not lines()


def _family(agent: str) -> str:
    return agent.partition(".")[0]


class StoppableTurns:
    """The turns that run in this process, by agent and conversation."""

    def __init__(self) -> None:
        # A timeout without a deadline cancels only its own block, so a stopped delegate's caller goes on.
        self._running: dict[tuple[str, str], asyncio.Timeout] = {}

    @contextlib.asynccontextmanager
    async def running(self, agent: str, conversation: str) -> AsyncIterator[None]:
        """Makes the block a turn that `stop` can end. Raises `Stopped` if the turn is stopped."""
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._running[agent, conversation] = deadline
                try:
                    yield
                finally:
                    del self._running[agent, conversation]
        except TimeoutError:
            if deadline.expired():
                raise Stopped("the turn was stopped") from None
            raise

    def stop(self, agent: str, conversation: str) -> bool:
        """Cancels the conversation's running turn, without waiting for its end. False if there is none."""
        deadline = self._running.get((agent, conversation))
        if deadline is None:
            return False
        if not deadline.expired():
            deadline.reschedule(asyncio.get_running_loop().time())
        return True
