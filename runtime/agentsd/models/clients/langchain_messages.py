"""Converts a request to LangChain's messages, and LangChain's reply to a completion."""

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from agentsd.conversation.message import Message
from agentsd.conversation.usage import Usage
from agentsd.models.answers import finish_of
from agentsd.models.clients.interface import Completion, RawCall
from agentsd.models.request import Attachments, Request

_NOT_ATTACHMENTS = {"tool_calls", "function_call", "parsed", "audio", "refusal"}
_FORMAT_KEYS = ("model_provider", "output_version")  # They tell a LangChain class how to read the content.
_ENDING_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_CACHE_WRITE_KEYS = ("cache_creation", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")


def to_langchain(request: Request, *, attach: bool = True, cache_marks: bool = False) -> list[BaseMessage]:
    """Converts a request's system prompt and messages to LangChain's. `cache_marks` is for Anthropic."""
    messages = [
        _message(message, request.attachments.get(index, {}) if attach else {})
        for index, message in enumerate(request.messages)
    ]
    system: list[BaseMessage] = [SystemMessage(request.system)] if request.system.strip() else []
    if cache_marks:
        for marked in (*system, *(messages[index] for index in request.cache_points())):
            marked.content = _with_cache_mark(marked.content)
    return system + messages


def to_completion(reply: AIMessage, *, signs_prefix: bool) -> Completion:
    """Converts LangChain's reply to a completion. Its `ending` is empty if the provider gave no finish reason."""
    blocks: list[Any] = reply.content_blocks
    refusal = "".join(block.get("refusal") or "" for block in blocks if block["type"] == "refusal")
    ending = "refusal" if refusal else _ending(reply.response_metadata)
    calls = _calls(reply)
    # The attachments repeat the calls, so they can't go back with a message whose calls had to be mended or dropped.
    is_sound = finish_of(ending) == "stop" and len({call.id for call in calls} - {None, ""}) == len(calls)
    attachments = _attachments(reply) if is_sound and not reply.invalid_tool_calls else {}
    return Completion(
        text=str(reply.text) + refusal,
        calls=calls,
        ending=ending,
        usage=_usage(reply.usage_metadata or {}),
        reasoning="\n\n".join(filter(None, (each.get("reasoning") for each in blocks if each["type"] == "reasoning"))),
        attachments=attachments,
        signs_prefix=signs_prefix and bool(attachments),
        model=str(reply.response_metadata.get("model_name") or ""),
    )


def _message(message: Message, attached: Attachments) -> BaseMessage:
    if message.role == "user":
        return HumanMessage(_content(message))
    if message.role == "tool":
        return ToolMessage(_content(message), tool_call_id=message.tool_call_id)
    if attached.get("ids", []) != [call.id for call in message.tool_calls]:
        attached = {}
    return AIMessage(
        attached.get("content", message.shown),
        tool_calls=[{"id": call.id, "name": call.wire_name, "args": call.parsed or {}} for call in message.tool_calls],
        additional_kwargs=attached.get("fields", {}),
        response_metadata=attached.get("format", {}),
    )


def _content(message: Message) -> str | list[Any]:
    """A user's or a tool's text, after its images if it has any."""
    if not message.images:
        return message.shown
    blocks = [{"type": "image", "base64": image.base64, "mime_type": image.media_type} for image in message.images]
    return [*blocks, {"type": "text", "text": message.shown}] if message.shown.strip() else blocks


def _with_cache_mark(content: str | list[Any]) -> list[Any]:
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    markable = [at for at, block in enumerate(blocks) if block["type"] == "image" or block.get("text", "").strip()]
    mark = {"cache_control": {"type": "ephemeral"}}
    return [block | mark if index in markable[-1:] else block for index, block in enumerate(blocks)]


def _ending(metadata: Mapping[str, Any]) -> str:
    if (metadata.get("prompt_feedback") or {}).get("block_reason"):  # Gemini
        return "content_filter"
    if reason := (metadata.get("incomplete_details") or {}).get("reason"):  # the Responses API
        return str(reason)
    return next((str(metadata[key]) for key in _ENDING_KEYS if metadata.get(key)), "")


def _calls(reply: AIMessage) -> list[RawCall]:
    if isinstance(reply, AIMessageChunk):
        # LangChain mends JSON that was cut short, and half of an instruction must not pass for all of it.
        return [RawCall(chunk["id"], chunk["name"], chunk["args"]) for chunk in reply.tool_call_chunks]
    valid = [RawCall(c["id"], c["name"], json.dumps(c["args"], ensure_ascii=False)) for c in reply.tool_calls]
    return valid + [RawCall(call["id"], call["name"], call["args"]) for call in reply.invalid_tool_calls]


def _attachments(reply: AIMessage) -> Attachments:
    """All that LangChain keeps of a reply beside its text and calls."""
    attached: dict[str, Any] = {}
    if isinstance(reply.content, list) and reply.content:
        attached["content"] = reply.content
    if fields := {key: value for key, value in reply.additional_kwargs.items() if key not in _NOT_ATTACHMENTS}:
        attached["fields"] = fields
    if not attached:
        return {}
    attached["format"] = {key: reply.response_metadata[key] for key in _FORMAT_KEYS if key in reply.response_metadata}
    attached["ids"] = [call.id for call in _calls(reply)]
    try:
        json.dumps(attached)
    except TypeError:  # It holds bytes or objects, and so can't be stored.
        return {}
    return attached


def _usage(counts: Mapping[str, Any]) -> Usage:
    details = counts.get("input_token_details") or {}
    return Usage(
        input_tokens=counts.get("input_tokens", 0),
        output_tokens=counts.get("output_tokens", 0),
        cache_read_tokens=sum(count or 0 for key, count in details.items() if key.endswith("cache_read")),
        cache_write_tokens=sum(details.get(key) or 0 for key in _CACHE_WRITE_KEYS),
    )
