"""Makes a prompt into a request that every provider accepts, whoever wrote its messages and however its turns ended.

`Message.signed` holds what a provider attached to a message, and is read here:

    by       a digest of the model's name and address; nothing in `signed` goes to any other
    against  a digest of all that was sent before the message, where the provider's signature covers that; else null
    fresh    true if the provider had refused earlier attachments, which then never go back again
    data     the attachments, in the form that the provider's client gave them

Values of the first release have no `by`. They never go back, and their messages go as plain text and calls.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentsd.conversation.message import Message
from agentsd.models.base import Prompt
from agentsd.models.images import images_after_results
from agentsd.tools.tool import Tool

BEGINNING = "(The conversation begins.)"
INTERRUPTED = "(I was interrupted before I could answer.)"
GO_ON = "(Go on.)"

Attachments = Mapping[str, Any]


@dataclass(frozen=True)
class Request:
    """One call, as a provider's client gets it. What else a single call may ask of a provider belongs here."""

    system: str
    messages: Sequence[Message]
    tools: Sequence[Tool]
    attachments: Mapping[int, Attachments]  # what goes back with a message, by the message's index
    must_call: bool = False
    output_schema: Mapping[str, Any] | None = None

    def cache_points(self) -> set[int]:
        """The messages after which a provider should cache the prompt, if it must be told.

        The end serves this turn's next call. The newest user message loses its note when the turn ends, so the next
        turn can use only the point before that.
        """
        newest = max(index for index, message in enumerate(self.messages) if message.role == "user")
        return {newest - 1, len(self.messages) - 1} - {-1}

    def digest(self) -> str:
        """A hash of the whole request, which changes with anything in it."""
        prefix = _Prefix(self.system, self.tools)
        for index, message in enumerate(self.messages):
            prefix.add(message, has_attachments=index in self.attachments)
        return prefix.digest()


def prepare(
    prompt: Prompt, origin: str, *, attach: bool = True, own_ids: bool = True, images_in_results: bool = False
) -> Request:
    """Builds the request for the model that `origin` identifies. Each tool call must be followed by its result."""
    messages = prompt.messages
    if not images_in_results and any(message.images for message in messages):
        messages = list(images_after_results(messages))
    messages = list(_with_portable_ids(_alternating(messages), origin if own_ids else None))
    request = Request(prompt.system, messages, prompt.tools, {}, prompt.must_call, prompt.output_schema)
    return replace(request, attachments=_valid_attachments(request, origin)) if attach else request


def portable_id(*seed: object) -> str:
    """A call id of nine letters and digits, which is all that Mistral takes and which every other provider takes."""
    return hashlib.sha256(repr(seed).encode()).hexdigest()[:9]


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """The messages with roles alternating: the user first, and again only after an answer; a user or a tool last."""
    result: list[Message] = []
    for message in messages:
        previous = result[-1].role if result else None
        if message.role == previous != "tool":
            result[-1] = _joined(result[-1], message)
            continue
        if message.role == "user" and previous == "tool":
            result.append(Message("assistant", INTERRUPTED))
        elif message.role != "user" and previous is None:
            result.append(Message("user", BEGINNING))
        result.append(replace(message, content="") if message.tool_calls and message.content.isspace() else message)
    if not result or result[-1].role == "assistant":
        result.append(Message("user", GO_ON))
    return result


def _joined(first: Message, second: Message) -> Message:
    content = "\n\n".join(filter(None, (first.shown, second.content)))
    return replace(second, content=content, images=first.images + second.images, signed=None)


def _with_portable_ids(messages: Sequence[Message], origin: str | None) -> Iterator[Message]:
    """Replaces repeated tool call ids, and other providers'. A provider gets its own back: some hide state in them."""
    taken: set[str] = set()
    renamed: dict[str | None, str] = {}
    for message in messages:
        if message.tool_calls:
            ids = [call.id for call in message.tool_calls]
            is_own = origin is not None and _is_from(message, origin)
            renamed = {}
            if not is_own or not taken.isdisjoint(ids):
                renamed = {call_id: _unused_id(call_id, taken) for call_id in ids}
                calls = tuple(replace(call, id=renamed[call.id]) for call in message.tool_calls)
                message = replace(message, tool_calls=calls)
            taken.update(call.id for call in message.tool_calls)
        elif message.tool_call_id in renamed:
            message = replace(message, tool_call_id=renamed[message.tool_call_id])
        yield message


def _unused_id(call_id: str, taken: set[str]) -> str:
    candidate = portable_id(call_id)
    while candidate in taken:
        candidate = portable_id(candidate)
    return candidate


def _is_from(message: Message, origin: str) -> bool:
    return message.signed is not None and message.signed.get("by") == origin


def _valid_attachments(request: Request, origin: str) -> dict[int, Attachments]:
    """The attachments that this model made and will still take."""
    own = {index: m.signed for index, m in enumerate(request.messages) if m.signed and _is_from(m, origin)}
    first = max((index for index, signed in own.items() if signed.get("fresh")), default=0)
    own = {index: signed for index, signed in own.items() if index >= first and signed.get("data")}
    # A call by a name that no tool can have goes back under another, which its signature does not cover.
    own = {i: signed for i, signed in own.items() if all(c.name == c.wire_name for c in request.messages[i].tool_calls)}
    if any(signed["against"] for signed in own.values()):
        prefix = _Prefix(request.system, request.tools)
        for index, message in enumerate(request.messages):
            if index in own and own[index]["against"] not in (None, prefix.digest()):
                del own[index]
            prefix.add(message, has_attachments=index in own)
    return {index: signed["data"] for index, signed in own.items()}


class _Prefix:
    """A running digest of a request, from its start up to some message."""

    def __init__(self, system: str, tools: Sequence[Tool]) -> None:
        self._hash = hashlib.sha256(json.dumps([system, [tool.wire for tool in tools]]).encode())

    def add(self, message: Message, *, has_attachments: bool) -> None:
        """Adds the next message to the digest."""
        images = [image.digest for image in message.images]
        self._hash.update(json.dumps([message.wire, has_attachments, *images]).encode())

    def digest(self) -> str:
        """The digest of all that has been added."""
        return self._hash.hexdigest()[:16]
