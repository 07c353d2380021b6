"""Makes turns of the firings in the inbox: in order for each trigger, and side by side for different ones."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from agentsd.config.schema.triggers import TriggerConfig
from agentsd.conversation.message import Message
from agentsd.conversation.request import Origin, TurnRequest
from agentsd.errors import (
    AgentsdError,
    InvalidInput,
    ProviderError,
    Superseded,
    TurnError,
    Unavailable,
    Undecided,
)
from agentsd.governance.governor import Governor
from agentsd.registry.handle import AgentHandle
from agentsd.registry.registry import Registry
from agentsd.store.inbox import LANE, Firing, Inbox
from agentsd.telemetry.events import CHAIN, Event
from agentsd.triggers.cron import slot_of
from agentsd.triggers.deliverer import Deliverer, Notice
from agentsd.triggers.notify import CHAIN_HEADER

log = logging.getLogger(__name__)
RETRY_SECONDS = (1, 5, 30, 120, 600)
_LATE_SECONDS = 60
_HOPELESS = (400, 413, 422)  # The provider refuses this very request, and the deliveries behind it would wait in vain.
_AGAIN = "Your turn for this was cut short, above. Finish it, and repeat no tool call that you made there.\n\n"


@dataclass(eq=False, repr=False)
class DeliveryDispatcher:
    """Hands the firings in each trigger's inbox to the deliverer."""

    inbox: Inbox
    deliverer: Deliverer
    governor: Governor
    registry: Registry
    has_peers: bool
    attempt_slack: Callable[[str, str, Firing], Awaitable[float]] | None = None

    async def deliver_all(self, agent: str, trigger: str) -> None:
        """Works off a trigger's inbox, in order. It ends early at a stop, and while the agent does not serve."""
        while not self.deliverer.stopping.is_set():
            try:
                firing = await self.inbox.next(agent, trigger)
                family = self.registry.find(agent.partition(".")[0])
                if not (firing and family and family.revision):
                    return
                CHAIN.set((*firing.chain, f"{agent}/{trigger.partition(LANE)[0]}"))
                if firing.slack and self.attempt_slack:
                    pause = await self.attempt_slack(agent, trigger, firing)
                else:
                    delivery = TriggerDelivery(self, agent, trigger, firing)
                    pause = await self.deliverer.attempt(delivery, delivery.slack_channel)
            except Superseded:
                raise
            except Unavailable as error:
                log.warning("%s", error)
                pause = RETRY_SECONDS[1]
            except Exception:
                log.exception("a delivery to %s/%s failed", agent, trigger)
                pause = RETRY_SECONDS[0]
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.deliverer.stopping.wait(), pause)


class TriggerDelivery:
    """The `Delivery` of one firing.

    A cron slot runs at most once. Anything else takes up its turn again, and no tool call is repeated. So does a slot
    whose node has died, since a survivor is still in time for it.
    """

    def __init__(self, dispatcher: DeliveryDispatcher, agent: str, trigger: str, firing: Firing) -> None:
        self._inbox, self._governor, self._has_peers = dispatcher.inbox, dispatcher.governor, dispatcher.has_peers
        self._agent, self._trigger, self._firing = agent, trigger, firing
        self._handle = dispatcher.registry.find(agent)
        self._config = self._handle.serving().config.triggers.get(trigger) if self._handle else None
        self._is_slot = bool(self._config and self._config.type == "cron")
        self._is_counted = False
        self.slack_channel = self._config.slack_channel if self._config else None
        self.pauses_left = RETRY_SECONDS[firing.attempts :]

    async def begin(self) -> tuple[AgentHandle, TurnRequest]:
        handle, config, firing = self._handle, self._config, self._firing
        if handle is None or config is None or config.type == "slack":
            raise TurnError("the trigger was removed")
        if self._governor.missions.is_met(handle):
            raise TurnError("the mission is met")
        if firing.attempts > (0 if self._is_slot and not self._has_peers else len(RETRY_SECONDS)):
            raise TurnError("its turn was cut short")
        await self._governor.require_ready(handle)
        await self._inbox.set_attempts(firing, firing.attempts + 1)  # It is counted first, so that a crash counts too.
        self._is_counted = True
        origin = Origin.TRUSTED_TRIGGER if config.trusted else Origin.TRIGGER
        message = Message("user", firing.text, note=_time_note(config, firing))
        conversation = conversation_of(self._trigger, config)
        return handle, TurnRequest([message], conversation, origin=origin, key=firing.request_key)

    def is_worth_retrying(self, error: AgentsdError) -> bool:
        return isinstance(error, InvalidInput) or (isinstance(error, ProviderError) and error.status not in _HOPELESS)

    async def postpone(self, error: AgentsdError, seconds: float, *, was_attempt: bool) -> float:
        if self._is_slot and not isinstance(error, Undecided):
            await self.give_up(error)
            return 0
        if self._is_counted and not was_attempt:
            await self._inbox.set_attempts(self._firing, self._firing.attempts)
        if was_attempt and isinstance(error, InvalidInput):  # The conversation has gone on, so it takes a new turn.
            await self._inbox.reword(self._firing, _AGAIN + self._firing.text.removeprefix(_AGAIN))
            return 0
        return seconds

    async def give_up(self, error: AgentsdError) -> None:
        await self.finish()
        self._governor.events.publish(self._event("trigger_dropped", f"{self._trigger}: {error}"))

    async def notice(self) -> Notice | None:
        config, trigger = self._config, self._trigger
        if not (config and config.notify):
            return None
        where = {"agent": self._agent, "trigger": trigger, "conversation": conversation_of(trigger, config)}
        headers = {"Idempotency-Key": self._firing.request_key, CHAIN_HEADER: " ".join(CHAIN.get())}
        return Notice(config.notify, config.notify_format, where, headers, self._event("notify_failed", trigger))

    async def finish(self) -> None:
        await self._inbox.finish(self._firing)

    def _event(self, kind: str, message: str) -> Event:
        return Event(self._agent, kind, message, data={"trigger": self._trigger})


def conversation_of(trigger: str, config: TriggerConfig) -> str:
    """The conversation in which a trigger's turns run."""
    return config.conversation or f"trigger:{trigger}"


def _time_note(config: TriggerConfig, firing: Firing) -> str:
    """When the trigger fired, since a model has no clock, and the present time if the delivery has waited."""
    zone = ZoneInfo(config.timezone or "UTC")
    fired = slot_of(firing.key) or firing.created
    note = f"The trigger fired on {_in_words(fired, zone)}."
    now = time.time()
    return f"{note} It is now {_in_words(now, zone)}." if now - fired > _LATE_SECONDS else note


def _in_words(moment: float, zone: ZoneInfo) -> str:
    local = datetime.fromtimestamp(moment, zone)
    return f"{local:%A}, {local.isoformat(timespec='seconds')} ({zone.key})"
