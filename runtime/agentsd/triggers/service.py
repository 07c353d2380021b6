"""Keeps each agent's triggers running as its revision says, and takes in what they bring."""

import asyncio
import contextlib
import json
import time
import uuid
from collections.abc import Coroutine, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from agentsd.config.overlay import digest
from agentsd.config.schema.triggers import TriggerConfig
from agentsd.errors import AgentsdError, DatabaseAway, NotFound, Reason, Refusal, Unavailable
from agentsd.governance.governor import Governor
from agentsd.history.sources.source import Source
from agentsd.registry.handle import AgentHandle
from agentsd.settings import Settings
from agentsd.store.inbox import LANE, Inbox
from agentsd.telemetry.events import Event, without_user
from agentsd.triggers import cron, file_watch
from agentsd.triggers.active import ActiveTrigger, TriggerStatus
from agentsd.triggers.scheduler import Scheduler
from agentsd.triggers.slack.connection import listen
from agentsd.triggers.slack.work import Arrival, read_payload
from agentsd.util.text import as_data, cut, well_formed
from agentsd.util.threads import Tasks, in_thread

_PRUNE_SECONDS = 3600
_WATCH_RETRY_SECONDS, _OUTAGE_RETRY_SECONDS = 5, 0.5
_CAUSE = "#"  # begins the link of a chain that is no trigger, but stands for the first journal event in it


