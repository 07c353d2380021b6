"""Where a turn reads its history and writes its messages."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from agentsd.store.conversations import Conversations
from agentsd.store.message import Message


class Transcript(Protocol):
    async def tail(self, count: int) -> list[Message]: ...

    async def append(self, messages: Sequence[Message]) -> None: ...


@dataclass(frozen=True)
class Stored:
    conversations: Conversations
    agent: str
    name: str
    _tails: dict[int, list[Message]] = field(default_factory=dict)

    async def tail(self, count: int) -> list[Message]:
        """A turn asks for the same twice as it begins, and in a cluster each read goes to the database."""
        if count not in self._tails:
            self._tails[count] = await self.conversations.tail(self.agent, self.name, count)
        return self._tails[count]

    async def append(self, messages: Sequence[Message]) -> None:
        self._tails.clear()
        await self.conversations.append(self.agent, self.name, messages)


@dataclass(frozen=True)
class Scratch:
    """A history that the caller brought, and that nobody keeps."""

    messages: list[Message] = field(default_factory=list)

    async def tail(self, count: int) -> list[Message]:
        return self.messages[-count:]

    async def append(self, messages: Sequence[Message]) -> None:
        self.messages.extend(messages)
