"""`Person`: who proposes or decides, and what they may."""

from collections.abc import Collection
from dataclasses import dataclass

from agentsd.errors import Forbidden
from agentsd.util.text import few
from agentsd_watcher import Identity

_NO_ADDRESS = "editor@agentsd.invalid"


@dataclass(frozen=True)
class Person:
    """By default an operator, who may do everything."""

    name: str
    email: str | None = None
    agents: Collection[str] | None = None  # None for all
    is_admin: bool = True
    may_approve: bool = True

    @property
    def identity(self) -> Identity:
        """The person as a commit's author."""
        name, email = (_for_a_header(text) for text in (self.name, self.email or ""))
        return Identity(name or "an editor", email or _NO_ADDRESS)

    def is_allowed(self, agents: Collection[str]) -> bool:
        """True if the person is allowed every one of these agents."""
        return self.agents is None or {*agents} <= {*self.agents}

    def require(self, agents: Collection[str]) -> None:
        """Raises `Forbidden` unless the person is allowed every agent that a change concerns."""
        if others := [agent for agent in agents if not self.is_allowed([agent])]:
            raise Forbidden(f"this also changes {few(others)}, which this token is not for")


def _for_a_header(text: str) -> str:
    return "".join(char for char in text[:200] if char.isprintable() and char not in "<>").strip()
