"""Runs turns against the live agents."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from agentsd.agent.loop import Loop
from agentsd.agent.queue import TurnQueue
from agentsd.agent.revision import Revision
from agentsd.agent.transcript import Scratch, Stored, Transcript
from agentsd.agent.turn import Piece, Reply, Turn, cut_short
from agentsd.changes.operations import Operations
from agentsd.changes.slot import Slot
from agentsd.config.variables import Environment
from agentsd.errors import InvalidInput, Unavailable
from agentsd.governance.governor import Governor, Run
from agentsd.governance.mission import statement
from agentsd.meta_tools.caller import Caller
from agentsd.meta_tools.catalogue import offered
from agentsd.meta_tools.remembering import recall
from agentsd.settings import Settings
from agentsd.store.context import Context
from agentsd.store.message import Message
from agentsd.store.store import Store
from agentsd.threads import Tasks, being_cancelled
from agentsd.tools.tool import Tool

ROLLBACK_NOTICE = (
    "Notice: an operator rolled back changes that you made to your own configuration. "
    "Whatever the conversation says, they are no longer in force. Do not make them again."
)


def standing_notes(revision: Revision, context: Context) -> list[str]:
    mission = revision.config.mission
    return [
        *([f"Your mission: {statement(mission)}"] if mission else []),
        *([f"Context:\n{context.shown()}"] if context else []),
    ]


class _LiveScene:
    def __init__(self, turns: "Turns", slot: Slot, turn: Turn) -> None:
        self._turns, self._slot, self._turn = turns, slot, turn
        self._revision = slot.serving()
        self._revision.kit.hold()
        self.recalled: str | None = None

    def close(self) -> None:
        self._revision.kit.release()

    def revision(self) -> Revision:
        """It is held until the next is asked for. An agent that is removed in mid-turn finishes the turn as it was."""
        newest = self._slot.revision or self._revision
        newest.kit.hold()
        self._revision.kit.release()
        self._revision = newest
        return newest

    def tools(self, revision: Revision) -> Mapping[str, Tool]:
        return {**revision.kit.tools, **offered(self._turns.caller(self._slot, revision, self._turn))}

    def notes(self, revision: Revision) -> list[str]:
        # A reviewer's reasons are not for those who could not have asked for the change.
        news = self._slot.news if self._turns.caller(self._slot, revision, self._turn).may_change else []
        notes = [
            *standing_notes(revision, self._turns.store.context(self._slot.name)),
            "\n- ".join(["Your proposals to change yourself:", *news]) if news else None,
            ROLLBACK_NOTICE if revision.rolled_back else None,
            self.recalled,
        ]
        return [note for note in notes if note]


class Turns:
    def __init__(
        self, settings: Settings, environment: Environment, store: Store, operations: Operations, governor: Governor
    ) -> None:
        self._settings, self._environment, self.store, self._operations = settings, environment, store, operations
        self._governor = governor
        self.queue = TurnQueue(settings.max_queued_turns)
        self._tasks = Tasks()
        self._stopping = False
        self.run: Callable[[Slot, Turn], Awaitable[Reply]] = self.run_here  # A cluster puts its queue in between.

    def caller(self, slot: Slot, revision: Revision, turn: Turn | None) -> Caller:
        return Caller(slot, revision, turn, self._operations, self._settings, self.store.memory, self._governor)

    async def run_here(self, slot: Slot, turn: Turn) -> Reply:
        """Cancelling the caller cancels the turn."""
        if self._stopping:
            raise Unavailable(f"{slot.name} is stopping")
        try:
            return await self._tasks.own(self._run(slot, turn))
        except asyncio.CancelledError:
            if being_cancelled():
                raise
            raise cut_short(f"{slot.name} stopped before the turn ended") from None

    async def stop(self) -> None:
        self._stopping = True
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._tasks.drain(), self._settings.shutdown_seconds)
        await self._tasks.cancel()

    async def _run(self, slot: Slot, turn: Turn) -> Reply:
        async with self.queue.place(slot.name, turn.conversation or f"\0{turn.id}"):
            slot.serving()
            if turn.conversation is None:
                return await self._loop(slot, turn, Scratch([*turn.history]), ())
            transcript = Stored(self.store.conversations, slot.name, turn.conversation)
            begun = await self._begun(transcript, turn)
            if begun and begun[-1].role == "assistant" and not begun[-1].tool_calls:
                return _repeat(begun[-1], turn)
            if begun and (await transcript.tail(1))[0].request_key != turn.request_key:
                raise InvalidInput("the turn with this Idempotency-Key was cut short, and the conversation has gone on")
            return await self._loop(slot, turn, transcript, begun)

    async def _loop(self, slot: Slot, turn: Turn, transcript: Transcript, begun: Sequence[Message]) -> Reply:
        with contextlib.closing(_LiveScene(self, slot, turn)) as scene:
            run = Run(self._governor, slot, turn)
            said = " ".join(message.content for message in turn.messages)
            scene.recalled = await recall(self.caller(slot, scene.revision(), turn), said)
            loop = Loop(turn, scene, run, transcript, self._settings, self._environment)
            return await run.around(partial(loop.run, begun))

    async def _begun(self, transcript: Stored, turn: Turn) -> Sequence[Message]:
        """What an earlier request with the same idempotency key stored."""
        if turn.request_key is None:
            return []
        begun = await self.store.conversations.by_request(transcript.agent, transcript.name, turn.request_key)
        if begun and [m.content for m in begun if m.role == "user"] != [m.content for m in turn.messages]:
            raise InvalidInput("this Idempotency-Key was already used with another message")
        return begun


def _repeat(answer: Message, turn: Turn) -> Reply:
    reply = Reply(answer.content, answer.commit or "")
    if turn.on_piece:
        turn.on_piece(Piece(reply.text, reply.commit))
    return reply


async def streamed(run: Callable[[Turn], Awaitable[Reply]], turn: Turn) -> AsyncGenerator[Piece | Reply, None]:
    """The pieces of a reply as they come, and then the whole of it."""
    pieces: asyncio.Queue[Piece | None] = asyncio.Queue()
    task = asyncio.ensure_future(run(replace(turn, on_piece=pieces.put_nowait)))
    task.add_done_callback(lambda done: done.cancelled() or done.exception())  # The reader may be gone.
    task.add_done_callback(lambda _: pieces.put_nowait(None))
    try:
        while (piece := await pieces.get()) is not None:
            yield piece
        yield task.result()
    finally:
        task.cancel()
