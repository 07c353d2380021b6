"""`Deliverer`: runs the turns that no client waits for, tries each again where that may help, and posts its reply."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from agentsd.config.variables import Environment
from agentsd.conversation.reply import Reply
from agentsd.conversation.request import TurnRequest
from agentsd.errors import AgentsdError, Overloaded, Stopped, Unavailable
from agentsd.registry.handle import AgentHandle
from agentsd.telemetry.events import Event, Events
from agentsd.triggers.notify import Notifier, as_plain_text
from agentsd.turns.dispatcher import TurnDispatcher
from agentsd.util.threads import in_thread

_BUSY_SECONDS = 1  # between looks at an agent that can't take a turn now


@dataclass(frozen=True)
class Notice:
    """Where a delivery's reply is posted, and what goes with it."""

    url: str  # as the file has it, with its variables
    format: str | None
    fields: Mapping[str, Any]  # of the body, beside the text and the commit
    headers: Mapping[str, str]
    failure: Event  # for the journal, which gets the cause added to its message


class Delivery(Protocol):
    """A stored reason for a turn: a trigger that has fired, or a tool call that has been decided."""

    @property
    def pauses_left(self) -> Sequence[float]:
        """The seconds before each retry that it may still get."""

    async def begin(self) -> tuple[AgentHandle, TurnRequest]:
        """The turn to run. Raises `Unavailable` or `Overloaded` while it has to wait."""

    def is_worth_retrying(self, error: AgentsdError) -> bool:
        """Whether another attempt may end better than with this error."""

    async def postpone(self, error: AgentsdError, seconds: float, *, was_attempt: bool) -> float:
        """Keeps it for later, and returns the seconds until then."""

    async def give_up(self, error: AgentsdError) -> None:
        """Ends it without a reply."""

    async def notice(self) -> Notice | None:
        """Where its reply is to be posted, if anywhere."""

    async def finish(self) -> None:
        """Ends it, now that it has its reply."""


class Deliverer:
    """Makes one attempt at a delivery. Whoever stores deliveries of that kind says when."""

    def __init__(self, turns: TurnDispatcher, environment: Environment, events: Events) -> None:
        self.stopping = asyncio.Event()  # What is cut short from then on is tried again at the next start.
        self.to_slack: Callable[[AgentHandle, TurnRequest, Reply, str | None], Awaitable[None]] | None = None
        self._turns = turns
        self._environment = environment
        self._events = events
        self._notifier = Notifier()

    async def close(self) -> None:
        """Closes the connections to `notify` URLs."""
        await self._notifier.close()

    async def attempt(self, delivery: Delivery, slack_channel: str | None = None) -> float:
        """Runs a delivery's turn. Returns the seconds until its next attempt, or 0 if it has ended."""
        try:
            handle, request = await delivery.begin()
            end = await self._turns.run(handle, request)
            if self.to_slack:
                await self.to_slack(handle, request, end.reply, slack_channel)
        except AgentsdError as error:
            return await self._after_failure(delivery, error)
        await self.finish(delivery, end.reply)
        return 0

    async def finish(self, delivery: Delivery, reply: Reply) -> None:
        """Posts the reply of a delivery's turn, and ends the delivery."""
        if notice := await delivery.notice():
            await self._post(notice, reply)
        await delivery.finish()

    async def _after_failure(self, delivery: Delivery, error: AgentsdError) -> float:
        is_cut_short = self.stopping.is_set() and not isinstance(error, Stopped)
        if is_cut_short or isinstance(error, Overloaded | Unavailable):
            return await delivery.postpone(error, _BUSY_SECONDS, was_attempt=False)
        if delivery.pauses_left and delivery.is_worth_retrying(error):
            return await delivery.postpone(error, delivery.pauses_left[0], was_attempt=True)
        await delivery.give_up(error)
        return 0

    async def _post(self, notice: Notice, reply: Reply) -> None:
        if url := self._environment.expand(notice.url):
            body = {"text": as_plain_text(reply.text, url, notice.format), **notice.fields, "commit": reply.commit}
            if problem := await self._notifier.post(url, body, notice.headers):
                await in_thread(self._environment.refresh)
                if self._environment.expand(notice.url) != url:  # The key in it has just been rotated.
                    await self._post(notice, reply)
                    return
                self._events.publish(replace(notice.failure, message=f"{notice.failure.message}: {problem}"))
