"""Keeps the ends of recent conversations in memory."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cachetools import LRUCache

from agentsd.conversation.graph_state import GraphState
from agentsd.conversation.message import Message
from agentsd.store.conversations.graph_states import StateRow, rows_after

_CACHED_CHARS = 16_000_000
_CHARS_PER_MESSAGE = 1000  # what the objects around a message's text weigh
_MOST_STATE_CHARS = 64_000  # A larger state would crowd out other conversations.


class Tail(NamedTuple):
    """The end of a conversation, kept in memory."""

    messages: list[Message]
    is_whole: bool
    states: Sequence[StateRow] | None = None  # of the agent's graph, if they are known

    def weight(self) -> int:
        """Its size in the cache, in characters."""
        texts = sum(len(message.content) for message in self.messages) + _size_of(self.states)
        return texts + _CHARS_PER_MESSAGE * (len(self.messages) + 1)


class Tails:
    """The cached ends, by agent and conversation. It belongs to the event loop."""

    def __init__(self) -> None:
        self._cache: LRUCache[tuple[str, str], Tail] = LRUCache(_CACHED_CHARS, Tail.weight)

    def get(self, agent: str, name: str) -> Tail | None:
        """A conversation's end, if it is cached."""
        return self._cache.get((agent, name))

    def put(self, agent: str, name: str, tail: Tail) -> None:
        """Caches a conversation's end, in place of any other."""
        self.drop(agent, name)
        if _size_of(tail.states) > _MOST_STATE_CHARS:
            tail = tail._replace(states=None)
        with contextlib.suppress(ValueError):  # It alone is larger than the cache.
            self._cache[agent, name] = tail

    def drop(self, agent: str, name: str) -> None:
        """Forgets a conversation's end."""
        self._cache.pop((agent, name), None)

    def extend(self, agent: str, name: str, new: Sequence[Message], first_seq: int, state: GraphState | None) -> None:
        """Adds messages, and a graph's state, to an end that is cached, as the database would give them back."""
        if tail := self.get(agent, name):
            numbered = [_as_stored(message, seq) for seq, message in enumerate(new, first_seq)]
            states = rows_after(tail.states, state) if state and tail.states is not None else tail.states
            self.put(agent, name, Tail([*tail.messages, *numbered], tail.is_whole, states))

    def forget_states(self, agent: str, name: str) -> None:
        """Has a graph's states read from the database again."""
        if tail := self.get(agent, name):
            self.put(agent, name, tail._replace(states=None))


def _size_of(states: Sequence[StateRow] | None) -> int:
    return sum(len(row.body) for row in states or ())


def _as_stored(message: Message, seq: int) -> Message:
    return replace(message, seq=seq, note="", images=tuple(replace(each, data=None) for each in message.images))
