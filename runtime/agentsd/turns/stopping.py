"""Lets a person stop the turn that runs in a conversation."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from agentsd.errors import Stopped


class StoppableTurns:
    """The turns that run in this process, by agent and conversation."""

    def __init__(self) -> None:
        # A timeout without a deadline cancels only its own block, so a stopped delegate's caller goes on.
        self._running: dict[tuple[str, str], asyncio.Timeout] = {}

    @contextlib.asynccontextmanager
    async def running(self, agent: str, conversation: str) -> AsyncIterator[None]:
        """Goes around a turn that holds its conversation. Raises `Stopped` if the turn is stopped."""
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
                raise Stopped("the turn was stopped by an operator") from None
            raise

    def stop(self, agent: str, conversation: str) -> bool:
        """Cancels the conversation's running turn, without waiting for its end. False if there is none."""
        deadline = self._running.get((agent, conversation))
        if deadline is None:
            return False
        if not deadline.expired():
            deadline.reschedule(asyncio.get_running_loop().time())
        return True
