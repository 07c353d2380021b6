"""Runs turns against the live agents: each in its place in the queue, on its conversation."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sqlalchemy import Connection

from agentsd.agent.revision import Revision
from agentsd.changes.operations import Operations
from agentsd.conversation.message import Message
from agentsd.conversation.turn import Reply, Turn, cut_short
from agentsd.conversation.user import User
from agentsd.errors import Unavailable
from agentsd.governance.governor import Governor
from agentsd.governance.health import HealthMonitor
from agentsd.governance.supervision import SupervisedTurn
from agentsd.meta_tools.caller import Caller
from agentsd.meta_tools.catalogue import described
from agentsd.models.window import missing_results
from agentsd.registry.handle import AgentHandle
from agentsd.registry.registry import Registry
from agentsd.search.service import Search
from agentsd.settings import Settings
from agentsd.store.calls import StoredCall
from agentsd.store.conversations.log import Owner
from agentsd.store.database import FENCE, Database
from agentsd.store.erasure.recent import require_not_erased, user_digest
from agentsd.store.erasure.redaction import redact
from agentsd.store.store import Store
from agentsd.telemetry.events import OWNER
from agentsd.tools.delegates import ASK_DELEGATE
from agentsd.tools.isolation import ToolRunner
from agentsd.tools.tool import ToolError
from agentsd.turns import branching
from agentsd.turns.answering import answer_turn
from agentsd.turns.context import TurnContext
from agentsd.turns.ownership import admit
from agentsd.turns.queue import StoppableTurns, TurnQueue
from agentsd.turns.retries import UnstoredRetries, earlier_attempt, repeated, without_resent
from agentsd.turns.serving import ServingAgent
from agentsd.turns.summary import Summarizer
from agentsd.turns.transcript import ScratchTranscript, StoredTranscript, Transcript
from agentsd.turns.waiting_calls import HeldCalls, outcome_turn
from agentsd.util.threads import Tasks, being_cancelled, in_thread

_COMPARED_MESSAGES = 10_000  # how far back a client can edit its history


@dataclass(eq=False, repr=False)
class TurnRunner:
    """Runs the turns of this process."""

    _settings: Settings
    _store: Store
    _operations: Operations
    _governor: Governor
    _health: HealthMonitor
    _registry: Registry
    _proposal_news: Callable[[AgentHandle], list[str]]
    _taking_part: Callable[[AgentHandle, Turn], contextlib.AbstractAsyncContextManager[Turn]]  # in a rollout
    _search: Search
    _summarizer: Summarizer

    def __post_init__(self) -> None:
        self.queue = TurnQueue(self._settings.max_queued_turns)
        self.tool_runner = ToolRunner(self._settings.tool_timeout, self._settings.max_stuck_calls)
        self._unstored = UnstoredRetries()
        self._stoppable = StoppableTurns()
        self._tasks = Tasks()
        self._stopping = False
        self._held_calls = HeldCalls(self._store.calls, self._governor.events, self._settings.max_waiting_calls)
        self._of_user: defaultdict[str, set[asyncio.Task[Any]]] = defaultdict(set)  # by the user's digest

    @property
    def database(self) -> Database:
        """Where the turns are stored."""
        return self._store.database

    def caller(self, handle: AgentHandle, revision: Revision, turn: Turn | None) -> Caller:
        """Who the meta-tools act for."""
        return Caller(
            handle,
            revision,
            turn,
            self._operations,
            self._settings,
            self._store.memory,
            self._governor,
            self._store,
            self._search,
        )

    async def find(self, name: str) -> AgentHandle:
        """The agent of this name. Raises `NotFound`."""
        return self._registry.get(name)

    async def run(self, handle: AgentHandle, turn: Turn) -> Reply:
        """Runs a turn in this process. Cancelling the caller cancels the turn."""
        if self._stopping:
            raise Unavailable(f"{handle.name} is stopping")
        try:
            return await self._tasks.own(self._run_for_user(handle, turn))
        except asyncio.CancelledError:
            if being_cancelled():
                raise
            raise cut_short(f"{handle.name} stopped before the turn ended") from None

    async def hide_conversation(self, agent: str, conversation: str, idle_since: float | None) -> list[int]:
        """Begins to delete a conversation in its place in the queue, and those that its delegates have for it."""
        async with self.queue.place(agent, conversation) as name:
            return await self._store.hide_conversation(name, conversation, idle_since)

    async def redact(self, agent: str, conversation: str, user: str) -> None:
        """Takes a user's words out of a conversation, in its place in the queue."""
        async with self.queue.place(agent, conversation) as name:
            await redact(self._store, name, conversation, user)

    async def is_running(self, agent: str, conversation: str) -> bool:
        """True if a turn of the conversation runs in this process, or waits to."""
        return self.queue.is_busy(agent, conversation)

    async def stop_turn(self, agent: str, conversation: str) -> bool:
        """Cancels the conversation's running turn. The next one closes the tool calls that it leaves open."""
        return self._stoppable.stop(agent, conversation)

    async def release_requests(self) -> None:
        """Cancels the turns that still run."""
        await self.stop(0)

    async def end_turns_of(self, user: str) -> None:
        """Cancels the running and queued turns of the user with this digest, and waits until they have ended."""
        while tasks := [*self._of_user.get(user, ())]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        self._unstored.forget(user)

    async def stop(self, seconds: float) -> None:
        """Takes no more turns, and cancels those that have not ended after `seconds`."""
        self._stopping = True
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._tasks.drain(), seconds)
        await self._tasks.cancel()

    async def _run_for_user(self, handle: AgentHandle, turn: Turn) -> Reply:
        if turn.user is None or (task := asyncio.current_task()) is None:
            return await self._run(handle, turn)
        key = user_digest(turn.user)
        self._of_user[key].add(task)
        try:
            return await self._run(handle, turn)
        finally:
            self._of_user[key].discard(task)
            if not self._of_user[key]:
                del self._of_user[key]

    async def _fence_erasure(self, user: str, since: float) -> None:
        """Makes this turn's writes fail once another node has erased its user."""
        outer, check = FENCE.get(), partial(require_not_erased, user=user, since=since)
        await self._store.database.run(check)

        def fence(db: Connection) -> None:
            if outer:
                outer(db)
            check(db)

        FENCE.set(fence)

    async def _run(self, handle: AgentHandle, turn: Turn) -> Reply:
        line = turn.conversation or f"\0{turn.id}"
        async with self.queue.place(handle.name, line) as name, self._stoppable.running(name, line):
            # The agent was renamed meanwhile. A trigger's delivery comes again under the new name by itself.
            if name != handle.name and not turn.is_from_runtime:
                handle = self._registry.find(name) or handle
            config = handle.serving().config  # Who may speak is a rule, and so the newest commit's.
            owner = await admit(self._store, handle.name, config, turn)
            turn = replace(
                turn, is_shared=owner.is_shared, user=turn.user or (User(owner.user) if owner.user else None)
            )
            OWNER.set(turn.owner)
            if turn.owner and self._store.database.shared:
                await self._fence_erasure(turn.owner, turn.asked)
            async with self._taking_part(handle, turn) as turn:
                if turn.conversation is None:
                    return await self._run_unstored(handle, turn)
                return await self._run_stored(handle, turn, turn.conversation, owner)

    async def _run_unstored(self, handle: AgentHandle, turn: Turn) -> Reply:
        async def answer(transcript: ScratchTranscript) -> Reply:
            transcript.turn += missing_results(transcript.turn)
            return await self._answer(handle, turn, transcript, [*transcript.turn])

        revision = handle.serving(turn)
        has_tools = turn.use_tools and (revision.resources.tools or described(revision.config))
        return await self._unstored.run(turn if has_tools else replace(turn, request=None), answer)

    async def _run_stored(self, handle: AgentHandle, turn: Turn, conversation: str, owner: Owner) -> Reply:
        transcript = StoredTranscript(self._store.conversations, handle.name, conversation, owner)
        await transcript.open(handle.serving(turn).config.conversation_max_messages)
        begun = await earlier_attempt(transcript, turn)
        if begun and begun[-1].is_answer:
            return repeated(begun[-1], turn)
        if unanswered := missing_results(transcript.recent):
            await transcript.close_open_calls(unanswered)
        if begun:
            transcript.resume(begun)
            turn = replace(turn, id=begun[0].turn or turn.id, request_key=begun[0].request_key)
            return await self._answer(handle, turn, transcript, [*begun, *unanswered])
        await self._follow_client(transcript, turn)
        turn = replace(turn, messages=without_resent(turn.messages, transcript.recent))
        return await self._answer(handle, turn, transcript, ())

    async def _follow_client(self, transcript: StoredTranscript, turn: Turn) -> None:
        if (sent := turn.history) and not branching.continues(sent, transcript.recent):
            stored = await self._store.conversations.tail(transcript.agent, transcript.name, _COMPARED_MESSAGES)
            follow = partial(branching.shared_branch, speaker=turn.owner) if turn.is_shared else branching.branch
            branch = await in_thread(follow, sent, stored)
            transcript.retracted = branch.retracted
            transcript.imported = branch.imported

    async def _answer(self, handle: AgentHandle, turn: Turn, transcript: Transcript, begun: Sequence[Message]) -> Reply:
        governor, settings = self._governor, self._settings
        agent = ServingAgent(
            self.caller(handle, handle.serving(turn), turn),
            self._store.context(handle.name),
            self._proposal_news,
            self._held_calls.hold,
        )
        with contextlib.closing(agent):
            limits = SupervisedTurn(governor, self._health, handle, turn, settings.max_model_calls)
            context = TurnContext(
                turn, agent, transcript, limits, self.tool_runner, settings, governor.scrub, self._store.images
            )
            if turn.call:
                context.opening = partial(
                    self._held_calls.open_turn, call_id=turn.call, tell_delegate=self._tell_delegate
                )
            ASK_DELEGATE.set(partial(self._ask_delegate, handle, turn))
            if not (isinstance(transcript, StoredTranscript) and agent.revision.config.conversation_summary):
                return await answer_turn(context, begun)
            context.summary = await self._summarizer.shown(transcript)
            reply = await answer_turn(context, begun)
            self._summarizer.after_turn(handle, turn, transcript.name, limits.window_front)
            return reply

    async def _ask_delegate(self, caller: AgentHandle, turn: Turn, name: str, message: str) -> str:
        """Runs a turn of a delegate, with the rights of the caller's.

        Each conversation has linked ones of its own, so two agents that ask each other never wait for the same one.
        The caller's place in its queue orders them too, so in a cluster they run on the caller's node.
        """
        if turn.depth >= (limit := self._settings.max_delegation_depth):
            raise ToolError(f"{name} was not asked: delegates are already {limit} deep, which is the limit")
        delegate = self._registry.find(f"{caller.name}.{name}") or self._registry.get(name)
        link = (
            (await self._store.conversations.linked(caller.name, turn.conversation))[0] if turn.conversation else None
        )
        asked = Turn([Message("user", message)], link, origin=turn.origin, depth=turn.depth + 1)
        asked = replace(asked, user=turn.user, is_shared=turn.is_shared, asked=turn.asked)
        return (await self._run(delegate, asked)).text

    async def _tell_delegate(self, call: StoredCall) -> str:
        delegate = self._registry.get(call.agent)
        return (await self._run(delegate, outcome_turn(call, delegate, call.conversation))).text
