"""The interface through which turns are asked for, wherever they then run."""

from typing import NamedTuple, Protocol

from agentsd.conversation.events import TurnEnded, TurnEvents
from agentsd.conversation.request import TurnRequest
from agentsd.registry.handle import AgentHandle


class PersonsReply(NamedTuple):
    """What a person of the team writes to the user. One without text only marks a change of hands."""

    id: str
    author: str
    text: str


class TurnDispatcher(Protocol):
    """Runs the work on each conversation in order: in this process, or on any node of a cluster."""

    async def find(self, name: str) -> AgentHandle:
        """The agent of this name, even one that another node has only just added. Raises `NotFound`."""

    async def run(self, handle: AgentHandle, request: TurnRequest, events: TurnEvents | None = None) -> TurnEnded:
        """Answers a turn. It gives `events` all of the turn's but the end, which it returns."""

    async def hide_conversation(self, agent: str, conversation: str, idle_since: float | None) -> list[int]:
        """Begins a deletion between two turns, and returns its rows: none if it was spoken to after `idle_since`."""

    async def redact(self, agent: str, conversation: str, user: str) -> None:
        """Takes a user's words out of a conversation that is not her own, between two turns."""

    async def add_reply(self, agent: str, conversation: str, reply: PersonsReply) -> None:
        """Stores a person's reply, between two turns. Raises `NotFound`."""

    async def is_running(self, agent: str, conversation: str) -> bool:
        """True if a turn of the conversation runs, or waits to."""

    async def running_conversations(self, agent: str) -> dict[str, float]:
        """The agent's conversations in which a turn runs or waits to, each with the Unix time at which that began."""

    async def stop_turn(self, agent: str, conversation: str) -> bool:
        """Begins to end the conversation's running turn. Those that wait behind it go on. False if none runs."""

    async def end_turns_of(self, user: str) -> None:
        """Ends the running and queued turns of the user with this digest."""

    async def release_requests(self) -> None:
        """Gives every request that still waits for a turn an error which says what became of it."""
