"""The routes that take a turn: OpenAI's chat API, the AI SDK's protocol and AG-UI."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, Request, Response
from pydantic import StrictBool

from agentsd.conversation.attachment_reading import with_files_read
from agentsd.conversation.events import TurnEnded, TurnEvents
from agentsd.conversation.request import STAND_IN, TurnRequest
from agentsd.customers.answers import Answer, Answers
from agentsd.customers.customer import Customer
from agentsd.editing.service import Editing
from agentsd.errors import Forbidden
from agentsd.registry.handle import AgentHandle
from agentsd.server.access import APPROVE, CUSTOMER, EDIT, Scope, person_of, principal_of
from agentsd.server.body_limits import LimitedBody
from agentsd.server.errors import faces_customer
from agentsd.server.protocols import ag_ui, ai_sdk
from agentsd.server.protocols.chat_reply import ChatChunk, ChatCompletion, ChatEncoder, Head, completion
from agentsd.server.protocols.chat_request import CHAT_HEADERS, ChatOptions, ChatRequest, turn_of, without_forged_calls
from agentsd.server.protocols.page import PageEncoder, PageRequest, ProtocolEventDict
from agentsd.server.protocols.reading import (
    TURN_HEADERS,
    USER_HEADERS,
    BodyReader,
    Sender,
    allowed_tools,
    wanted_proposal,
)
from agentsd.server.protocols.stream import Encoder, TurnStream
from agentsd.server.responses import EVENTS, JSON, Sends, as_response
from agentsd.server.routing import route
from agentsd.settings import Settings
from agentsd.turns.dispatcher import TurnDispatcher
from agentsd.turns.streaming import RunTurn
from agentsd.util.threads import Tasks

_Completion = Annotated[Response, Sends(JSON, ChatCompletion), Sends(EVENTS, ChatChunk)]
_PageStream = Annotated[Response, Sends(EVENTS, ProtocolEventDict)]
_Run = Callable[[Any], Awaitable[TurnEnded]]  # It takes the turn's events, or None.
_WHOLE = "The whole reply. With `stream`:"


class _Decision(ChatOptions):
    """A user's answer to a confirmation."""

    approved: StrictBool
    reason: str | None = None


