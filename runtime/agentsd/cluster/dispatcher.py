"""Sends each stored turn through the cluster's queue, and brings its events back to the node that was asked."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from agentsd.cluster.connections import EVERYONE, Notifications
from agentsd.cluster.event_relay import EventRelay
from agentsd.cluster.hand_over import UnbuiltAgents
from agentsd.cluster.job_queue import Job, Jobs
from agentsd.conversation.events import TurnEnded, TurnEvents, event_from_json
from agentsd.conversation.request import TurnRequest
from agentsd.errors import NotFound, Unavailable, cut_short
from agentsd.registry.handle import AgentHandle
from agentsd.store.database import Database
from agentsd.telemetry.events import CHAIN
from agentsd.turns.dispatcher import PersonsReply
from agentsd.turns.runner import TurnRunner
from agentsd.util.threads import Tasks, in_thread


@dataclass(eq=False, repr=False)
class ClusterDispatcher:
    """The cluster's `TurnDispatcher`."""

    _jobs: Jobs
    _notifications: Notifications
    _database: Database
    _runner: TurnRunner
    _room: int
    _current: Callable[[str], Awaitable[AgentHandle | None]]  # gives an agent once this node knows all of it
    _unbuilt: UnbuiltAgents

    def __post_init__(self) -> None:
        self._relay = EventRelay(self._notifications)
        self._jobs.handlers |= {"turn": self._answer, "deletion": self._delete, "redaction": self._redact}
        self._jobs.handlers["reply"] = self._add_reply
        self._tasks = Tasks()
        self._notifications.listeners["erasure"] = lambda user: self._tasks.start(self._runner.end_turns_of(user))
        self._notifications.listeners["stop"] = lambda *which: self._tasks.start(self._runner.stop_turn(*which))

    async def find(self, name: str) -> AgentHandle:
        with contextlib.suppress(NotFound):
            return await self._runner.find(name)
        return await self._current(name) or await self._runner.find(name)

    async def release_requests(self) -> None:
        self._jobs.release_callers()  # They are told that their turns go on, so that no client sends one again.

    async def is_running(self, agent: str, conversation: str) -> bool:
        open_jobs = partial(self._jobs.engine.in_line, line=_line(agent, conversation))
        if await self._database.run(open_jobs):
            return True
        return await self._runner.is_running(agent, conversation)  # A delegate's turn is no job of its own.

    async def running_conversations(self, agent: str) -> dict[str, float]:
        prefix = _line(agent, "")
        lines = await self._database.run(partial(self._jobs.engine.open_lines, prefix=prefix))
        here = await self._runner.running_conversations(agent)
        return here | {line.removeprefix(prefix): since for line, since in lines.items()}

    async def stop_turn(self, agent: str, conversation: str) -> bool:
        is_running = await self.is_running(agent, conversation)
        # The note goes to every node. If it is lost, the turn is still seen to run, and can be stopped again.
        self._notifications.send(EVERYONE, "stop", agent, conversation)
        return is_running

    async def end_turns_of(self, user: str) -> None:
        # This is a hint. What stops other nodes' writes is the store's fence.
        self._notifications.send(EVERYONE, "erasure", user)
        await self._runner.end_turns_of(user)

    async def run(self, handle: AgentHandle, request: TurnRequest, events: TurnEvents | None = None) -> TurnEnded:
        if request.conversation is None:  # Nothing is stored, so there is no order to keep and nothing to take over.
            handle = await self._handle(handle.name)
            if not await self._unbuilt.able_peer(handle.name):
                return await self._runner.run(handle, request, events)
        request = replace(request, key=request.key or f"turn:{request.id}")  # By this a second attempt finds the first.
        has_images = bool(request.images)
        job = await in_thread(request.as_json) if has_images else request.as_json()
        job |= {"kind": "turn", "agent": handle.name, "chain": CHAIN.get(), "streams": bool(events)}
        with self._relay.receiving(request.id, events) as receiver:
            line = _line(handle.name, request.conversation or request.id)
            outcome = await self._jobs.call(line, job, self._room, is_large=has_images)
        if receiver:
            receiver.finish(outcome["attempt"], outcome["events"])
        end = event_from_json(outcome["end"])
        assert isinstance(end, TurnEnded)
        return end

    async def _answer(self, job: Job) -> Job:
        handle = await self._handle(job["agent"])
        await self._unbuilt.hand_over(handle.name)
        if job["resumed"] and job["conversation"] is None:  # Nothing tells which of its tools have run.
            raise cut_short("the turn was cut short by the loss of its node or of the database")
        is_large = any(job.get("images", ())) or job.get("history")
        request = await in_thread(TurnRequest.from_json, job) if is_large else TurnRequest.from_json(job)
        sender = self._relay.sender(request.id, job["caller"])
        CHAIN.set(tuple(job["chain"]))
        events = TurnEvents(sender.send) if job["streams"] else None
        end = await self._runner.run(handle, request, events, is_resumed=job["resumed"])
        return {"end": end.as_json(), "attempt": sender.attempt, "events": sender.sent}

    async def hide_conversation(self, agent: str, conversation: str, idle_since: float | None) -> list[int]:
        job = {"kind": "deletion", "of": [agent, conversation, idle_since]}
        return list((await self._jobs.call(_line(agent, conversation), job, self._room))["rows"])

    async def _delete(self, job: Job) -> Job:
        return {"rows": await self._runner.hide_conversation(*job["of"])}

    async def redact(self, agent: str, conversation: str, user: str) -> None:
        job = {"kind": "redaction", "of": [agent, conversation, user]}
        await self._jobs.call(_line(agent, conversation), job, self._room)

    async def _redact(self, job: Job) -> Job:
        await self._runner.redact(*job["of"])
        return {"done": True}

    async def add_reply(self, agent: str, conversation: str, reply: PersonsReply) -> None:
        job = {"kind": "reply", "of": [agent, conversation], "reply": reply}
        await self._jobs.call(_line(agent, conversation), job, self._room)

    async def _add_reply(self, job: Job) -> Job:
        await self._runner.add_reply(job["of"][0], job["of"][1], PersonsReply(*job["reply"]))
        return {"done": True}

    async def _handle(self, name: str) -> AgentHandle:
        if handle := await self._current(name):
            return handle
        raise Unavailable(f"{name} was removed")


def _line(agent: str, conversation: str) -> str:
    return f"conversation {agent}/{conversation}"
