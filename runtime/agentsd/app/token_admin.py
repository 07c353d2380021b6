"""Creates and revokes named tokens, and puts that in the journal."""

from dataclasses import dataclass

from agentsd.changes.change import Outcome
from agentsd.config import layout
from agentsd.store.named_tokens import NamedTokenDict, NamedTokens, Rights
from agentsd.telemetry.events import Event, Events
from agentsd.util.text import one_line


class NewToken(Rights):
    """A token that was just created."""

    name: str
    token: str
    """The secret, which is shown this once."""


@dataclass(frozen=True)
class TokenAdmin:
    """The named tokens, as an admin changes them."""

    tokens: NamedTokens
    events: Events

    async def create(self, name: str, role: str, agents: list[str] | None, by: str) -> NewToken:
        """Makes a token. Only its hash is stored, so this answer is the one chance to read it."""
        token = await self.tokens.create(name, role, agents and [*map(layout.checked_name, agents)])
        self._record(f"created the {role} token {name}", by)
        return {"name": name, "role": role, "agents": agents, "token": token}

    async def revoke(self, name: str, by: str) -> Outcome:
        """Ends a token, and the console's passes that were made from it."""
        await self.tokens.revoke(name)
        return Outcome(True, self._record(f"revoked the token {name}", by), None)

    async def report(self) -> list[NamedTokenDict]:
        """Every token's holder, role and agents."""
        return [token.as_dict() for token in await self.tokens.all()]

    def _record(self, message: str, by: str) -> str:
        self.events.publish(Event("(tokens)", "token", message, data={"by": one_line(by)}))
        return message
