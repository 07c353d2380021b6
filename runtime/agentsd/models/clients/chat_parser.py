"""Reads a reply of the chat completions API from plain dicts. A whole reply is read as a stream of one chunk."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from agentsd.conversation.message import ToolCall
from agentsd.conversation.usage import Usage
from agentsd.models.base import OnText
from agentsd.models.clients.interface import Completion, RawCall

Json = dict[str, Any]

# Every other field of a message or a call is the provider's attachment, and goes back to it.
_MESSAGE_FIELDS = {
    *("role", "content", "refusal", "tool_calls"),
    *("annotations", "audio", "function_call", "images", "index", "name", "prefix", "tool_call_id"),
}
_CALL_FIELDS = {"id", "index", "type", "function"}
_TEXT_OF_BLOCK = {"reasoning.text": "text", "reasoning.summary": "summary", "thinking": "thinking"}


async def server_sent_data(chunks: AsyncIterator[bytes]) -> AsyncGenerator[list[bytes], None]:
    """The data of the server-sent events that each chunk of bytes completes."""
    unfinished = b""
    lines: list[bytes] = []
    async for chunk in chunks:
        *whole, unfinished = (unfinished + chunk).split(b"\n")
        events = []
        for line in whole:
            if line.startswith(b"data:"):
                lines.append(line[5:])
            elif lines and not line.strip():
                events.append(b"\n".join(lines).strip())
                lines = []
        yield events
    if unfinished.startswith(b"data:"):
        lines.append(unfinished[5:])
    if lines:
        yield [b"\n".join(lines).strip()]


@dataclass
class _Call:
    """A tool call whose pieces are still coming."""

    index: object
    id: str | None
    name: str = ""
    arguments: str = ""
    attached: Json = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        """True once the arguments are a complete JSON object."""
        return bool(self.arguments) and ToolCall("", "", self.arguments).parsed is not None


class ChatParser:
    """Gathers the chunks of one reply, and passes on its text as it comes."""

    def __init__(self, on_text: OnText | None) -> None:
        self._on_text = on_text
        self._text: list[str] = []
        self._thinking: list[str] = []  # Mistral's, which is a part of the content
        self._calls: list[_Call] = []
        self._attached: Json = {}
        self._usage: Json = {}
        self._refused = False
        self._model = ""
        self.ending: str | None = None

    def feed(self, chunk: Json) -> None:
        """Takes one chunk of a stream, or a whole reply."""
        self._model = chunk.get("model") or self._model
        if usage := chunk.get("usage"):
            self._usage = usage
        for choice in chunk.get("choices") or ():
            if choice.get("index"):
                continue
            if delta := choice.get("delta"):
                self._read(delta, is_whole=False)
            elif "delta" not in choice and (message := choice.get("message")):
                self._read(message, is_whole=True)
            self.ending = choice.get("finish_reason") or self.ending

    def completion(self) -> Completion:
        """The completion made of all chunks so far."""
        thinking = "".join(self._thinking)
        on_calls = [call.attached for call in self._calls]
        attachments = {"message": self._attached, "calls": any(on_calls) and on_calls, "thinking": thinking}
        reasoning = self._attached.get("reasoning_content") or self._attached.get("reasoning") or thinking
        return Completion(
            text="".join(self._text),
            calls=[RawCall(call.id, call.name, call.arguments) for call in self._calls],
            ending="refusal" if self._refused else self.ending or "stop",
            usage=_usage(self._usage),
            reasoning=reasoning if isinstance(reasoning, str) else "",
            attachments={key: value for key, value in attachments.items() if value},
            signs_prefix=_is_from_claude(self._attached),
            model=str(self._model),
        )

    def _read(self, message: Json, *, is_whole: bool) -> None:
        content = message.get("content")
        if isinstance(content, list):
            self._read_parts(content)
        elif content:
            self._say(content)
        if refusal := message.get("refusal"):
            self._refused = True
            self._say(refusal)
        for piece in message.get("tool_calls") or ():
            self._read_call(piece, is_whole=is_whole)
        for key in message.keys() - _MESSAGE_FIELDS:
            _gather(self._attached, key, message[key])

    def _read_parts(self, parts: list[Json]) -> None:
        for part in parts:
            if part.get("type") == "thinking":
                thinking = part["thinking"]
                self._thinking += [thinking] if isinstance(thinking, str) else [t.get("text", "") for t in thinking]
            elif text := part.get("text"):
                self._say(text)

    def _say(self, text: str) -> None:
        self._text.append(text)
        if self._on_text:
            self._on_text(text)

    def _read_call(self, piece: Json, *, is_whole: bool) -> None:
        function = piece.get("function") or {}
        name = function.get("name") or ""
        arguments = function.get("arguments")
        if not isinstance(arguments, str | None):
            arguments = json.dumps(arguments, ensure_ascii=False)
        call = None if is_whole else self._continued_by(piece, name, arguments or "")
        if call is None:
            call = _Call(piece.get("index"), piece.get("id"))
            self._calls.append(call)
        call.id = call.id or piece.get("id")
        if name != call.name:  # Some servers repeat the name in each piece, and some send it in pieces.
            call.name += name
        call.arguments += arguments or ""
        call.attached |= {key: piece[key] for key in piece.keys() - _CALL_FIELDS if piece[key] is not None}

    def _continued_by(self, piece: Json, name: str, arguments: str) -> _Call | None:
        """The call that a streamed piece belongs to, or None if it begins one. Some servers give them all index 0."""
        index, call_id = piece.get("index"), piece.get("id")
        candidates = [call for call in self._calls if index is None or call.index == index]
        if not candidates:
            return None
        call = next((each for each in reversed(candidates) if call_id and each.id == call_id), candidates[-1])
        has_new_id = bool(call_id and call.id and call_id != call.id)
        if has_new_id:
            return call if arguments and not name and not call.is_whole else None  # A few make up an id for each piece.
        begins_again = bool(name and (arguments.strip() or name != call.name or not call_id))
        return None if begins_again and call.is_whole else call


def _gather(fields: Json, key: str, value: Any) -> None:
    """Adds a piece of an attached field. Text and lists grow, and anything else is replaced."""
    if value is None or value in ([], {}):
        return
    known = fields.get(key)
    if isinstance(value, str) and isinstance(known, str):
        fields[key] = known + value
    elif isinstance(value, dict) and isinstance(known, dict):
        fields[key] = known | value
    elif isinstance(value, list) and isinstance(known, list):
        for block in value:
            _add_block(known, block)
    else:
        fields[key] = value


def _add_block(blocks: list[Any], piece: Any) -> None:
    """Joins the pieces of a block of reasoning, as a signature holds only for the whole. A signature ends a block."""
    last = blocks[-1]
    if isinstance(last, dict) and isinstance(piece, dict) and not last.get("signature"):
        text = _TEXT_OF_BLOCK.get(piece.get("type", ""))
        if text and all(last.get(key) == piece.get(key) for key in ("type", "index")):
            joined = (last.get(text) or "") + (piece.get(text) or "")
            blocks[-1] = last | {key: value for key, value in piece.items() if value} | {text: joined}
            return
    blocks.append(piece)


def _is_from_claude(attached: Json) -> bool:
    """True for Claude's signed thinking, as LiteLLM and OpenRouter pass it on."""
    formats = (each.get("format") for each in attached.get("reasoning_details", ()) if isinstance(each, dict))
    return "thinking_blocks" in attached or any(str(each).startswith("anthropic") for each in formats)


def _usage(counts: Mapping[str, Any]) -> Usage:
    details = counts.get("prompt_tokens_details") or {}
    input_tokens = int(counts.get("prompt_tokens") or 0)
    # Some providers count reasoning, which they charge as output, only in the total.
    rest_of_total = int(counts.get("total_tokens") or 0) - input_tokens if input_tokens else 0
    return Usage(
        input_tokens=input_tokens,
        output_tokens=max(int(counts.get("completion_tokens") or 0), rest_of_total),
        cache_read_tokens=int(details.get("cached_tokens") or counts.get("prompt_cache_hit_tokens") or 0),
        cache_write_tokens=int(details.get("cache_write_tokens") or counts.get("cache_creation_input_tokens") or 0),
    )
