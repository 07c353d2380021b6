"""The one way that a turn goes: queue, admit, side, attempt, answer. `TurnPipeline.run` has the stages in order."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from agentsd.conversation.events import Text, TurnEnded
from agentsd.conversation.message import Message
from agentsd.conversation.reply import Reply
from agentsd.conversation.request import TurnRequest
from agentsd.conversation.turn import Turn
from agentsd.conversation.waiting import Unfinished, WaitingDict
from agentsd.governance.health import HealthMonitor
from agentsd.governance.supervision import SupervisedTurn
from agentsd.meta_tools.caller import AgentServices, Caller
from agentsd.meta_tools.catalogue import described
from agentsd.registry.handle import AgentHandle
from agentsd.registry.registry import Registry
from agentsd.rollouts.service import Rollouts
from agentsd.store.calls import StoredCall
from agentsd.store.conversations.owner import Owner
from agentsd.tools.delegates import bind_delegate
from agentsd.tools.isolation import ToolRunner
from agentsd.tools.tool import Tool, ToolError
from agentsd.turns.answering import Opening, answer_turn
from agentsd.turns.context import TurnContext
from agentsd.turns.ownership import admit
from agentsd.turns.pauses import NO_RESULT, take_results
from agentsd.turns.queue import StoppableTurns, TurnQueue
from agentsd.turns.retries import Attempt, stored_attempt
from agentsd.turns.serving import ServingAgent
from agentsd.turns.summary import Summarizer
from agentsd.turns.transcript import StoredTranscript
from agentsd.turns.unstored_retries import UnstoredRetries
from agentsd.turns.waiting_calls import WaitingCalls, emit_outcome, outcome_request
from agentsd.util.text import cut

_DELEGATE_ASKS = "(This is a question for the user. Put it to them, and then send their answer, word for word.)"
_DELEGATE_WAITS = "(It has asked the user to confirm a call, and you will be told the outcome.)"


@dataclass(eq=False, repr=False, kw_only=True)
class TurnPipeline:
    """Takes each real turn, a delegate's too, from its request to its end."""

    services: AgentServices
    registry: Registry
    health: HealthMonitor
    rollouts: Rollouts
    summarizer: Summarizer
    proposal_news: Callable[[AgentHandle], list[str]]

    def __post_init__(self) -> None:
        settings, self._store = self.services.settings, self.services.store
        self.queue = TurnQueue(settings.max_queued_turns)
        self.stoppable = StoppableTurns()
        self.unstored = UnstoredRetries(self._store.tool_marks)
        self.tool_runner = ToolRunner(settings.tool_timeout, settings.max_stuck_calls)
        self._waiting = WaitingCalls(self._store.calls, self.services.governor.events, settings.max_waiting_calls)

    async def run(self, handle: AgentHandle, turn: Turn) -> TurnEnded:
        """Answers a turn. Each stage holds what it has taken until the turn ends."""
        line = turn.conversation or f"\0{turn.id}"
        counted = self.services.governor.counting_turn()
        async with counted, self.queue.place(handle.name, line) as name, self.stoppable.running(name, line):
            # The agent was renamed meanwhile. A trigger's delivery comes again under the new name by itself.
            if name != handle.name and not turn.request.is_from_runtime:
                handle = self.registry.find(name) or handle
            owner = await admit(self._store, handle, turn)
            await self._waiting.renew(handle, turn, self._store.conversations)
            async with self.rollouts.taking_part(handle, turn), self._attempt(handle, turn, owner) as attempt:
                if attempt.end is None:
                    if turn.is_shared and turn.is_from_user and not (attempt.begun or turn.request.depth):
                        await self._waiting.decline_all(handle.name, turn)
                    attempt.end = await self._answer(handle, turn, attempt)
                elif turn.events:  # It is a retry, and an earlier attempt has the answer.
                    if turn.request.call:
                        emit_outcome(await self._store.calls.get(turn.request.call), handle.name, turn)
                    turn.events.emit(Text, attempt.end.commit, attempt.end.reply.text)
                return attempt.end

    def _attempt(
        self, handle: AgentHandle, turn: Turn, owner: Owner
    ) -> contextlib.AbstractAsyncContextManager[Attempt]:
        """Opens the transcript, and finds what an earlier attempt at this turn has left."""
        revision = handle.serving(turn)
        if turn.conversation is None:
            has_tools = bool(revision.resources.tools or revision.config.graph or described(revision.config))
            return self.unstored.attempt(turn.request, has_tools=has_tools and turn.request.use_tools)
        transcript = StoredTranscript(self._store.conversations, handle.name, turn.conversation, owner)
        return stored_attempt(transcript, turn, revision.config, partial(self._close, turn))

    async def _close(self, turn: Turn, waiting: WaitingDict) -> Message | None:
        """Ends something that a user has not answered before her new message. Only she declines, and no delegate."""
        if waiting["kind"] == "confirmation":
            return await self._waiting.decline(waiting["id"], if_pending=not turn.request.depth)
        result = self.services.governor.scrub(turn.request.results.get(waiting["id"], NO_RESULT))
        return Message("tool", cut(result, self.services.settings.max_tool_result_chars))

    def _opening(self, context: TurnContext, attempt: Attempt) -> Opening | None:
        """What stores the answer that a request brings in place of a message."""
        request, transcript = context.turn.request, attempt.transcript
        if attempt.is_repeat or not isinstance(transcript, StoredTranscript):
            return None
        if request.call:
            return partial(self._waiting.tell_outcome, context, self._tell_delegate)
        return partial(take_results, context, transcript.recent) if request.resumes else None

    async def _answer(self, handle: AgentHandle, turn: Turn, attempt: Attempt) -> TurnEnded:
        services, transcript = self.services, attempt.transcript
        caller = Caller(services, handle, handle.serving(turn), turn)

        def for_this_turn(tool: Tool) -> Tool:
            return attempt.wrap_tool(bind_delegate(tool, partial(self._ask_delegate, handle, turn)))

        with contextlib.closing(ServingAgent(caller, self.proposal_news, self._waiting.add, for_this_turn)) as agent:
            limits = SupervisedTurn(services.governor, self.health, handle, turn, services.settings.max_model_calls)
            has_summary = agent.revision.config.conversation_summary
            summarised = transcript if has_summary and isinstance(transcript, StoredTranscript) else None
            summary = await self.summarizer.shown(summarised) if summarised else ""
            context = TurnContext(turn, agent, transcript, limits, self.tool_runner, summary)
            end = await answer_turn(context, attempt.begun, self._opening(context, attempt))
        if summarised and not turn.is_handed_off:
            self.summarizer.after_turn(handle, turn, summarised.name, limits.window_front)
        return end

    async def _ask_delegate(self, caller: AgentHandle, turn: Turn, name: str, message: str) -> str:
        """Runs a turn of a delegate, with the rights of the caller's.

        Each conversation has linked ones of its own, so two agents that ask each other never wait for the same one.
        The caller's place in its queue orders them too, so in a cluster they run on the caller's node.
        """
        depth, limit = turn.request.depth + 1, self.services.settings.max_delegation_depth
        if depth > limit:
            raise ToolError(f"{name} was not asked: delegates are already {limit} deep, which is the limit")
        delegate = self.registry.find(f"{caller.name}.{name}") or self.registry.get(name)
        link = turn.conversation and (await self._store.conversations.linked(caller.name, turn.conversation))[0]
        request = TurnRequest(
            [Message("user", message)], link, origin=turn.origin, user=turn.user, asked=turn.request.asked, depth=depth
        )
        is_notice = bool(turn.request.call) or turn.is_notice
        linked = Turn(request, is_shared=turn.is_shared, redoes=turn.redoes, is_notice=is_notice)
        reply = (await self.run(delegate, linked)).reply
        return _for_the_caller(reply, f"{reply.text}\n\n{_DELEGATE_ASKS}" if reply.paused else reply.text)

    async def _tell_delegate(self, call: StoredCall) -> str:
        """Runs the turn that tells a delegate of its decided call, and returns its reply."""
        delegate = self.registry.get(call.agent)
        reply = (await self.run(delegate, Turn(outcome_request(call, delegate, call.conversation)))).reply
        return _for_the_caller(reply, reply.text)


def _for_the_caller(reply: Reply, text: str) -> str:
    """A delegate's answer, with its confirmations. The caller has no call for those, so each is known by its own id."""
    waiting = [each | {"tool_call_id": each["id"]} for each in reply.waiting if each["kind"] == "confirmation"]
    return Unfinished(f"{text}\n\n{_DELEGATE_WAITS}".lstrip(), waiting) if waiting else text
