"""AG-UI, which `@ag-ui/client` and CopilotKit speak."""

import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field

from agentsd.conversation.events import TurnEnded
from agentsd.conversation.request import checked_id
from agentsd.conversation.waiting import WaitingDict
from agentsd.customers.answers import Answer
from agentsd.customers.view import SeenMessageDict
from agentsd.errors import InvalidInput
from agentsd.server.errors import ErrorDetail
from agentsd.server.protocols.page import (
    WORDS,
    CallEnd,
    Frame,
    PageEncoder,
    PageRequest,
    about_reply,
    as_result,
    last_replies,
    page_turn,
    text_for_page,
)
from agentsd.server.protocols.reading import NamesUser, Sender, objects_in

_LAST_MESSAGE = "agentsd_last_message"
"""The key in a client's `state` for the id of the user's newest message there. It outlasts an edit that drops it."""
_DECISION = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class _Resume(BaseModel):
    """The answer to an interrupt."""

    interrupt_id: str = Field(alias="interruptId")
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class AgUiRequest(NamesUser):
    """A `RunAgentInput`. Its `context` is ignored, `state` tells an edit, and `forwardedProps` may name the user."""

    thread_id: str = Field(alias="threadId")
    run_id: str = Field("", alias="runId", max_length=200)
    messages: list[dict[str, Any]] = Field(default_factory=list)
    tools: Any = None
    state: Any = None
    resume: list[_Resume] | None = None
    forwarded_props: Any = Field(None, alias="forwardedProps")

    def model_post_init(self, _: Any) -> None:
        """The client has no other place than `forwardedProps` for keys of an application's own."""
        if isinstance(self.forwarded_props, dict):
            self.user = self.forwarded_props.get("user") if self.user is None else self.user
            self.metadata = self.forwarded_props.get("metadata") if self.metadata is None else self.metadata


def read_request(body: AgUiRequest, sender: Sender) -> PageRequest:
    """Takes the new message, the answers to interrupts, and the results of the page's own tools."""
    last = body.messages[-1] if body.messages else {}
    is_new = last.get("role") == "user"
    reply = last_replies(body.messages)
    results = {str(each.get("toolCallId")): _result(each) for each in reply if each.get("role") == "tool"}
    keeps_state = isinstance(body.state, dict)
    last_had = checked_id(str(had), _LAST_MESSAGE) if keeps_state and (had := body.state.get(_LAST_MESSAGE)) else None
    turn = page_turn(body.thread_id, body.messages, _content(last) if is_new else None, results, last_had=last_had)
    known = {str(call.get("id")) for each in reply for call in objects_in(each.get("toolCalls"))}
    answers = [*map(_answer, body.resume or ())]
    turn = sender.sent(turn, is_unique=bool(body.run_id))
    known_calls = known if answers or not is_new else ()
    return PageRequest(sender.customer, turn, answers, objects_in(body.tools), known_calls, body.run_id, keeps_state)


def _content(message: Frame) -> object:
    content = message.get("content") or ""
    return [_part(each) for each in objects_in(content)] if isinstance(content, list) else content


def _part(part: Frame) -> Frame:
    match part:
        case {"type": "image", "source": {"type": "data", "value": data, "mimeType": media_type}}:
            return {"type": "image_url", "image_url": f"data:{media_type};base64,{data}"}
        case {"type": "image", "source": {"value": url}}:
            return {"type": "image_url", "image_url": url}
        case {"type": "document", "source": dict(source)}:
            about = part["metadata"] if isinstance(part.get("metadata"), dict) else {}
            head = {"data": f"data:{source.get('mimeType')};base64,", "url": ""}.get(str(source.get("type")))
            data = None if head is None else f"{head}{source.get('value')}"
            file = {"filename": about.get("filename") or about.get("name"), "file_data": data}
            return {"type": "file", "file": file}
    return part


def _result(message: Frame) -> str:
    return f"Error: {as_result(message['error'])}" if message.get("error") else as_result(message.get("content", ""))


def _answer(given: _Resume) -> Answer:
    answer = Answer(given.interrupt_id, None)
    match given.payload:
        case _ if given.status == "cancelled":
            return answer
        case value if answer.is_to_question and value is not None:
            return Answer(answer.id, True, as_result(value))
        case bool(approved):
            return Answer(answer.id, approved)
        case {"approved": bool(approved)}:
            return Answer(answer.id, approved, as_result(given.payload.get("reason") or ""))
    raise InvalidInput("a resolved interrupt needs a payload; for a confirmation, `approved` as true or false")


