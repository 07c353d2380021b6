"""Where a turn reads what came before it, and writes its own messages."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from agentsd.conversation.graph_state import GraphState, StartingState, starting_state
from agentsd.conversation.message import Message, split_turns
from agentsd.store.conversations.log import Conversations
from agentsd.store.conversations.owner import NOBODY, Owner

_FEWEST_READ = 16


class Transcript(Protocol):
    """A conversation, as one turn reads and writes it."""

    unsaved: list[Message]
    """Messages that are stored only with the model's first answer, so that a failed turn can simply be sent again."""

    async def history(self, count: int) -> Sequence[Message]:
        """At least the last `count` messages before this turn, if there are so many."""

    async def append(self, message: Message, state: GraphState | None = None) -> None:
        """Stores a message, after whatever is `unsaved`, and a graph's `state` in the same step."""

    @property
    def has_paused(self) -> bool:
        """True if a graph has lately ended a turn with a question."""

    @property
    def taken_back(self) -> Sequence[Message]:
        """The latest messages that this turn's client has taken back."""

    async def graph_state(self) -> StartingState:
        """What the agent's graph has kept of the turns that stand."""

    async def save_graph_state(self, commit: str, state: GraphState) -> None:
        """Stores a newer state for a turn that has stored a message."""


@dataclass
class StoredTranscript:
    """A `Transcript` that reads and writes a conversation in the message log."""

    conversations: Conversations
    agent: str
    name: str
    owner: Owner = NOBODY  # whose it is, once this turn has spoken in it
    unsaved: list[Message] = field(default_factory=list)
    recent: list[Message] = field(default_factory=list)  # the log's end as the turn found it
    retracted: frozenset[int] = frozenset()  # the messages that the client has taken back, by `seq`
    retracted_turns: frozenset[str | None] = frozenset()
    imported: Sequence[Message] = ()  # what the client's history has, and the log lacks
    _read: int = 0
    _has_written: bool = False
    _turn_begins: int = 1  # its first `seq`

    async def open(self, count: int) -> None:
        """Reads the last `count` messages, or as many more as it takes to have the last turn whole."""
        self._read = max(count, _FEWEST_READ)
        self.recent = await self.conversations.tail(self.agent, self.name, self._read)
        while len(self.recent) == self._read and len(split_turns(self.recent)) < 2:
            self._read *= 2
            self.recent = await self.conversations.tail(self.agent, self.name, self._read)
        self._turn_begins = self.recent[-1].seq + 1 if self.recent else 1

    def resume(self, begun: Sequence[Message]) -> None:
        """Continues the turn that stored the messages `begun`, so that its history ends before them."""
        self._turn_begins = begun[0].seq

    async def close_open_calls(self, results: Sequence[Message]) -> None:
        """Stores results for the calls that a crash, a cancelled turn or the user left unanswered."""
        await self.conversations.append(self.agent, self.name, results)

    async def history(self, count: int) -> Sequence[Message]:
        """At least the last `count` messages before this turn, if there are so many."""
        needed = count + len(self.retracted)
        if needed > self._read == len(self.recent):
            self._read = needed
            self.recent = await self.conversations.before(self.agent, self.name, self._turn_begins, needed)
        kept = (each for each in self.recent if each.seq < self._turn_begins and each.seq not in self.retracted)
        return [*kept, *self.imported]

    @property
    def has_paused(self) -> bool:
        """True if a graph has lately ended a turn with a question."""
        return any(each.finish == "paused" for each in self.recent)

    @property
    def taken_back(self) -> Sequence[Message]:
        """The latest messages that this turn's client has taken back."""
        return [each for each in self.recent if each.seq in self.retracted]

    async def graph_state(self) -> StartingState:
        """What the agent's graph has kept of the turns that the client has not taken back."""
        stored = await self.conversations.graph_states(self.agent, self.name) if self.recent else []
        return starting_state(stored, self.retracted_turns)

    async def save_graph_state(self, commit: str, state: GraphState) -> None:
        """Stores a newer state for a turn that has stored a message."""
        await self.conversations.save_graph_state(self.agent, self.name, commit, state)

    async def append(self, message: Message, state: GraphState | None = None) -> None:
        """Stores a message. With the first go the user's words, and what the client's history has changed."""
        first, self.unsaved = self.unsaved, []
        opens, self._has_written = bool(first) and not self._has_written, True
        new = [*self.imported, *first] if opens else first
        stamped = [replace(each, commit=message.commit, user=message.user) for each in new]
        await self.conversations.append(
            self.agent, self.name, [*stamped, message], self.retracted if opens else (), self.owner, state
        )


@dataclass
class ScratchTranscript:
    """A `Transcript` in memory, for a history that the caller brought. Nothing is stored."""

    earlier: Sequence[Message] = ()
    unsaved: list[Message] = field(default_factory=list)
    turn: list[Message] = field(default_factory=list)
    state: GraphState = field(default_factory=GraphState)
    has_paused = False  # A graph's revision stays the same here, and so it reads its state anyway.
    taken_back = ()

    async def history(self, count: int) -> Sequence[Message]:
        """The whole history that the caller brought, whatever `count` is."""
        return self.earlier

    async def append(self, message: Message, state: GraphState | None = None) -> None:
        """Keeps a message in `turn`."""
        self.turn += [*self.unsaved, message]
        self.unsaved, self.state = [], state or self.state

    async def graph_state(self) -> StartingState:
        """The state that the caller brought."""
        return StartingState(self.state)

    async def save_graph_state(self, commit: str, state: GraphState) -> None:
        """Keeps a newer state."""
        self.state = state
