"""A person takes a conversation over, answers in it, and hands it back."""

import uuid
from dataclasses import dataclass

from agentsd.changes.change import Outcome
from agentsd.conversation.slack_thread import SlackThread
from agentsd.errors import InvalidInput, NotFound
from agentsd.store.conversations.delegate_links import row_of_caller
from agentsd.store.store import Store
from agentsd.telemetry.events import Event, Events
from agentsd.turns.dispatcher import PersonsReply, TurnDispatcher
from agentsd.util.text import for_terminal, one_line, well_formed

MOST_REPLY_CHARS = 20_000


@dataclass(frozen=True)
class HandoffDesk:
    """The customer reads the name of whoever takes her conversation. The journal names `by`, if that is another."""

    store: Store
    turns: TurnDispatcher
    events: Events

    async def take_over(self, agent: str, conversation: str, person: str, by: str = "") -> Outcome:
        """From now on the conversation's messages are only stored. A turn that runs ends as usual."""
        person = _checked(agent, conversation, person)
        if SlackThread.of(conversation):
            raise InvalidInput("a Slack thread can't be taken over; answer in the thread itself")
        if has_changed := await self.store.handoffs.begin(agent, conversation, person=person):
            message = f"{person} has taken a conversation over"
            await self._publish(agent, conversation, "taken_over", message, one_line(by) or person)
        return Outcome(has_changed, f"{person} has the conversation", None)

    async def reply(self, agent: str, conversation: str, person: str, text: str, by: str = "") -> Outcome:
        """Answers the customer, and so takes the conversation over."""
        if not 0 < len(text.strip()) <= MOST_REPLY_CHARS:
            raise InvalidInput(f"a reply is 1 to {MOST_REPLY_CHARS:,} characters")
        await self.take_over(agent, conversation, person, by)
        said = self.events.scrub(well_formed(text.strip()))
        reply = PersonsReply(uuid.uuid4().hex[:16], _checked(agent, conversation, person), said)
        await self.turns.add_reply(agent, conversation, reply)
        await self._publish(
            agent, conversation, "handoff_message", f"{reply.author} has replied", one_line(by) or reply.author
        )
        return Outcome(True, f"replied as {reply.author}", None)

    async def hand_back(self, agent: str, conversation: str, person: str) -> Outcome:
        """The agent answers the next message, and reads all that was said."""
        person = _checked(agent, conversation, person)
        if await self.store.conversations.owner(agent, conversation) is None:
            raise NotFound(f"{agent} has no conversation {conversation[:200]!r}")
        if has_changed := await self.store.handoffs.end(agent, conversation):
            # So a page learns of it from its `after`, even if it was not waiting just then.
            await self.turns.add_reply(agent, conversation, PersonsReply(uuid.uuid4().hex[:16], person, ""))
            await self._publish(agent, conversation, "handed_back", f"{person} has handed a conversation back", person)
        return Outcome(has_changed, f"{agent} has the conversation", None)

    async def _publish(self, agent: str, conversation: str, kind: str, message: str, person: str) -> None:
        owner = await self.store.conversations.owner(agent, conversation)
        data = {"conversation": conversation, "by": person, **({"user": owner.user} if owner and owner.user else {})}
        self.events.publish(Event(agent, kind, message, data=data))


def _checked(agent: str, conversation: str, person: str) -> str:
    """The person's name as it is shown. Raises if it is empty, or no customer could read the conversation."""
    if not (agent + conversation).isprintable():
        raise NotFound(f"{agent[:100]!r} has no conversation {conversation[:200]!r}")
    if row_of_caller(conversation) is not None:
        raise InvalidInput("a delegate answers another agent here; take over the conversation that asked it")
    if not (name := for_terminal(one_line(well_formed(person), 64)).strip()):
        raise InvalidInput("a person needs a name, which the customer reads")
    return name
