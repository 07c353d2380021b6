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

    async def tail(self, count: int) -> list[Message]:
        return await self.conversations.tail(self.agent, self.name, count)

    async def append(self, messages: Sequence[Message]) -> None:
        await self.conversations.append(self.agent, self.name, messages)


@dataclass(frozen=True)
class Scratch:
    """A history that the caller brought, and that nobody keeps."""

    messages: list[Message] = field(default_factory=list)

    async def tail(self, count: int) -> list[Message]:
        return self.messages[-count:]

    async def append(self, messages: Sequence[Message]) -> None:
        self.messages.extend(messages)
