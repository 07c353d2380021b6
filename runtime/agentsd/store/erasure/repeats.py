"""Finds the messages that hold a user's words: her turns, the runtime's copies, and what a model has repeated.

A repeat is known by a word that came in only with her. Where a model has said one or a search has found it, just that
text goes. Where a model has passed one to a tool, the whole turn goes, since what the call left behind may hold it too.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from agentsd.conversation.message import Message
from agentsd.store.text_search.terms import telling_terms

_REVIEW = "review_feedback"  # It records whom it quotes.
_COPYING_TOOLS = ("search_conversation", "search_memory", "ask_")
_NAME_OR_NUMBER = re.compile(r"(?<=[\w,] )[A-Z]\w+|\b\w*\d\w*|\b[\w.+-]{1,64}@[\w.-]+")


@dataclass
class Log:
    """A conversation's messages, and which of them must go."""

    agent: str
    name: str
    messages: Sequence[Message]
    attributed: Collection[str]  # the turns in which the user spoke, or into which her words were copied
    is_delegates: bool  # Its questions were written by a model, and not by people.
    lost_turns: set[str | int] = field(default_factory=set)  # A message of no turn is known by its `seq`.
    lost_texts: set[int] = field(default_factory=set)  # by `seq`: the texts that go from turns which stay

    def loses(self, message: Message, user: str) -> bool:
        """True if a message goes with its turn. What someone else wrote never does."""
        return _key(message) in self.lost_turns and not self.is_by_others(message, user)

    def is_by_others(self, message: Message, user: str) -> bool:
        """True for what another person, or a trigger's sender, wrote."""
        is_written = message.role == "user" and message.source != "client" and not message.decision
        return is_written and message.user != user and not self.is_delegates


def mark_repeats(logs: Sequence[Log], user: str, remembered: Collection[str]) -> None:
    """Marks what goes from a conversation, which is the first of `logs`, and from its delegates'.

    `remembered` has the texts of the memories for everyone that were made from her words.
    """
    main = logs[0]
    before = takewhile(lambda each: each.turn not in main.attributed and each.user != user, main.messages)
    by_others = (each for each in main.messages if main.is_by_others(each, user))
    brought = telling_terms(" ".join(remembered)).union(*(_brought(log, user) for log in logs))
    # Without a turn of hers, the conversation has no part that is known to be from before her words.
    known = _terms([*(before if main.attributed else ()), *by_others])
    search = _Search(user, brought - known, knows_memories=bool(remembered))
    for log in reversed(logs):  # A delegate's tools show which words of its answers are from elsewhere.
        search.mark(log)


def _brought(log: Log, user: str) -> set[str]:
    """The words that came into a conversation with a user's turns, or with a review that quotes her."""
    tools, own = _tools(log), [each for each in log.messages if each.user == user]
    reviews = (each for each in log.messages if each.turn in log.attributed and tools.get(each.seq) == _REVIEW)
    # A reply to her is mostly the model's own wording, but its names and numbers may be from her attributes.
    named = " ".join(found for each in own if each.is_answer for found in _NAME_OR_NUMBER.findall(each.content))
    return _terms([*(each for each in own if not each.is_answer), *reviews]) | telling_terms(named)


@dataclass
class _Search:
    user: str
    words: set[str]
    knows_memories: bool  # Otherwise hers have been forgotten, and there is no telling what a recall showed.
    _in_lost_results: set[str] = field(default_factory=set)  # with the ids of the calls that those turns left waiting

    def mark(self, log: Log) -> None:
        tools = _tools(log)
        for message in log.messages:
            if log.is_by_others(message, self.user) or (message.erased and message.user != self.user):
                continue
            tool = tools.get(message.seq)
            saw_her_memory = message.role == "assistant" and message.turn in log.attributed
            if self._takes_its_turn(log, message, tool):
                log.lost_turns.add(_key(message))
                self._in_lost_results |= _terms([message] if tool is not None else [])
            elif _is_from_elsewhere(log, message, tool):
                self.words -= _terms([message])
            elif saw_her_memory or self._repeats(message.content, message.reasoning):
                log.lost_texts.add(message.seq)

    def _takes_its_turn(self, log: Log, message: Message, tool: str | None) -> bool:
        if _key(message) in log.lost_turns or message.user == self.user:
            return True
        if message.turn in log.attributed and (tool == _REVIEW or not self.knows_memories):
            return True
        if message.decision:
            return message.decision["call"] in self._in_lost_results
        return self._repeats(message.content) if message.role == "user" else self._repeats(*_arguments(message))

    def _repeats(self, *texts: str) -> bool:
        return not self.words.isdisjoint(telling_terms(" ".join(texts)))


def _is_from_elsewhere(log: Log, message: Message, tool: str | None) -> bool:
    """True for the result of a tool that knows nothing of the conversation but its arguments."""
    if message.decision:
        return bool(message.decision["agent"] == log.agent)  # Otherwise it has a delegate's answer.
    return tool is not None and not tool.startswith(_COPYING_TOOLS)


def _key(message: Message) -> str | int:
    return message.turn or message.seq


def _tools(log: Log) -> dict[int, str]:
    """The tool that gave each result, by the result's `seq`."""
    called, tools = dict[str | None, str](), {}
    for message in log.messages:
        called |= {call.id: call.name for call in message.tool_calls}
        if message.role == "tool":
            tools[message.seq] = called.get(message.tool_call_id, "")
    return tools


def _arguments(message: Message) -> list[str]:
    return [str([*call.parsed.values()]) if call.parsed else call.arguments for call in message.tool_calls]


def _terms(messages: Iterable[Message]) -> set[str]:
    texts = (text for each in messages for text in (each.content, each.reasoning, *_arguments(each)))
    return telling_terms(" ".join(texts))
