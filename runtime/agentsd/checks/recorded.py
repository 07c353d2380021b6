"""A real conversation, taken apart: to replay it, or to make a check of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NotRequired

from agentsd.config.schema.tools import META_TOOL_NAMES
from agentsd.config.spec import Spec
from agentsd.conversation.message import Message, ToolCall, split_turns
from agentsd.conversation.user import User
from agentsd.tools.python.wire import WAITS
from agentsd.util.shapes import TypedDict
from agentsd.util.text import one_line

_IDENTIFIER = re.compile(r"(?<![\w-])(?=[\w-]{0,40}\d)[\w-]{3,40}(?![\w-])")
_READS_THE_REVISION = {"load_skill", "search_knowledge"}  # A recorded result would hide a change of a skill or a page.
_RUNS_IN_A_CHECK = {"store_memory", "search_memory", "forget_memory", *_READS_THE_REVISION}
_PLACEHOLDER = "0"  # It converts to a text or a number, as a bound argument may have to, and is seldom a real id.


class TurnAnswer(TypedDict):
    """How a revision answered a turn."""

    reply: str | None
    tools: list[str]
    """The tools that it called."""
    commit: str | None
    error: NotRequired[str | None]
    """Why a replayed turn has no reply."""


@dataclass
class RecordedTurn:
    """The stored messages of one turn."""

    messages: list[Message] = field(default_factory=list)

    @property
    def sent(self) -> list[Message]:
        """The user's messages with their images, as if they were new."""
        return [Message("user", each.content, images=each.images) for each in self.messages if each.role == "user"]

    @property
    def said(self) -> str:
        """What the user said."""
        return "\n\n".join(message.content for message in self.sent)

    @property
    def calls(self) -> list[tuple[ToolCall, str]]:
        """Each tool call, with its result."""
        results = {message.tool_call_id: message.content for message in self.messages if message.role == "tool"}
        calls = (call for message in self.messages for call in message.tool_calls)
        return [(call, results[call.id]) for call in calls if results.get(call.id, WAITS) != WAITS]

    def describe(self) -> TurnAnswer:
        """Its reply, tools and commit, as JSON."""
        last = self.messages[-1]
        reply = last.content if last.is_answer else None
        return {"reply": reply, "tools": [call.name for call, _ in self.calls], "commit": last.commit}


def turns_of(messages: Sequence[Message]) -> list[RecordedTurn]:
    """Splits a conversation into its turns, without what was left to a person."""
    turns = ([each for each in turn if not each.is_in_handoff] for turn in split_turns(messages) if not _is_left(turn))
    return [RecordedTurn(turn) for turn in turns if turn and turn[0].role == "user"]


def _is_left(turn: Sequence[Message]) -> bool:
    return next((each.is_in_handoff for each in turn if each.role == "assistant"), False)


class Recording:
    """Answers a call as the real turn's was: the same call if there is one, and otherwise the next to that tool."""

    def __init__(self, turns: Sequence[RecordedTurn]) -> None:
        self._all = [pair for turn in turns for pair in turn.calls]
        self._unused: list[tuple[ToolCall, str]] = []

    def begin(self, turn: RecordedTurn) -> None:
        """Moves on to the calls of this turn."""
        self._unused = turn.calls

    def answer(self, name: str, arguments: dict[str, Any]) -> str | None:
        """The recorded result for a call, if there is one."""
        if name in _READS_THE_REVISION:
            return None
        same = (pair for pair in (*self._unused, *self._all) if (pair[0].name, pair[0].parsed) == (name, arguments))
        found = next(same, None) or next((pair for pair in self._unused if pair[0].name == name), None)
        self._unused = [pair for pair in self._unused if pair is not found]
        return found[1] if found else None


def stand_in_user(spec: Spec, id: str = _PLACEHOLDER) -> User:
    """A user with a placeholder for each attribute that a tool rule binds, since a conversation stores none."""
    bound = (source.removeprefix("user.") for rule in spec.base.tool_rules.values() for source in rule.bind.values())
    return User(id, {name: _PLACEHOLDER for name in bound if name != "id"})


def as_check(turns: Sequence[RecordedTurn], *, has_judge: bool) -> dict[str, Any]:
    """Makes a check of these turns. It expects their tool calls, and the ids that the last reply repeats."""
    calls = [(call, result) for turn in turns for call, result in turn.calls]
    reply = turns[-1].messages[-1].content
    given = (each.content for turn in turns for each in turn.messages if each.role != "assistant")
    known = {word for text in given for word in _IDENTIFIER.findall(text)}
    expect: dict[str, Any] = {
        "contains": [*dict.fromkeys(word for word in _IDENTIFIER.findall(reply) if word in known)][:5],
        "calls_tool": [*dict.fromkeys(call.name for call, _ in calls if call.name not in META_TOOL_NAMES)],
    }
    if not any(expect.values()):
        rubric = {"judge": f"The last reply agrees in substance with this one: {one_line(reply, 1000)}"}
        expect = rubric if has_judge else {"contains": [reply.strip().split("\n")[-1][-40:].strip()]}
    return {
        "say": [turn.said for turn in turns],
        "expect": {key: value for key, value in expect.items() if value},
        "tool_results": {call.name: result for call, result in calls if call.name not in _RUNS_IN_A_CHECK},
    }
