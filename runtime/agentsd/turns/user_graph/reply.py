"""Finds the text of a turn's reply in what a graph has left."""

from collections.abc import Sequence
from typing import Any

from agentsd.errors import TurnError
from agentsd.tools.python.wire import GraphMessage, RunResult
from agentsd.tools.tool import as_text

_NO_FURTHER_WORD = "Your answer is noted."


def question_text(value: Any, said_last: str) -> str:
    """A question's value, after what the graph has said last, which the user would otherwise never see."""
    asked = "" if value is None else as_text(value)
    return "\n\n".join(filter(None, [said_last if said_last not in asked else "", asked])) or "?"


def reply_in_place_of_an_answer(result: RunResult, new: Sequence[GraphMessage], *, is_resumed: bool) -> str:
    """The reply where the last of a run's `new` messages is no text of the assistant's. Raises `TurnError`."""
    if "structured" in result:
        return result["structured"]
    if new and new[-1]["role"] == "tool":  # as with `return_direct`
        return new[-1]["text"]
    said = [each["text"] for each in new if each["role"] == "assistant" and each["text"]]
    if new and new[-1]["role"] == "user" and not is_resumed:  # Agents that report to a supervisor write as users.
        said.append(new[-1]["text"])
    if text := (said[-1] if said else result.get("last_words") or (_NO_FURTHER_WORD if is_resumed else "")):
        return text
    raise TurnError("the graph ended without an answer: it must add a message from the assistant")
