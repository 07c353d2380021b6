"""The UI message stream of Vercel's AI SDK, which `useChat` and `Chat` speak."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import Field

from agentsd.conversation.events import TurnEnded
from agentsd.conversation.waiting import WaitingDict
from agentsd.customers.answers import Answer
from agentsd.customers.view import SeenMessageDict, ToolPartDict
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


class AiSdkRequest(NamesUser):
    """What `DefaultChatTransport` sends. `tools` is a list, or an object by name, of the page's own tools."""

    id: str
    messages: list[dict[str, Any]] = Field(min_length=1)
    trigger: str = "submit-message"
    message_id: str | None = Field(None, alias="messageId")
    tools: Any = None


def read_request(body: AiSdkRequest, sender: Sender) -> PageRequest:
    """Takes the new message, the decisions since the one before, and the results of the page's own tools."""
    last = body.messages[-1]
    is_new = last.get("role") == "user"
    replies = last_replies(body.messages)
    calls = [call for each in reversed(replies) for call in _calls_in(each)]
    results = {each["toolCallId"]: text for each in calls if (text := _result(each)) is not None}
    answers = [_answer(each) for each in calls if each.get("state") == "approval-responded"]
    is_redone = is_new and (body.trigger == "regenerate-message" or bool(body.message_id))
    # An edit keeps its message's id here, so the one before it says nothing.
    turn = page_turn(body.id, [last], _content(last) if is_new else None, results, may_redo=is_redone)
    named = (
        [{**it, "name": name} for name, it in body.tools.items() if isinstance(it, dict)]
        if isinstance(body.tools, dict)
        else None
    )
    goes_on = next((each for each in replies if each.get("id") == body.message_id), last)
    known = () if is_new else {each["toolCallId"] for each in _calls_in(goes_on)}
    is_unique = not is_redone and (turn.resumes or turn.place is not None)
    return PageRequest(
        sender.customer, sender.sent(turn, is_unique=is_unique), answers, named or objects_in(body.tools), known
    )


def _calls_in(message: Frame) -> list[Frame]:
    return [each for each in objects_in(message.get("parts")) if isinstance(each.get("toolCallId"), str)]


def _content(message: Frame) -> list[Frame]:
    parts = objects_in(message.get("parts"))
    files = [_file(each) for each in parts if each.get("type") == "file"]
    return [*(each for each in parts if each.get("type") == "text"), *files]


def _file(part: Frame) -> Frame:
    url = part.get("url")
    if str(part.get("mediaType")).startswith("image") or (isinstance(url, str) and url.startswith("data:image/")):
        return {"type": "image_url", "image_url": url}
    return {"type": "file", "file": {"filename": part.get("filename"), "file_data": url}}


def _result(part: Frame) -> str | None:
    if part.get("state") == "output-error":
        return f"Error: {as_result(part.get('errorText'))}"
    return as_result(part.get("output")) if part.get("state") == "output-available" else None


def _answer(part: Frame) -> Answer:
    match part.get("approval"):
        case {"id": str(call), "approved": bool(approved), **rest}:
            return Answer(call, approved, as_result(rest.get("reason") or ""))
    raise InvalidInput("an approval needs its id, and `approved` as true or false")


