"""Turns a provider's completion into the message that is stored: its text, its tool calls, and why it ended."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentsd.conversation.message import Message, ToolCall
from agentsd.conversation.message_fields import Finish
from agentsd.models.base import Answer
from agentsd.models.clients.interface import Completion, RawCall
from agentsd.models.failures.failure import Failed
from agentsd.models.request import Request, portable_id
from agentsd.models.think_tags import split_reasoning
from agentsd.util.text import well_formed

_CONTEXT_FULL = {"model_context_window_exceeded", "model_length"}
_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "incomplete", *_CONTEXT_FULL}
_FILTERED = {
    *("content_filter", "refusal"),
    *("safety", "recitation", "blocklist", "prohibited_content", "spii", "language"),  # Gemini
    *("guardrail_intervened", "content_filtered"),  # Bedrock
}
_FAILED = {"error", "failed", "abort", "insufficient_system_resource"}


def finish_of(ending: str) -> Finish:
    """Maps a provider's finish reason to `stop`, `length` or `content_filter`."""
    word = ending.lower()
    if word in _CUT_OFF:
        return "length"
    return "content_filter" if word in _FILTERED else "stop"


def to_answer(completion: Completion, request: Request, origin: str, *, fresh: bool) -> Answer:
    """Turns a completion into an `Answer`. Raises `Failed` if its finish reason says that the call failed.

    `request.py` explains `origin` and `fresh`.
    """
    thought, text = split_reasoning(well_formed(completion.text))
    if completion.ending.lower() in _FAILED:
        raise Failed(f"its reply ended with '{completion.ending}'", 502)
    if completion.ending in _CONTEXT_FULL and not text:
        raise Failed("the prompt left no room in the context window for an answer", 413)
    finish = finish_of(completion.ending)
    calls = _tool_calls(completion.calls, finish)
    signed: dict[str, Any] | None = None
    if calls or completion.attachments or fresh:
        signed = {"by": origin, "against": request.digest() if completion.signs_prefix else None}
        if completion.attachments:
            signed["data"] = json.loads(well_formed(json.dumps(completion.attachments, ensure_ascii=False)))
        if fresh:
            signed["fresh"] = True
    reasoning = well_formed(completion.reasoning) or thought
    message = Message("assistant", text, calls, signed=signed, finish=finish, reasoning=reasoning)
    return Answer(message, completion.usage)


def _tool_calls(raw: Sequence[RawCall], finish: Finish) -> tuple[ToolCall, ...]:
    """A reply's tool calls, with unique ids. No call of a refused reply runs, nor the last of one that was cut off."""
    if finish == "content_filter":
        return ()
    by_id: dict[str, ToolCall] = {}
    for given, name, arguments in raw:
        call_id = well_formed(str(given or ""))
        if not call_id or call_id in by_id:
            call_id = portable_id(uuid.uuid4())
        by_id[call_id] = ToolCall(call_id, well_formed(name or "unnamed"), well_formed(arguments or "{}"))
    calls = list(by_id.values())
    if finish == "length" and calls and calls[-1].parsed is not None:
        # Some providers close the JSON of a call that ran out of tokens. Left open, the call is not run.
        calls[-1] = replace(calls[-1], arguments=calls[-1].arguments.rstrip()[:-1])
    return tuple(calls)