class AgUiEncoder(PageEncoder):
    """A call whose arguments are hidden stays open until its end, since a confirmation may yet show them."""

    def __init__(self, asked: PageRequest, reply_id: str) -> None:
        super().__init__(asked, reply_id)
        self._run = {"threadId": asked.turn.conversation, "runId": asked.run_id or asked.turn.id}
        self._message: str | None = None  # the assistant's that texts and calls go into
        self._is_first = not asked.turn.resumes and not asked.answers
        self._open: dict[str, None] = {}

    def beginning(self) -> Iterator[Frame]:
        yield {"type": "RUN_STARTED", **self._run}
        if self.asked.keeps_state and (place := self.asked.turn.place):
            yield {"type": "STATE_DELTA", "delta": [{"op": "add", "path": f"/{_LAST_MESSAGE}", "value": place.message}]}

    def text_start(self) -> Iterator[Frame]:
        self._message = self._new_id()
        yield {"type": "TEXT_MESSAGE_START", "messageId": self._message, "role": "assistant"}

    def text_delta(self) -> Frame:
        return {"type": "TEXT_MESSAGE_CONTENT", "messageId": self._message}

    def text_end(self) -> Frame:
        return {"type": "TEXT_MESSAGE_END", "messageId": self._message}

    def call_start(self, call_id: str, name: str, arguments: Mapping[str, Any] | None) -> Iterator[Frame]:
        self._message = self._message or self._new_id()
        if call_id not in self._open:
            self._open[call_id] = None
            yield {
                "type": "TOOL_CALL_START",
                "toolCallId": call_id,
                "toolCallName": name,
                "parentMessageId": self._message,
            }
        if arguments is not None:
            yield from self._close(call_id, arguments)

    def call_end(self, call_id: str, end: CallEnd, result: str | None) -> Iterator[Frame]:
        self._message = None
        yield from self._close(call_id, {})
        content = WORDS.get(end, result or "")
        yield {
            "type": "TOOL_CALL_RESULT",
            "messageId": self._new_id(),
            "toolCallId": call_id,
            "content": content,
            "role": "tool",
        }

    def graph_event(self, data: Any) -> Frame:
        return {"type": "CUSTOM", "name": "graph", "value": data}

    def waiting(self, asked: WaitingDict, among: Sequence[WaitingDict]) -> Iterator[Frame]:
        call_id = asked.get("tool_call_id")
        if call_id and (call_id in self._open or call_id not in self.calls):
            yield from self.call_start(call_id, asked["tool"], asked["arguments"])

    def ending(self, end: TurnEnded) -> Iterator[Frame]:
        for call_id in [*self._open]:
            yield from self._close(call_id, {})
        interrupts = as_interrupts(end.reply.waiting, end.reply.text)
        outcome = {"type": "interrupt", "interrupts": interrupts} if interrupts else {"type": "success"}
        yield {"type": "RUN_FINISHED", **self._run, "result": about_reply(end), "outcome": outcome}

    def failure(self, error: ErrorDetail) -> Frame:
        return {"type": "RUN_ERROR", "message": error["message"], "code": error["code"]}

    def _close(self, call_id: str, arguments: Mapping[str, Any]) -> Iterator[Frame]:
        if call_id in self._open:
            del self._open[call_id]
            yield {"type": "TOOL_CALL_ARGS", "toolCallId": call_id, "delta": json.dumps(arguments)}
            yield {"type": "TOOL_CALL_END", "toolCallId": call_id}

    def _new_id(self) -> str:
        """Each id begins with the reply's, and so can be rated."""
        is_first, self._is_first = self._is_first, False
        return self.reply_id if is_first else f"{self.reply_id}-{secrets.token_hex(4)}"


def as_interrupts(waiting: Sequence[WaitingDict], said: str) -> list[Frame]:
    """What waits for the user herself. `said` is the text of a question."""
    interrupts: list[Frame] = []
    for each in waiting:
        if each["kind"] == "confirmation":
            call = {"toolCallId": each["tool_call_id"], "expiresAt": each["expires"], "responseSchema": _DECISION}
            interrupts.append({"id": each["id"], "reason": "tool_call", **call, "metadata": each})
        elif each["kind"] == "question":
            schema = {"responseSchema": each["schema"]} if each["schema"] else {}
            interrupts.append(
                {"id": each["id"], "reason": "input_required", "message": said, **schema, "metadata": each}
            )
    return interrupts


def as_state(seen: Sequence[SeenMessageDict]) -> Frame:
    """The `initialState` that goes with a stored conversation."""
    hers = [each["id"] for each in seen if each["role"] == "user"]
    return {_LAST_MESSAGE: hers[-1]} if hers else {}


def as_messages(seen: Sequence[SeenMessageDict]) -> list[Frame]:
    """A stored conversation as an agent's `initialMessages`."""
    messages: list[Frame] = []
    for each in seen:
        for place, part in enumerate(each["parts"]):
            own = {"id": f"{each['id']}-{place}" if place else each["id"], "role": each["role"]}
            if part["type"] == "text":
                text = text_for_page(each, part["text"])
                messages.append(own | {"content": text} | ({"name": each["name"]} if "name" in each else {}))
                continue
            function = {"name": part["name"], "arguments": json.dumps(part.get("arguments", {}))}
            messages.append(
                {**own, "toolCalls": [{"id": part["tool_call_id"], "type": "function", "function": function}]}
            )
            if part["state"] not in ("running", "waiting"):
                content = WORDS.get(part["state"], part.get("result", ""))
                messages.append(
                    {
                        "id": f"{own['id']}-result",
                        "role": "tool",
                        "toolCallId": part["tool_call_id"],
                        "content": content,
                    }
                )
    return messages
