"""Deletes conversations: when asked, and when they have been idle for longer than the retention setting."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

from agentsd.changes.change import Outcome
from agentsd.errors import AgentsdError, NotFound, Overloaded
from agentsd.store.conversations.deletion import finish_deletions
from agentsd.store.sqlite.wiper import Wiper
from agentsd.store.store import Store
from agentsd.telemetry.events import Event, Events
from agentsd.turns.dispatcher import TurnDispatcher
from agentsd.util.text import one_line

_LONGEST_PAUSE_SECONDS = 3600


@dataclass(eq=False, repr=False)
class Retention:
    """Deletes conversations, and puts that in the journal."""

    _store: Store
    _turns: TurnDispatcher
    _events: Events
    _wiper: Wiper

    async def delete(self, agent: str, conversation: str, by: str, *, idle_since: float | None = None) -> Outcome:
        """Deletes a conversation between two of its turns, with the memories that belong to it alone."""
        owner = await self._store.conversations.owner(agent, conversation) if conversation.isprintable() else None
        user = owner and owner.user
        if not (rows := await self._turns.hide_conversation(agent, conversation, idle_since)):
            raise NotFound(f"{agent} has no conversation {conversation[:200]!r}")
        message = f"deleted the conversation {conversation}"
        data = {"conversation": conversation, "by": one_line(by), **({"user": user} if user else {})}
        self._events.publish(Event(agent, "deleted", message, data=data))
        await finish_deletions(self._store.database, rows)  # The next turn under that name does not wait for this.
        if idle_since is None:  # Retention wipes once for a whole round.
            await self._wiper.wipe_if_quick()
        return Outcome(True, message, None)

    async def keep_to(self, days: float) -> None:
        """Deletes the conversations that have been idle for `days`, round after round, until it is cancelled."""
        seconds = days * 24 * 3600
        while True:
            idle_since = time.time() - seconds
            with contextlib.suppress(AgentsdError):  # The database is away, and the next round tries again.
                async for agent, conversation in self._store.conversations.idle(idle_since):
                    with contextlib.suppress(NotFound, Overloaded):  # It has been spoken to meanwhile.
                        await self.delete(agent, conversation, "retention", idle_since=idle_since)
                await self._wiper.wipe_if_quick()
            await asyncio.sleep(max(1, min(_LONGEST_PAUSE_SECONDS, seconds / 10)))
