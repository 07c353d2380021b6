"""`TurnRunner`: the turns of this process. It starts each, and ends those that must not go on."""

import asyncio
from collections.abc import Collection

from agentsd.conversation.attachment_reading import forget_attached_texts
from agentsd.conversation.events import TurnEnded, TurnEvents
from agentsd.conversation.message import Message
from agentsd.conversation.request import TurnRequest
from agentsd.conversation.turn import Turn
from agentsd.errors import NotFound, Unavailable, cut_short
from agentsd.registry.handle import AgentHandle
from agentsd.registry.registry import Registry
from agentsd.store.erasure.recent import user_digest
from agentsd.store.erasure.redaction import redact
from agentsd.store.store import Store
from agentsd.turns.dispatcher import PersonsReply
from agentsd.turns.pipeline import TurnPipeline
from agentsd.util.threads import being_cancelled


class TurnRunner:
    """The `TurnDispatcher` of a daemon on its own, and what runs a cluster's turns on each node."""

    def __init__(self, pipeline: TurnPipeline, registry: Registry, store: Store) -> None:
        self.pipeline = pipeline
        self._registry = registry
        self._store = store
        self._stopping = False
        self._running: dict[asyncio.Task[TurnEnded], str | None] = {}  # with the digest of each turn's user

    async def find(self, name: str) -> AgentHandle:
        """The agent of this name. Raises `NotFound`."""
        return self._registry.get(name)

    async def run(
        self, handle: AgentHandle, request: TurnRequest, events: TurnEvents | None = None, *, is_resumed: bool = False
    ) -> TurnEnded:
        """Runs a turn in this process. Cancelling the caller cancels the turn."""
        if self._stopping:
            raise Unavailable(f"{handle.name} is stopping")
        task = asyncio.create_task(self.pipeline.run(handle, Turn(request, events, is_resumed)))
        self._running[task] = request.user and user_digest(request.user)
        task.add_done_callback(self._running.pop)
        try:
            return await task
        except asyncio.CancelledError:
            if being_cancelled():
                raise
            raise cut_short(f"{handle.name} stopped before the turn ended") from None

    async def hide_conversation(self, agent: str, conversation: str, idle_since: float | None) -> list[int]:
        """Begins to delete a conversation in its place in the queue, and those that its delegates have for it."""
        async with self.pipeline.queue.place(agent, conversation) as name:
            return await self._store.hide_conversation(name, conversation, idle_since)

    async def redact(self, agent: str, conversation: str, user: str) -> None:
        """Takes a user's words out of a conversation, in its place in the queue."""
        async with self.pipeline.queue.place(agent, conversation) as name:
            await redact(self._store, name, conversation, user)

    async def add_reply(self, agent: str, conversation: str, reply: PersonsReply) -> None:
        """Stores a person's reply, in its place in the queue. A second attempt stores nothing."""
        log = self._store.conversations
        async with self.pipeline.queue.place(agent, conversation) as name:
            if await log.owner(name, conversation) is None:
                raise NotFound(f"{name} has no conversation {conversation[:200]!r}")
            if not await log.by_turn(name, conversation, reply.id):
                message = Message("assistant", reply.text, turn=reply.id, source="person", author=reply.author)
                message = message if reply.text else Message("assistant", "", turn=reply.id, finish="handed_off")
                await log.append(name, conversation, [message])

    async def is_running(self, agent: str, conversation: str) -> bool:
        """True if a turn of the conversation runs in this process, or waits to."""
        return self.pipeline.queue.is_busy(agent, conversation)

    async def running_conversations(self, agent: str) -> dict[str, float]:
        """The agent's conversations in which a turn runs in this process, or waits to."""
        return self.pipeline.queue.busy_conversations(agent)

    async def stop_turn(self, agent: str, conversation: str) -> bool:
        """Cancels the conversation's running turn. The next one closes the tool calls that it leaves open."""
        return self.pipeline.stoppable.stop(agent, conversation)

    async def release_requests(self) -> None:
        """Cancels the turns that still run."""
        await self.stop(0)

    async def end_turns_of(self, user: str) -> None:
        """Cancels the running and queued turns of the user with this digest, and waits until they have ended."""
        while tasks := [task for task, whose in self._running.items() if whose == user]:
            await _cancel(tasks)
        self.pipeline.unstored.forget(user)
        forget_attached_texts()

    async def stop(self, seconds: float) -> None:
        """Takes no more turns, and cancels those that have not ended after `seconds`."""
        self._stopping = True
        if self._running:
            await asyncio.wait(self._running, timeout=seconds)
        if self._running:
            await _cancel(self._running)


async def _cancel(tasks: Collection[asyncio.Task[TurnEnded]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
