"""`Customer`: on whose behalf a client asks, and which stored conversation an id of that client's means."""

from collections.abc import Collection
from dataclasses import dataclass

from agentsd.conversation.request import Origin, conversation_name, private_name
from agentsd.conversation.user import User
from agentsd.store.store import Store


@dataclass(frozen=True)
class Customer:
    """A user, or a visitor whom nobody has named, as a token vouches for her."""

    origin: Origin
    user: User | None = None
    holds_token: bool = False  # The token is her own, and not a backend's.
    agents: Collection[str] | None = None  # None for all

    async def conversation(self, store: Store, agent: str, given: str) -> str:
        """The name in the store. One that her own token has begun comes first, and it begins any that is not hers."""
        name = conversation_name(given, self.origin)
        if self.user is None or self.origin is not Origin.CHAT:
            return name
        private = private_name(given, self.user)
        if await store.conversations.owner(agent, private):
            return private
        return private if self.holds_token and not await self.is_in(store, agent, name) else name

    async def is_in(self, store: Store, agent: str, name: str) -> bool:
        """True if the conversation is stored and hers, or is a shared one in which she has spoken."""
        owner = await store.conversations.owner(agent, name)
        if owner and owner.is_shared:
            return self.user in await store.attributions.users_in(agent, name, speakers=True)
        return owner is not None and (owner.user or None) == self.user
