"""Makes turns of the inbox's deliveries: in order for each trigger, and side by side for different ones."""

import asyncio
import contextlib
import logging
import time
from datetime import datetime
from zoneinfo import ZoneInfo

from agentsd.config.schema.triggers import TriggerConfig
from agentsd.config.variables import Environment
from agentsd.conversation.message import Message
from agentsd.conversation.turn import Origin, Reply, Turn
from agentsd.errors import AgentsdError, InvalidInput, Overloaded, ProviderError, Superseded, Unavailable, Undecided
from agentsd.governance.governor import Governor
from agentsd.registry.handle import AgentHandle
from agentsd.registry.registry import Registry
from agentsd.store.inbox import Delivery, Inbox
from agentsd.telemetry.events import CHAIN, Event
from agentsd.triggers.cron import slot_of
from agentsd.triggers.notify import CHAIN_HEADER, Notifier, as_plain_text
from agentsd.turns.dispatcher import TurnDispatcher

log = logging.getLogger(__name__)
_RETRY_SECONDS = (1, 5, 30, 120, 600)
_HOLD_SECONDS = 1
_LATE_SECONDS = 60
_HOPELESS = (400, 413, 422)  # The provider refuses this very request, and the deliveries behind it would wait in vain.
_AGAIN = "Your turn for this was cut short, above. Finish it, and repeat no tool call that you made there.\n\n"


class DeliveryDispatcher:
    """Runs a turn for each delivery, tries it again where that may help, and posts the reply."""

    def __init__(
        self,
        inbox: Inbox,
        turns: TurnDispatcher,
        governor: Governor,
        environment: Environment,
        registry: Registry,
        *,
        has_peers: bool,
    ) -> None:
        self._inbox = inbox
        self._turns = turns
        self._governor = governor
        self._environment = environment
        self._registry = registry
        self._has_peers = has_peers
        self._notifier = Notifier()
        self._stopping = asyncio.Event()

    def wind_down(self) -> None:
        """Begin no further delivery. Those that wait are there at the next start."""
        self._stopping.set()

    async def close(self) -> None:
        """Closes the connections to `notify` URLs."""
        await self._notifier.close()

    async def deliver_all(self, agent: str, trigger: str) -> None:
        """Works off a trigger's inbox, in order."""
        while not self._stopping.is_set():
            try:
                delivery = await self._inbox.next(agent, trigger)
                pause = await self._deliver(agent, trigger, delivery) if delivery else None
            except Superseded:
                raise
            except Unavailable as error:
                log.warning("%s", error)
                pause = _RETRY_SECONDS[1]
            except Exception:
                log.exception("a delivery to %s/%s failed", agent, trigger)
                pause = _RETRY_SECONDS[0]
            if pause is None:
                return
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), pause)

    async def _deliver(self, agent: str, trigger: str, delivery: Delivery) -> float | None:
        """Tries one delivery. Returns the seconds until the next try, or None to wait until the agent changes."""
        family = self._registry.find(agent.partition(".")[0])
        if family is None or family.revision is None:
            return None
        CHAIN.set((*delivery.chain, f"{agent}/{trigger}"))
        handle = self._registry.find(agent)
        config = handle.serving().config.triggers.get(trigger) if handle else None
        if handle is None or config is None:
            return await self._give_up(agent, trigger, delivery, "the trigger was removed")
        if self._governor.missions.is_met(handle):
            return await self._give_up(agent, trigger, delivery, "the mission is met")
        # A slot runs at most once. Anything else takes up its turn again, and no tool call is repeated. So does a
        # slot whose node has died, since a survivor is still in time for it.
        once = config.type == "cron"
        if delivery.attempts > (0 if once and not self._has_peers else len(_RETRY_SECONDS)):
            return await self._give_up(agent, trigger, delivery, "its turn was cut short")
        if held := await self._held(handle):
            return await self._give_up(agent, trigger, delivery, held) if once else _HOLD_SECONDS
        await self._inbox.set_attempts(delivery, delivery.attempts + 1)
        try:
            reply = await self._turns.run(handle, _turn(trigger, config, delivery))
        except AgentsdError as error:
            pause = None if once and not isinstance(error, Undecided) else await self._prepare_retry(delivery, error)
            return await self._give_up(agent, trigger, delivery, str(error)) if pause is None else pause
        if config.notify:
            await self._notify(agent, trigger, config, delivery, reply)
        await self._inbox.finish(delivery)
        return 0

    async def _prepare_retry(self, delivery: Delivery, error: AgentsdError) -> float | None:
        """Seconds until the next attempt, if one is worth making."""
        if self._stopping.is_set() or isinstance(error, Overloaded | Unavailable):
            await self._inbox.set_attempts(delivery, delivery.attempts)
            return _HOLD_SECONDS
        if delivery.attempts >= len(_RETRY_SECONDS):
            return None
        if isinstance(error, InvalidInput):  # The conversation has gone on, so the turn can't be taken up again.
            await self._inbox.reword(delivery, _AGAIN + delivery.text.removeprefix(_AGAIN))
            return 0
        if isinstance(error, ProviderError) and error.status not in _HOPELESS:
            return _RETRY_SECONDS[delivery.attempts]
        return None

    async def _held(self, handle: AgentHandle) -> str | None:
        try:
            await self._governor.require_ready(handle)
        except AgentsdError as error:
            return str(error)
        return None

    async def _give_up(self, agent: str, trigger: str, delivery: Delivery, why: str) -> float:
        await self._inbox.finish(delivery)
        self._report(agent, "trigger_dropped", trigger, why)
        return 0

    async def _notify(self, agent: str, trigger: str, config: TriggerConfig, delivery: Delivery, reply: Reply) -> None:
        where = {"agent": agent, "trigger": trigger, "conversation": conversation_of(trigger, config)}
        headers = {"Idempotency-Key": delivery.request_key, CHAIN_HEADER: " ".join(CHAIN.get())}
        url = self._environment.expand(config.notify or "")
        if not url:
            return
        body = {"text": as_plain_text(reply.text, url, config.notify_format), **where, "commit": reply.commit}
        if problem := await self._notifier.post(url, body, headers):
            self._report(agent, "notify_failed", trigger, problem)

    def _report(self, agent: str, kind: str, trigger: str, why: str) -> None:
        self._governor.events.publish(Event(agent, kind, f"{trigger}: {why}", data={"trigger": trigger}))


def conversation_of(trigger: str, config: TriggerConfig) -> str:
    """The conversation in which a trigger's turns run."""
    return config.conversation or f"trigger:{trigger}"


def _turn(trigger: str, config: TriggerConfig, delivery: Delivery) -> Turn:
    origin = Origin.TRUSTED_TRIGGER if config.trusted else Origin.TRIGGER
    conversation = conversation_of(trigger, config)
    message = Message("user", delivery.text, note=_time_note(config, delivery))
    return Turn([message], conversation, origin=origin, request_key=delivery.request_key)


def _time_note(config: TriggerConfig, delivery: Delivery) -> str:
    """When the trigger fired, since a model has no clock, and the present time if the delivery has waited."""
    zone = ZoneInfo(config.timezone or "UTC")
    fired = slot_of(delivery.key) or delivery.created
    note = f"The trigger fired on {_in_words(fired, zone)}."
    now = time.time()
    return f"{note} It is now {_in_words(now, zone)}." if now - fired > _LATE_SECONDS else note


def _in_words(moment: float, zone: ZoneInfo) -> str:
    local = datetime.fromtimestamp(moment, zone)
    return f"{local:%A}, {local.isoformat(timespec='seconds')} ({zone.key})"
