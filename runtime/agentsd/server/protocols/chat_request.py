"""Makes a turn of a request to `/v1/chat/completions`: its new messages, its history and its headers."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, Literal

from fastapi import Request
from pydantic import BaseModel

from agentsd.config.json_schema.output_schema import schema_fault
from agentsd.conversation.message import Message
from agentsd.conversation.request import STAND_IN, TurnRequest
from agentsd.errors import InvalidInput
from agentsd.server.protocols.reading import TURN_HEADERS, NamesUser, Sender, objects_in
from agentsd.server.requests import header

CHAT_HEADERS = {
    "X-Conversation-Id": "The conversation whose history the server holds. Without it, nothing is stored.",
    "X-Agentsd-Task": "Any value marks a request for a title or tags: nothing is stored, and no tool is offered.",
    **TURN_HEADERS,
    "X-Agentsd-Revision": "An operator's `stable` or `candidate` asks for that side of a rollout. `proposal:ID` is for "
    "editors and approvers too: it chats with a proposal, with tools staged as in a check, and nothing is stored.",
    "X-OpenWebUI-Chat-Id": "Open WebUI's name for `X-Conversation-Id`. A temporary chat's id is ignored.",
    "X-OpenWebUI-Task": "Open WebUI's name for `X-Agentsd-Task`.",
    "X-OpenWebUI-User-Name": "The user's attribute `name`, percent-encoded.",
    "X-OpenWebUI-User-Email": "The user's attribute `email`, percent-encoded.",
    "X-OpenWebUI-User-Role": "The user's attribute `role`, percent-encoded.",
}
_TEMPORARY_CHATS = ("temporary:", "local:")  # Open WebUI gives all such chats of a browser tab one id.


class _StreamOptions(BaseModel):
    """The `stream_options` of a chat request."""

    include_usage: bool | None = None


class ChatOptions(NamesUser):
    """What a request says of the reply that it wants."""

    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    tools: Any = None
    tool_choice: Any = None
    response_format: Any = None

    @property
    def output_schema(self) -> dict[str, Any] | None:
        """The schema that it asks for. Raises `InvalidInput`."""
        return _output_schema(self.response_format)

    @property
    def offered_tools(self) -> list[dict[str, Any]]:
        """The functions among its `tools`."""
        return objects_in([each.get("function") for each in objects_in(self.tools)])

    def require_chosen_among(self, allowed: Sequence[Mapping[str, Any]]) -> None:
        """Raises `InvalidInput` if `tool_choice` demands a call of a tool that the agent may not offer."""
        match self.tool_choice:
            case "required":
                names = [each.get("name") for each in self.offered_tools]
            case {"function": {"name": name}}:
                names = [name]
            case _:
                return
        for name in names:
            if name not in [each["name"] for each in allowed]:
                is_offered = any(each.get("name") == name for each in self.offered_tools)
                cause = "the agent's client_tools does not list" if is_offered else "is not among the request's tools"
                raise InvalidInput(f"tool_choice demands the tool {str(name)[:100]!r}, which {cause}")


class ChatRequest(ChatOptions):
    """The body of a chat request. Other keys, such as `temperature`, are ignored: the agent's file decides them."""

    model: str
    messages: list[dict[str, Any]]
    n: Literal[1] | None = None


def turn_of(body: ChatRequest, sender: Sender) -> TurnRequest:
    """The turn that a request asks for, under the client's id for its conversation. Raises `InvalidInput`."""
    request, schema = sender.request, body.output_schema
    said = [message for message in body.messages if message.get("role") not in ("system", "developer")]
    # A front end asks for titles and tags under the chat's id. They are no part of the conversation.
    is_aside = header(request, "X-Agentsd-Task", "X-OpenWebUI-Task") is not None
    conversation = None if is_aside else _conversation_id(request)
    end = len(said) if conversation or not _last_of(said, "tool") else _after_last(said, "user")
    start = end - len(_last_of(said[:end], "user"))
    # A front end keeps a refused message, and sends it again before the next.
    new = [_parsed(said[place], is_resent=place < len(said) - 1) for place in range(start, end)]
    results = _readable(_last_of(said[:start], "tool")) if conversation else []
    if not (new or results):
        raise InvalidInput("the last message must have the role 'user'")
    turn = TurnRequest(
        new or [STAND_IN],
        conversation,
        [] if not new else _readable(said[:start]) if conversation else [*map(_parsed, said[:start])],
        use_tools=not is_aside,
        output_schema=schema,
        results={each.tool_call_id or "": each.content for each in results},
        resumes=not new,
        continued=[*map(Message.from_wire, said[end:])],
    )
    return sender.sent(turn)


def without_forged_calls(turn: TurnRequest) -> TurnRequest:
    """Leaves only the calls of the client's own tools, where no backend's history vouches for the others.

    Raises `InvalidInput` if a request without a conversation would resume a turn at any other call.
    """
    own = {each["name"] for each in turn.client_tools}
    calls = [call for message in turn.continued for call in message.tool_calls]
    if turn.continued and not (calls and all(call.name in own for call in calls)):
        raise InvalidInput("the last message must have the role 'user', or be the result of one of client_tools")
    if not (turn.is_from_browser and turn.history) or turn.conversation:
        return turn
    # A result without its call never reaches a model.
    history = [replace(it, tool_calls=tuple(call for call in it.tool_calls if call.name in own)) for it in turn.history]
    return replace(turn, history=history)


def _last_of(messages: Sequence[dict[str, Any]], role: str) -> list[dict[str, Any]]:
    return [*takewhile(lambda each: each.get("role") == role, reversed(messages))][::-1]


def _after_last(messages: Sequence[dict[str, Any]], role: str) -> int:
    return max((place for place, each in enumerate(messages, 1) if each.get("role") == role), default=0)


def _output_schema(asked: Any) -> dict[str, Any] | None:
    kind = asked.get("type") if isinstance(asked, dict) else None
    if kind == "json_object":
        return {"type": "object"}
    if kind != "json_schema":
        return None
    schema = asked["json_schema"].get("schema", {}) if isinstance(asked.get("json_schema"), dict) else None
    if problem := schema_fault(schema) if isinstance(schema, dict) else "needs a json_schema with a schema":
        raise InvalidInput(f"response_format {problem}")
    return schema


def _conversation_id(request: Request) -> str | None:
    open_webui = header(request, "X-OpenWebUI-Chat-Id")
    is_temporary = open_webui is not None and open_webui.startswith(_TEMPORARY_CHATS)
    return header(request, "X-Conversation-Id") or (None if is_temporary else open_webui)


def _parsed(message: dict[str, Any], *, is_resent: bool = True) -> Message:
    return Message.from_wire(message, takes_files=True, is_resent=is_resent)


def _readable(history: list[dict[str, Any]]) -> list[Message]:
    """Parses a history, skipping invalid messages: a front end keeps a refused one, and sends it with every request."""
    messages = []
    for message in history:
        with contextlib.suppress(InvalidInput):
            messages.append(_parsed(message))
    return messages