def add_routes(app: FastAPI, turns: TurnDispatcher, answers: Answers, editing: Editing, settings: Settings) -> None:
    """Adds the routes that run turns."""
    reader = BodyReader()

    async def admitted(
        request: Request, agent: str, customer: Customer, turn: TurnRequest, tools: Any
    ) -> tuple[AgentHandle, TurnRequest]:
        """The agent, and the turn in the conversation that the client's id means, with the tools that it may offer."""
        principal_of(request).require(agent)
        handle = await turns.find(agent)
        turn.require_images_within(settings)
        has_graph = bool(handle.revision and handle.revision.config.graph)
        copies = 1 + has_graph + bool(settings.shared_database())  # A graph's state and a queue's job have their own.
        request.state.body.discount_images(sum(image.size for image in turn.images), copies)
        name = turn.conversation and await customer.conversation(answers.store, handle.name, turn.conversation)
        turn = replace(turn, conversation=name, client_tools=await allowed_tools(handle, tools))
        return handle, await with_files_read(turn)

    @route(
        app,
        "POST /v1/chat/completions",
        CUSTOMER | EDIT | APPROVE,
        Scope.FILTERED,
        reads=ChatRequest,
        headers=CHAT_HEADERS,
        answers=_WHOLE,
    )
    async def complete(request: Request) -> _Completion:
        """Take a turn with an agent, streamed or whole."""
        proposal = wanted_proposal(request)
        if not (proposal or principal_of(request).roles & CUSTOMER):
            raise Forbidden("this role can chat only with a proposal, by `X-Agentsd-Revision: proposal:ID`")

        def convert(body: ChatRequest, sender: Sender) -> tuple[ChatRequest, Customer, TurnRequest]:
            principal_of(request).require(body.model)
            return body.model_copy(update={"messages": []}), sender.customer, turn_of(body, sender)

        body, customer, turn = await reader.read(request, ChatRequest, convert)
        handle, turn = await admitted(request, body.model, customer, turn, body.offered_tools)
        body.require_chosen_among(turn.client_tools)
        turn = without_forged_calls(turn)
        if proposal:
            run = _kept(
                request,
                partial(editing.chat_with_proposal, handle, proposal, person_of(request), turn),
                is_stored=False,
            )
        else:
            run = _kept(request, partial(turns.run, handle, turn), is_stored=bool(turn.conversation))
        return await _as_completion(request, body, run, body.model, turn.id)

    @route(
        app, "POST /v1/calls/{call}", CUSTOMER, Scope.FILTERED, reads=_Decision, headers=USER_HEADERS, answers=_WHOLE
    )
    async def confirm(request: Request, call: str) -> _Completion:
        """Give or decline a user's confirmation, and get the rest of the turn."""
        body, schema, sender = await reader.read(request, _Decision, lambda it, by: (it, it.output_schema, by))
        asked = await answers.find(sender.customer, call)
        tools = await allowed_tools(asked.handle, body.offered_tools)
        body.require_chosen_among(tools)
        like = TurnRequest([STAND_IN], None, client_tools=tools, output_schema=schema)
        answer = Answer(call, body.approved, body.reason or "")
        decided = await answers.confirm(asked, answer, may_repeat=sender.is_marked_retry)
        run = _kept(request, partial(answers.resume, decided, like), is_stored=True)
        return await _as_completion(request, body, run, asked.handle.name, asked.call.turn or "")

    async def in_a_page(request: Request, agent: str, asked: PageRequest, encoder: type[PageEncoder]) -> Response:
        handle, turn = await admitted(request, agent, asked.customer, asked.turn, asked.offered_tools)
        run, reply_id = await answers.plan(asked.customer, handle, turn, asked.answers)
        return await _as_stream(_kept(request, run, is_stored=True), encoder(asked, reply_id))

    @route(app, "POST /v1/agents/{name}/ai-sdk", CUSTOMER, reads=ai_sdk.AiSdkRequest, headers=TURN_HEADERS)
    async def ai_sdk_turn(request: Request, name: str) -> _PageStream:
        """Take a turn, as the UI message stream of the AI SDK."""
        asked = await reader.read(request, ai_sdk.AiSdkRequest, ai_sdk.read_request)
        return await in_a_page(request, name, asked, ai_sdk.AiSdkEncoder)

    @route(
        app,
        "POST /v1/agents/{name}/ag-ui",
        CUSTOMER,
        reads=ag_ui.AgUiRequest,
        headers=TURN_HEADERS,
        answers="No `[DONE]` ends it.",
    )
    async def ag_ui_turn(request: Request, name: str) -> _PageStream:
        """Take a turn, as a run of AG-UI."""
        asked = await reader.read(request, ag_ui.AgUiRequest, ag_ui.read_request)
        return await in_a_page(request, name, asked, ag_ui.AgUiEncoder)


def _kept(request: Request, run: _Run, *, is_stored: bool) -> _Run:
    """A stored turn goes on if its client leaves, so the answer is there when the client comes back."""
    in_flight: LimitedBody = request.state.body

    async def answer(events: TurnEvents | None) -> TurnEnded:
        with in_flight.kept():
            return await run(events)

    return (lambda events: Tasks().finish(answer(events))) if is_stored else answer


async def _as_completion(request: Request, options: ChatOptions, run: _Run, agent: str, turn: str) -> Response:
    head: Head = {"id": f"chatcmpl-{turn}", "created": int(time.time()), "model": agent}
    if not options.stream:
        return as_response(completion(head, await run(None)))
    with_usage = bool(options.stream_options and options.stream_options.include_usage)
    return await _as_stream(run, ChatEncoder(head, with_usage, faces_customer(request)))


async def _as_stream(run: RunTurn, encoder: Encoder) -> Response:
    stream = TurnStream(run, encoder)
    await stream.begin()
    return stream