@dataclass(eq=False, repr=False)
class Triggers:
    """Runs the sources of all triggers, and stores what they bring in the inbox."""

    _settings: Settings
    _source: Source
    _inbox: Inbox
    _governor: Governor
    _scheduler: Scheduler

    def __post_init__(self) -> None:
        self._active: dict[str, dict[str, ActiveTrigger]] = {}  # by family, and then by agent/trigger
        self._listening: list[ActiveTrigger] = []
        self._tasks = Tasks()
        self._accepting = Tasks()
        self._paused: dict[str, asyncio.Event] = {}
        self._running = False

    async def start(self, handles: Sequence[AgentHandle]) -> None:
        """Starts the agents' triggers, and the deliveries that waited."""
        self._running = True
        self._scheduler.start(self)
        for handle in handles:
            self.sync(handle, starting=True)
        await self.wake_all()
        self._tasks.start(self._prune())

    async def wake_all(self) -> None:
        """Has every waiting delivery looked at."""
        for agent, trigger in await self._inbox.waiting() if self._running else ():
            self._scheduler.deliver_soon(agent, trigger)

    async def stop(self) -> None:
        """Stops the sources."""
        self._running = False
        await self._tasks.cancel()

    async def drain(self) -> None:
        """Takes no more events, and waits until what has arrived is stored."""
        self._listening = []
        await self._accepting.drain()

    @contextlib.contextmanager
    def paused(self, *families: str) -> Iterator[None]:
        """Holds back what arrives for these agents, while their part of the inbox moves."""
        resumed = asyncio.Event()
        self._paused = dict.fromkeys(families, resumed)
        try:
            yield
        finally:
            self._paused = {}
            resumed.set()

    async def _unpaused(self, active: ActiveTrigger) -> None:
        while resumed := self._paused.get(active.handle.name.partition(".")[0]):
            await resumed.wait()

    def sync(self, root: AgentHandle, *, starting: bool = False) -> None:
        """Brings an agent's triggers to its revision. Those that are unchanged go on undisturbed."""
        if not self._running:
            return
        old, new = self._active.pop(root.name, {}), {}
        for handle in (root, *root.state.children.values()):
            for name, config in handle.revision.config.triggers.items() if handle.revision else ():
                active, key = ActiveTrigger(handle, name, config), f"{handle.name}/{name}"
                if key in old and old[key].identity == active.identity:
                    active = old.pop(key)
                    active.handle, active.config = handle, config
                else:
                    active.task = self._start_source(active, starting)
                    if not starting:
                        self._scheduler.deliver_soon(handle.name, name)
                new[key] = active
        for active in old.values():
            self._scheduler.deliver_soon(active.handle.name, active.name)
            if active.task:
                active.task.cancel()
        self._active |= {root.name: new} if new else {}
        others = [active for active in self._listening if (active.handle.parent or active.handle) is not root]
        self._listening = others + [active for active in new.values() if active.config.type == "event"]

    def find(self, agent: str, trigger: str) -> ActiveTrigger | None:
        """An active trigger, by agent and name."""
        return self._active.get(agent.partition(".")[0], {}).get(f"{agent}/{trigger}")

    def is_active(self, agent: str, trigger: str) -> bool:
        """True if the agent has that trigger now."""
        return self.find(agent, trigger.partition(LANE)[0]) is not None

    def configs(self) -> list[TriggerConfig]:
        """The configuration of each active trigger."""
        return [active.config for active in self._all()]

    def _all(self) -> list[ActiveTrigger]:
        return [active for family in self._active.values() for active in family.values()]

    async def tick(self, at: float) -> None:
        """Fire the cron triggers that have a slot at this second. For a tick that is late, it is their latest slot."""
        for active in self._all():
            if active.config.type == "cron" and (due := cron.latest(active.config, at - 1, max(at, time.time()))):
                await self._fire(active, due)

    def status(self, handle: AgentHandle) -> dict[str, TriggerStatus]:
        """The type and any error of each of an agent's triggers, and the `next` time of a cron trigger."""
        configs = handle.baseline.spec.config.triggers if handle.baseline else {}
        found: dict[str, TriggerStatus] = {}
        for name, config in configs.items():
            active = self.find(handle.name, name)
            found[name] = {"type": config.type, "error": active.error if active else None}
            if config.type == "cron":
                found[name]["next"] = active.next_time() if active and active.config.type == "cron" else None
        return found

    async def accept(
        self,
        active: ActiveTrigger,
        key: str | None,
        payload: str | None,
        chain: Sequence[str] = (),
        event: str | None = None,
    ) -> bool:
        """Stores a delivery, and returns False if `key` has been here before. Raises `AgentsdError`.

        `event` is the sender's name for what happened.
        """
        await self._unpaused(active)
        handle, name, config = active.handle, active.name, active.config
        if self.find(handle.name, name) is None:
            raise NotFound(f"{handle.name} no longer has the trigger {name}")
        if self._governor.missions.is_met(handle):
            raise Refusal(Reason.NOT_ALLOWED, f"the mission of {handle.name} is met, so its triggers have stopped")
        links = [link for link in chain if not link.startswith(_CAUSE)]
        if f"{handle.name}/{name}" in links or len(links) >= self._settings.max_event_chain:
            raise Refusal(Reason.NOT_ALLOWED, f"a chain of events ends here, after {', '.join(links)}")
        text = config.message.strip() or f"The trigger {name} fired."
        scrub = self._source.loader.environment.scrub
        if event:
            text += f'\n\nThe sender names the event "{scrub(event)}".'
        if payload:
            shown = cut(scrub(payload), self._settings.max_payload_chars)
            text += "\n\n" + as_data(f"The payload of the {config.type} trigger {name}", well_formed(shown))
        room = 1 if config.type == "cron" else self._settings.max_waiting_deliveries
        if new := await self._inbox.add(
            handle.name, name, f"{config.type}:{key or uuid.uuid4().hex}", text, list(chain), room
        ):
            self._scheduler.deliver_soon(handle.name, name)
        return new

    async def accept_slack(self, active: ActiveTrigger, arrival: Arrival | None) -> None:
        """Stores a Slack trigger's work, unless its key has been here before. Raises `AgentsdError`."""
        if arrival is None:
            return
        await self._unpaused(active)
        (work, key, text), agent = arrival, active.handle.name
        if self.find(agent, active.name) is None:  # After a rename, whoever asks tries again under the new name.
            raise Unavailable(f"{agent} no longer has the trigger {active.name}")
        text, lane = well_formed(self._source.loader.environment.scrub(text)), work.lane(active.name)
        room = None if work.kind == "post" else self._settings.max_waiting_deliveries
        if await self._inbox.add(agent, lane, key, text, [], room, asdict(work)):
            self._scheduler.deliver_soon(agent, lane)

    async def publish(self, topic: str, key: str | None, payload: str, chain: Sequence[str] = ()) -> list[str]:
        """Offers an event to the triggers of its topic, and names those that took it. A full one raises, afterwards."""
        listeners = [active for active in self._listening if active.config.topic == topic]
        accepting = (self.accept(active, key, payload, chain) for active in listeners)
        outcomes = await asyncio.gather(*accepting, return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, BaseException) and not isinstance(outcome, Refusal | NotFound):
                raise outcome
        return [f"{a.handle.name}/{a.name}" for a, taken in zip(listeners, outcomes, strict=True) if taken is True]

    def on_event(self, event: Event) -> None:
        """Wakes the triggers that listen to a journal event: each once at most for it and all that follows from it."""
        listeners = [
            active
            for active in self._listening
            if active.config.event == event.kind
            and (active.config.agent or active.handle.name) in ("*", event.agent)
            and f"{active.handle.name}/{active.name}" not in event.chain
        ]
        if not listeners:
            return
        cause = next((link for link in event.chain if link.startswith(_CAUSE)), _CAUSE + uuid.uuid4().hex)
        chain = event.chain if cause in event.chain else (*event.chain, cause)
        # A trigger's conversation is no user's, so an erasure would not reach what is copied there.
        message, data = without_user(event.kind, event.message, event.data)
        payload = json.dumps(replace(event, message=message, data=data).as_dict(), ensure_ascii=False)
        for active in listeners:
            self._accepting.follow_up(self._offer(active, cause, payload, chain))

    async def _offer(
        self, active: ActiveTrigger, key: str | None, payload: str | None, chain: Sequence[str] = ()
    ) -> None:
        """As `accept`, for a source that has nobody to answer to: a failure goes into the journal."""
        if self._governor.missions.is_met(active.handle):
            return
        try:
            await self._accept_patiently(active, key or uuid.uuid4().hex, payload, chain)
        except AgentsdError as error:
            if active.config.event == "trigger_dropped":  # Reports of dropped reports would feed on each other.
                return
            message, link = f"{active.name}: {error}", (*chain, f"{active.handle.name}/{active.name}")
            event = Event(active.handle.name, "trigger_dropped", message, data={"trigger": active.name}, chain=link)
            self._governor.events.publish(event)

    async def _accept_patiently(
        self, active: ActiveTrigger, key: str, payload: str | None, chain: Sequence[str]
    ) -> None:
        while True:
            try:
                await self.accept(active, key, payload, chain)
                return
            except DatabaseAway:
                if not self._running:
                    raise
                await asyncio.sleep(_OUTAGE_RETRY_SECONDS)

    def _start_source(self, active: ActiveTrigger, starting: bool) -> asyncio.Task[None] | None:
        work: Coroutine[Any, Any, None]
        if active.config.type == "cron":
            work = self._keep_time(active, time.time(), catch_up=starting)
        elif active.config.type == "file_watch":
            work = self._watch(active, time.time_ns(), catch_up=starting)
        elif active.config.type == "slack":
            work = self._listen_to_slack(active)
        else:
            return None
        return self._tasks.start(work)

    async def _listen_to_slack(self, active: ActiveTrigger) -> None:
        with contextlib.suppress(Unavailable):
            await self.wake_all()  # Its threads have queues of their own.
        await listen(active, self._source.loader.environment, lambda it: self.accept_slack(active, read_payload(it)))

    async def _keep_time(self, active: ActiveTrigger, since: float, *, catch_up: bool) -> None:
        config = active.config
        await self._unpaused(active)
        with contextlib.suppress(Unavailable):
            schedule = f"{config.schedule} {config.timezone or 'UTC'}"
            since = min(
                since, await self._inbox.arm(active.handle.name, active.name, schedule, since, afresh=not catch_up)
            )
        async for due in self._scheduler.firings(config, since):
            await self._fire(active, due)

    async def _fire(self, active: ActiveTrigger, due: datetime) -> None:
        await self._accepting.finish(self._offer(active, cron.key_of(due), None))

    async def _watch(self, active: ActiveTrigger, since: int, *, catch_up: bool) -> None:
        told: file_watch.Listing | None = None
        which = digest([active.handle.name, active.name, active.config.path, active.config.patterns])
        record = self._source.state_dir / "watched" / f"{which}.json"
        while True:
            try:
                found = await in_thread(self._watched(active).listing)
                if told is None and catch_up:
                    told = await in_thread(file_watch.remembered, record, found)
                # What was written between the swap and this first look is news.
                if told is None:
                    told = {path: marks for path, marks in found.items() if not since <= marks[0] <= time.time_ns()}
                await in_thread(file_watch.remember, record, told)
                active.error = None
                async for batch in file_watch.changes(lambda: self._watched(active), told):
                    if self._scheduler.is_leader():  # Every node sees the same change.
                        await self._accepting.finish(self._offer(active, None, json.dumps(batch, ensure_ascii=False)))
                    await in_thread(file_watch.remember, record, told)
            except OSError as error:
                active.error = well_formed(str(error))
                await asyncio.sleep(_WATCH_RETRY_SECONDS)

    def _watched(self, active: ActiveTrigger) -> file_watch.Watched:
        """What a file trigger watches, within what the base file allows now."""
        directory, config, root = self._source.folder.path, active.config, active.handle.parent or active.handle
        within: list[Path] | None = []
        if root.baseline:
            spec, child = root.baseline.spec, active.handle.name.partition(".")[2]
            own = child in spec.overlay.processes if child else active.name in spec.overlay.triggers
            within = [directory / path for path in spec.base.open_mode.allowed_watch_paths] if own else None
        return file_watch.Watched(directory / (config.path or ""), config.patterns, self._source.state_dir, within)

    async def _prune(self) -> None:
        while True:
            with contextlib.suppress(Unavailable):
                await self._inbox.prune({(active.handle.name, active.name) for active in self._all()})
            await asyncio.sleep(_PRUNE_SECONDS)
