"""Runs the turns that a customer's answers call for: to a confirmation, a call of her client's tool, or a question."""

import contextlib
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from agentsd.approvals.calls import CallApprovals, lapse_refusal
from agentsd.conversation.events import Text, TurnEnded, TurnEvents
from agentsd.conversation.message import Message, still_waiting
from agentsd.conversation.request import Origin, TurnRequest
from agentsd.customers.customer import Customer
from agentsd.errors import NotFound, Reason, Refusal, Stopped
from agentsd.governance.governor import Governor
from agentsd.registry.handle import AgentHandle
from agentsd.store.calls import StoredCall
from agentsd.store.store import Store
from agentsd.turns.dispatcher import TurnDispatcher
from agentsd.turns.streaming import RunTurn
from agentsd.turns.waiting_calls import outcome_request

_LOOKED_BACK = 200  # messages
_NO = "cancel"


@dataclass(frozen=True)
class Answer:
    """What a customer says to a confirmation or a question."""

    id: str
    approved: bool | None  # None if she passes it over
    text: str = ""  # her reason, or her answer to a question

    @property
    def is_to_question(self) -> bool:
        """True if a graph has asked."""
        return self.id.startswith("question-")


@dataclass(frozen=True)
class Confirmation:
    """A call that its user is asked to confirm, and where she is asked."""

    call: StoredCall
    handle: AgentHandle
    conversation: str


@dataclass(frozen=True)
class Answers:
    """Of a client's request, only the ids of what it answers are believed. All else comes from the store."""

    store: Store
    turns: TurnDispatcher
    approvals: CallApprovals
    governor: Governor

    async def find(self, customer: Customer, call_id: str) -> Confirmation:
        """A confirmation of hers. Raises `NotFound` for any other call."""
        call = await self.store.calls.get(call_id)
        agent, conversation = await self.store.conversations.asked_in(call.agent, call.conversation)
        may_vouch = call.origin == customer.origin or (customer.origin is Origin.OPERATOR and customer.user)
        sees_agent = customer.agents is None or agent.partition(".")[0] in customer.agents
        if not (call.approver == "user" and call.user == customer.user and conversation and may_vouch and sees_agent):
            raise NotFound(f"there is no call {call_id!r}")
        if customer.user:
            call = await self.store.calls.renew(call, customer.user)
        return Confirmation(call, await self.turns.find(agent), conversation)

    async def decide(self, asked: Confirmation, answer: Answer, *, may_repeat: bool) -> Confirmation:
        """Records her answer. Raises `Refusal` if the call is decided, unless she `may_repeat` the same answer."""
        call = asked.call
        if call.state == "pending":
            await self.governor.require_ready(asked.handle, call.user)  # Or it would run hours after she saw an error.
            call = await self.approvals.decide_for_user(call, approved=bool(answer.approved), reason=answer.text)
        elif call.state in ("approved", "rejected") and not (
            may_repeat and answer.approved == (call.state == "approved")
        ):
            raise Refusal(Reason.CONFLICT, f"the call {call.id} was {call.state} already")
        return replace(asked, call=call)

    async def confirm(self, asked: Confirmation, answer: Answer, *, may_repeat: bool) -> Confirmation:
        """As `decide`, and it raises `Refusal` too for a call that is stale or has expired."""
        decided = await self.decide(asked, answer, may_repeat=may_repeat)
        if decided.call.state in ("stale", "expired"):
            raise lapse_refusal(decided.call)
        return decided

    async def resume(self, decided: Confirmation, like: TurnRequest, events: TurnEvents | None) -> TurnEnded:
        """Runs the turn of a decided call, with another request's tools and schema. If that fails, it is retried."""
        call, handle = decided.call, decided.handle
        request = outcome_request(call, handle, decided.conversation)
        request = replace(request, client_tools=like.client_tools, output_schema=like.output_schema)
        try:
            end = await self.turns.run(handle, request, events)
        except Stopped:
            with contextlib.suppress(NotFound):
                await self.store.calls.change(call.id, lambda it: replace(it, due=None))
            raise
        self.approvals.told(call, handle.name, decided.conversation, end.reply)
        return end

    async def plan(
        self, customer: Customer, handle: AgentHandle, request: TurnRequest, answers: Sequence[Answer]
    ) -> tuple[RunTurn, str]:
        """What runs the turns for a request with these answers, and the id of the reply that they begin or continue."""
        if not (answers or request.resumes):
            return partial(self.turns.run, handle, request), request.id
        assert request.conversation
        recent = await self.store.conversations.before(handle.name, request.conversation, 2**31 - 1, _LOOKED_BACK)
        recent = [each for each in recent if each.user in (None, customer.user)]
        if request.place and request.place.message in (each.public_id for each in recent if each.role == "user"):
            request = request.with_results(request.results)  # The client's last message is the one that led here.
        steps = [await self._step(customer, handle, request, each, recent) for each in answers]
        own: RunTurn = partial(self.turns.run, handle, request)
        if not request.resumes:
            return partial(_in_order, [*filter(None, steps), own], handle), request.id
        has_results = not answers or any(each["id"] in request.results for each in still_waiting(recent))
        continues = recent and not any(each.is_to_question for each in answers) and recent[-1].turn
        return partial(_in_order, [own] * has_results + [*filter(None, steps)], handle), continues or request.id

    async def _step(
        self, customer: Customer, handle: AgentHandle, request: TurnRequest, answer: Answer, recent: Sequence[Message]
    ) -> RunTurn | None:
        if answer.is_to_question:
            said = _answer_to_question(request, answer, recent)
            return partial(self.turns.run, handle, said) if said else None
        is_optional = answer.approved is None or not request.resumes  # Nothing old keeps a new message from its turn.
        try:
            asked = await self.find(customer, answer.id)
            if (asked.handle.name, asked.conversation) != (handle.name, request.conversation):
                raise NotFound(f"there is no call {answer.id!r}")
        except NotFound:
            if is_optional:
                return None
            raise
        is_declined_anyway = not (request.resumes or answer.approved)  # by her new message
        if is_declined_anyway or (is_optional and asked.call.state != "pending"):
            return None

        async def run(events: TurnEvents) -> TurnEnded:
            now = replace(asked, call=await self.store.calls.get(answer.id))
            return await self.resume(await self.decide(now, answer, may_repeat=True), request, events)

        return run


def _answer_to_question(request: TurnRequest, answer: Answer, recent: Sequence[Message]) -> TurnRequest | None:
    """Her answer as a message, which must reach no other question than the one that it names."""
    key, open_id = f"answer:{answer.id}", None
    for message in recent:
        if message.role == "user" and not message.is_from_runtime:
            open_id = None
        open_id = next((each["id"] for each in message.waiting if each["kind"] == "question"), open_id)
    if answer.id != open_id and answer.approved is None:
        return None
    if answer.id != open_id and all(each.request_key != key for each in recent):
        raise Refusal(Reason.STALE, "that question is no longer open")
    said = [Message("user", _NO if answer.approved is None else answer.text)]
    own_id = request.id if request.resumes else uuid.uuid4().hex[:16]
    return replace(request, messages=said, id=own_id, key=key, retry_hints=None, place=None, results={}, resumes=False)


async def _in_order(steps: Sequence[RunTurn], handle: AgentHandle, events: TurnEvents) -> TurnEnded:
    """Runs turns as one stream, whose end is the last one's."""
    end = TurnEnded.of([Message("assistant", "", commit=handle.serving().commit)])
    for run in steps:
        if end.reply.text and end.finish != "waiting":
            events.emit(Text, end.commit, "\n\n")
        end = await run(TurnEvents(events.pass_on))
    return end
