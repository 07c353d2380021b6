"""Recognizes the events of a stream that only add a piece to one string, in each provider's wire format."""

import json
from typing import Any, Self

from pydantic_core import from_json

Path = tuple[str | int, ...]

# These differ from one piece to the next, and only the last value counts.
_CHANGING = ("obfuscation", "sequence_number", "created", "created_at", "usage", "usageMetadata", "timings")
_RESPONSES_DELTAS = {
    f"response.{name}.delta"
    for name in ("output_text", "refusal", "reasoning_text", "reasoning_summary_text", "function_call_arguments")
}
_ANTHROPIC_DELTAS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class DeltaRun:
    """Consecutive events that are equal but for their piece of one string, and so can be merged into one."""

    def __init__(self, head: bytes, data: dict[str, Any], path: Path) -> None:
        self._head = head  # all before the JSON, such as `event: NAME` and `data:`
        *self._steps, self._key = path
        self._changing = [key for key in _CHANGING if data.get(key)]
        self.first_piece: str = self._take_piece(data)
        self._shape = data
        self._pieces: list[str] = []
        self._last = b""

    @classmethod
    def begun_by(cls, event: bytes) -> Self | None:
        """The run that can follow this event, or None if it does more than add a piece."""
        head = event.partition(b"{")[0]
        try:
            data = from_json(event[len(head) :])
        except ValueError:
            return None
        path = _path_of_piece(data)
        run = cls(head, data, path) if path else None
        return run if run and run.first_piece else None

    def add(self, event: bytes) -> str | None:
        """Adds the next event and returns its piece, or returns None if it does not belong to the run."""
        if not event.startswith(self._head):
            return None
        try:
            data = from_json(event[len(self._head) :])
            piece = self._take_piece(data)
        except (ValueError, LookupError, TypeError, AttributeError):
            return None
        if data != self._shape or not isinstance(piece, str):
            return None
        self._pieces.append(piece)
        self._last = event
        return piece

    def merged(self) -> bytes | None:
        """One event that has the pieces of all that were added, if any were."""
        if not self._pieces:
            return None
        data = from_json(self._last[len(self._head) :])
        self._holder(data)[self._key] = "".join(self._pieces)
        return self._head + json.dumps(data).encode()

    def _take_piece(self, data: Any) -> Any:
        """Takes the piece out of an event's data, and leaves what the events of a run have in common."""
        for key in self._changing:
            data[key] = bool(data[key])
        return self._holder(data).pop(self._key)

    def _holder(self, data: Any) -> Any:
        for step in self._steps:
            data = data[step]
        return data


def _path_of_piece(data: Any) -> Path | None:
    """Where an event has its piece, unless it holds anything else that a reader would add up."""
    match data:
        case {"type": str(kind), "delta": str()} if kind in _RESPONSES_DELTAS and not data.get("logprobs"):
            return ("delta",)
        case {"type": "content_block_delta", "delta": {"type": str(kind), **rest}}:
            key = _only_text(rest)
            return ("delta", key) if key and key == _ANTHROPIC_DELTAS.get(kind) else None
        case {"choices": [{"delta": dict(delta), **rest}]} if not any(rest.values()):  # chat completions
            key = _only_text(delta)
            return ("choices", 0, "delta", key) if key in ("content", "reasoning_content", "reasoning") else None
        case {"candidates": [{"content": {"parts": [dict(part)]}, **rest}]} if not any(rest.values()):  # Gemini
            return ("candidates", 0, "content", "parts", 0, "text") if _only_text(part) == "text" else None
        case {"message": dict(message), "done": False} if not data.get("logprobs"):  # Ollama
            key = _only_text(message)
            return ("message", key) if key in ("content", "thinking") else None
    return None


def _only_text(fields: dict[Any, Any]) -> str:
    """The name of the one field that holds anything, if that is text. Otherwise an empty string."""
    filled = [key for key, value in fields.items() if value and key not in ("role", "thought")]
    return filled[0] if len(filled) == 1 and isinstance(fields[filled[0]], str) else ""