class AiSdkEncoder(PageEncoder):
    """A step is one model call with its tools. The client sends by itself while its last step looks answered."""

    headers = {"x-vercel-ai-ui-message-stream": "v1"}  # noqa: RUF012
    last_words = "data: [DONE]\n\n"
    _texts = 0
    _has_a_step = False
    _step_is_over = True

    def beginning(self) -> Iterator[Frame]:
        yield {"type": "start"} if self.asked.known_calls else {"type": "start", "messageId": self.reply_id}

    def text_start(self) -> Iterator[Frame]:
        self._texts += 1
        yield from self._step()
        yield {"type": "text-start", "id": f"text-{self._texts}"}

    def text_delta(self) -> Frame:
        return {"type": "text-delta", "id": f"text-{self._texts}"}

    def text_end(self) -> Frame:
        return {"type": "text-end", "id": f"text-{self._texts}"}

    def call_start(self, call_id: str, name: str, arguments: Mapping[str, Any] | None) -> Iterator[Frame]:
        yield from self._step()
        yield _input(call_id, name, arguments or {}, is_ours=True)

    def call_end(self, call_id: str, end: CallEnd, result: str | None) -> Iterator[Frame]:
        self._step_is_over = True
        if end == "declined":
            yield {"type": "tool-output-denied", "toolCallId": call_id}
        elif end == "failed":
            yield {"type": "tool-output-error", "toolCallId": call_id, "errorText": WORDS[end]}
        else:
            yield {"type": "tool-output-available", "toolCallId": call_id, "output": WORDS.get(end, result)}

    def graph_event(self, data: Any) -> Frame:
        return {"type": "data-graph", "data": data}

    def waiting(self, asked: WaitingDict, among: Sequence[WaitingDict]) -> Iterator[Frame]:
        if asked["kind"] == "question":
            yield {"type": "data-question", "data": asked}
            return
        yield from () if self._has_a_step else self._step()
        yield _input(asked["tool_call_id"], asked["tool"], asked["arguments"], is_ours=_are_ours(among))
        if asked["kind"] == "confirmation":
            yield {"type": "tool-approval-request", "approvalId": asked["id"], "toolCallId": asked["tool_call_id"]}

    def ending(self, end: TurnEnded) -> Iterator[Frame]:
        yield from () if self._has_a_step or end.reply.waiting or not self.asked.known_calls else self._step()
        yield from [{"type": "finish-step"}] * self._has_a_step
        reason = {"length": "length", "content_filter": "content-filter", "waiting": "tool-calls"}.get(
            end.finish, "stop"
        )
        yield {"type": "finish", "finishReason": reason, "messageMetadata": about_reply(end)}

    def failure(self, error: ErrorDetail) -> Frame:
        return {"type": "error", "errorText": error["message"]}

    def _step(self) -> Iterator[Frame]:
        if self._step_is_over:
            yield from [{"type": "finish-step"}] * self._has_a_step
            yield {"type": "start-step"}
            self._has_a_step, self._step_is_over = True, False


def _input(call_id: str, name: str, arguments: Mapping[str, Any], *, is_ours: bool) -> Frame:
    call = {"toolCallId": call_id, "toolName": name, "input": arguments, "providerExecuted": is_ours}
    return {"type": "tool-input-available", **call}


def _are_ours(waiting: Sequence[WaitingDict]) -> bool:
    """Beside a tool of the page's, a confirmation counts as the page's too. Otherwise it would not wait for her."""
    return all(each["kind"] != "client_tool" for each in waiting)


def as_messages(seen: Sequence[SeenMessageDict], waiting: Sequence[WaitingDict]) -> list[Frame]:
    """A stored conversation as the `messages` that a `Chat` begins with.

    What waits for her goes to the very end, since the client sends her answer only from its last step.
    """
    messages, asked = list[Frame](), list[Frame]()
    for each in seen:
        parts: list[Frame] = []
        for part in each["parts"]:
            if part["type"] == "tool" and "waiting" in part:
                asked.append(_tool_part(part, waiting))
                continue
            if each["role"] == "assistant" and (not parts or (part["type"] == "text" and "toolCallId" in parts[-1])):
                parts.append({"type": "step-start"})
            if part["type"] == "text":
                parts.append({"type": "text", "text": text_for_page(each, part["text"])})
            else:
                parts.append(_tool_part(part, waiting))
        about = {"seq": each["seq"], **({"name": each["name"]} if "name" in each else {})}
        messages.append({"id": each["id"], "role": each["role"], "parts": parts, "metadata": about})
    if asked:
        next(each for each in reversed(messages) if each["role"] == "assistant")["parts"] += asked
    return [each for each in messages if each["parts"]]


def _tool_part(part: ToolPartDict, waiting: Sequence[WaitingDict]) -> Frame:
    state, asked = part["state"], part.get("waiting")
    call = {"type": f"tool-{part['name']}", "toolCallId": part["tool_call_id"], "input": part.get("arguments", {})}
    call["providerExecuted"] = not asked or _are_ours(waiting)  # type: ignore[assignment]
    if asked and asked["kind"] == "confirmation":
        return call | {"state": "approval-requested", "approval": {"id": asked["id"]}}
    if state in ("running", "waiting"):
        return call | {"state": "input-available"}
    if state == "declined":
        return call | {"state": "output-denied", "approval": {"id": part["tool_call_id"], "approved": False}}
    if state == "failed":
        return call | {"state": "output-error", "errorText": WORDS[state]}
    return call | {"state": "output-available", "output": WORDS.get(state, part.get("result"))}
