"""`current_turn()`: what a Python tool or a graph can learn of the turn that it runs in."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

from agentsd.conversation.user import User
from agentsd.errors import AgentsdError


@dataclass(frozen=True)
class TurnInfo:
    """Who is asking, where, and which commit answers."""

    agent: str
    user: User | None
    conversation: str | None  # None if nothing is stored
    commit: str
    id: str

    @property
    def configurable(self) -> dict[str, str | None]:
        """The ids by which LangChain's tools and graphs keep users and conversations apart."""
        return {"thread_id": self.conversation or self.id, "user_id": self.user.id if self.user else None}

    def as_dict(self) -> dict[str, Any]:
        """The turn as JSON data, for a worker."""
        return vars(self) | {"user": self.user and [self.user.id, self.user.attributes]}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """The reverse of `as_dict`."""
        return cls(**data | {"user": data["user"] and User(*data["user"])})


CURRENT_TURN: ContextVar[TurnInfo] = ContextVar("current_turn")


def current_turn() -> TurnInfo:
    """The turn that this tool call or graph node belongs to. Raises `AgentsdError` anywhere else."""
    try:
        return CURRENT_TURN.get()
    except LookupError:
        raise AgentsdError("current_turn() is for a tool or a graph's node, during a turn") from None
