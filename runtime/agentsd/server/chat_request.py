"""Makes a turn of a request to `/v1/chat/completions`: its new messages, its history and its headers."""

import asyncio
import contextlib
import hashlib
import time
from dataclasses import replace
from typing import Any, Literal
from urllib.parse import unquote

from fastapi import Request
from pydantic import BaseModel, ConfigDict

from agentsd.config.json_schema.output_schema import schema_fault
from agentsd.conversation.message import Message
from agentsd.conversation.request import Origin, RetryHints, TurnRequest, checked_id, conversation_name
from agentsd.conversation.user import User
from agentsd.errors import Forbidden, InvalidInput
from agentsd.server.access import principal_of
from agentsd.server.requests import header, parsed_body
from agentsd.util.threads import in_thread

USER_HEADERS = {
    "X-User-Id": "The user that the caller vouches for. It must agree with the body's `user`.",
    "X-OpenWebUI-User-Id": "Open WebUI's name for `X-User-Id`.",
}
CHAT_HEADERS = {
    "X-Conversation-Id": "The conversation whose history the server holds. Without it, nothing is stored.",
    "Idempotency-Key": "A repeat with this key gets the first answer, or takes up the turn where it failed.",
    "X-Agentsd-Task": "Any value marks a request for a title or tags: nothing is stored, and no tool is offered.",
    "X-Agentsd-Revision": "`candidate` asks for the candidate of a rollout. It needs an operator's token.",
    **USER_HEADERS,
    "X-OpenWebUI-Chat-Id": "Open WebUI's name for `X-Conversation-Id`. A temporary chat's id is ignored.",
    "X-OpenWebUI-Task": "Open WebUI's name for `X-Agentsd-Task`.",
    "X-OpenWebUI-User-Name": "The user's attribute `name`, percent-encoded.",
    "X-OpenWebUI-User-Email": "The user's attribute `email`, percent-encoded.",
    "X-OpenWebUI-User-Role": "The user's attribute `role`, percent-encoded.",
}
_CONVERTED_IN_PLACE = 1000  # messages; more would hold up the event loop
_BYTES_IN_PLACE = 100_000  # A larger body has images to decode.
_TEMPORARY_CHATS = ("temporary:", "local:")  # Open WebUI gives all such chats of a browser tab one id.


class _StreamOptions(BaseModel):
    """The `stream_options` of a chat request."""

    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """The body of a chat request. Other keys, such as `temperature`, are ignored: the agent's file decides them."""

    model_config = ConfigDict(hide_input_in_errors=True)

    model: str
    messages: list[dict[str, Any]]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: Literal[1] | None = None
    user: Any = None
    safety_identifier: Any = None
    metadata: Any = None
    response_format: Any = None


class ChatReader:
    """Reads chat requests, and keeps no copy of their messages beside the turn's."""

    def __init__(self) -> None:
        self._parsing = asyncio.Lock()  # Parsing holds the GIL, so a second thread would only slow the event loop.

    async def read(self, request: Request) -> tuple[ChatRequest, TurnRequest]:
        """The request without its messages, and the turn that it asks for. Raises `InvalidInput`."""
        data = b"".join([piece async for piece in request.stream()])
        is_large = len(data) > _BYTES_IN_PLACE
        async with self._parsing if is_large else contextlib.nullcontext():
            body = await parsed_body(request, ChatRequest, data)
            principal_of(request).require(body.model)
            is_long = is_large or len(body.messages) > _CONVERTED_IN_PLACE or body.response_format
            turn = await in_thread(_turn_of, request, body, data) if is_long else _turn_of(request, body, data)
        body.messages = []
        return body, turn


def _turn_of(request: Request, body: ChatRequest, data: bytes) -> TurnRequest:
    turn = replace(_turn(request, body), user=user_of(request, body.user, body.safety_identifier, body.metadata))
    if wanted := header(request, "X-Agentsd-Revision"):
        if turn.origin is Origin.CHAT:
            raise Forbidden("X-Agentsd-Revision needs an operator's token")
        if wanted != "candidate":
            raise InvalidInput("X-Agentsd-Revision can only be `candidate`")
        turn = replace(turn, wants_candidate=True)
    key = header(request, "Idempotency-Key")
    if key and turn.conversation:
        return replace(turn, key=checked_id(key, "an Idempotency-Key"))
    sender = f"{request.headers.get('authorization')} {turn.use_tools} {key} {turn.user or ''}\n".encode()
    fingerprint = f"request:{hashlib.sha256(sender + data).hexdigest()[:32]}"
    is_marked_retry = bool(key) or header(request, "X-Stainless-Retry-Count") not in (None, "0")
    hints = RetryHints(fingerprint, time.time(), is_marked_retry)
    return replace(turn, retry_hints=hints, key=f"{fingerprint}:{turn.id}")


def _turn(request: Request, body: ChatRequest) -> TurnRequest:
    origin, schema = principal_of(request).origin, _output_schema(body.response_format)
    said = [message for message in body.messages if message.get("role") not in ("system", "developer")]
    start = next((i for i in range(len(said), 0, -1) if said[i - 1].get("role") != "user"), 0)
    if start == len(said):
        raise InvalidInput("the last message must have the role 'user'")
    new = [Message.from_wire(message) for message in said[start:]]
    # A front end asks for titles and tags under the chat's id. They are no part of the conversation.
    is_aside = header(request, "X-Agentsd-Task", "X-OpenWebUI-Task") is not None
    conversation = None if is_aside else _conversation_id(request)
    if conversation is None:
        return TurnRequest(
            new,
            None,
            [Message.from_wire(message) for message in said[:start]],
            origin,
            use_tools=not is_aside,
            output_schema=schema,
        )
    return TurnRequest(
        new, conversation_name(conversation, origin), _readable(said[:start]), origin, output_schema=schema
    )


def user_of(request: Request, user: object, safety_identifier: object, metadata: object = None) -> User | None:
    """The user that the caller vouches for. Raises `InvalidInput` if the request names two."""
    given = (user, header(request, "X-User-Id"), header(request, "X-OpenWebUI-User-Id"))
    users = {User.of(each).id for each in given if each not in (None, "")}
    if len(users) > 1:
        raise InvalidInput("the request names two different users")
    if not users and safety_identifier in (None, ""):
        return None
    if not isinstance(metadata, dict | None):
        raise InvalidInput("metadata must be an object")
    known = {name: header(request, f"X-OpenWebUI-User-{name}") for name in ("name", "email", "role")}
    attributes = {name: unquote(value) for name, value in known.items() if value} | (metadata or {})
    return User.of(users.pop() if users else safety_identifier, attributes)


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


def _readable(history: list[dict[str, Any]]) -> list[Message]:
    """Parses a history, skipping invalid messages: a front end keeps a refused one, and sends it with every request."""
    messages = []
    for message in history:
        with contextlib.suppress(InvalidInput):
            messages.append(Message.from_wire(message))
    return messages
