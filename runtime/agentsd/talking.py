"""The methods of `AgentProcess` by which a program, a user or a person speaks in a conversation."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from functools import partial
from typing import Any

from agentsd.app.host import Host
from agentsd.conversation.attachment_reading import with_files_read
from agentsd.conversation.events import Text, TurnEnded, TurnEvent, TurnEvents
from agentsd.conversation.message import Message
from agentsd.conversation.message_fields import MessageDict
from agentsd.conversation.reply import Piece, Reply
from agentsd.conversation.request import STAND_IN, Origin, TurnRequest, conversation_name
from agentsd.conversation.user import User
from agentsd.customers.answers import Answer
from agentsd.customers.conversations import SeenConversationDict
from agentsd.customers.customer import Customer
from agentsd.errors import InvalidInput
from agentsd.store.conversations.handoffs import HandoffDict
from agentsd.store.conversations.log import DEFAULT_CONVERSATION
from agentsd.tools.tool import as_text
from agentsd.turns.streaming import streamed

Content = str | list[dict[str, Any]]
"""A text, or parts of text, images and files as OpenAI's chat API has them."""
UserId = str | Mapping[str, Any] | None
"""A user's id, or a mapping of `id` and attributes."""
ClientTools = Sequence[Mapping[str, Any]]
"""Tools that the caller runs, each with its `name`, `description` and `parameters`."""
_NONE = {"type": "object", "properties": {}}  # the parameters of a tool that takes none


class Talking(ABC):
    """An agent's conversations, for use from Python."""

    name: str

    @abstractmethod
    def _running(self) -> Host:
        """The services. Raises `Unavailable` unless the agent runs."""

    async def send(
        self,
        text: Content,
        conversation: str = DEFAULT_CONVERSATION,
        *,
        user: UserId = None,
        metadata: Mapping[str, Any] | None = None,
        candidate: bool = False,
        tools: ClientTools = (),
    ) -> Reply:
        """One turn. Raises `TurnError` if no answer comes.

        `candidate` tries the change that is being rolled out. `tools` describes those of `client_tools` that you run.
        """
        return (await self._run(_request(text, conversation, user, metadata, candidate, tools))).reply

    async def stream(
        self,
        text: Content,
        conversation: str = DEFAULT_CONVERSATION,
        *,
        user: UserId = None,
        metadata: Mapping[str, Any] | None = None,
        candidate: bool = False,
        tools: ClientTools = (),
    ) -> AsyncIterator[Piece]:
        """One turn, as strings that also have `.commit`."""
        events = self.stream_events(text, conversation, user=user, metadata=metadata, candidate=candidate, tools=tools)
        async with contextlib.aclosing(events):
            async for event in events:
                if isinstance(event, Text):
                    yield Piece(event.text, event.commit)

    async def stream_events(
        self,
        text: Content,
        conversation: str = DEFAULT_CONVERSATION,
        *,
        user: UserId = None,
        metadata: Mapping[str, Any] | None = None,
        candidate: bool = False,
        tools: ClientTools = (),
    ) -> AsyncGenerator[TurnEvent, None]:
        """One turn, as numbered events: its text, its tool calls, its graph's own events, and last its end."""
        run = partial(self._run, _request(text, conversation, user, metadata, candidate, tools))
        async with contextlib.aclosing(streamed(run)) as batches:
            async for batch in batches:
                for event in batch:
                    yield event

    async def messages(self, conversation: str = DEFAULT_CONVERSATION) -> list[MessageDict]:
        """Every message of a conversation, each with its commit."""
        stored = await self._running().store.conversations.whole(self.name, conversation)
        return [message.as_dict() for message in stored]

    async def confirm(
        self, call: str, approved: bool, *, user: UserId = None, reason: str = "", tools: ClientTools = ()
    ) -> Reply:
        """Gives or declines a confirmation from a reply's `waiting`, for its user, and resumes the turn."""
        answers, like = (
            self._running().answers,
            _request(STAND_IN.content, DEFAULT_CONVERSATION, user, None, False, tools),
        )
        asked = await answers.find(Customer(Origin.OPERATOR, like.user, agents=[self.name.partition(".")[0]]), call)
        decided = await answers.confirm(asked, Answer(call, approved is True, reason), may_repeat=False)
        return (await answers.resume(decided, like, None)).reply

    async def send_results(
        self,
        results: Mapping[str, Any],
        conversation: str = DEFAULT_CONVERSATION,
        *,
        user: UserId = None,
        metadata: Mapping[str, Any] | None = None,
        tools: ClientTools = (),
    ) -> Reply:
        """Resumes a turn with the results of your own tools, by their ids in a reply's `waiting`."""
        request = _request(STAND_IN.content, conversation, user, metadata, False, tools)
        return (await self._run(request.with_results({key: as_text(it) for key, it in results.items()}))).reply

    async def messages_as_seen(
        self, conversation: str = DEFAULT_CONVERSATION, *, user: UserId = None, after: int = 0, wait: float = 0
    ) -> SeenConversationDict:
        """A conversation as its user saw it, and may see it again. It can `wait` seconds for what comes `after`."""
        customer = Customer(Origin.OPERATOR, None if user is None else User.of(user))
        return await self._running().own_conversations.read(customer, self.name, conversation, after, wait=wait)

    async def handoffs(self) -> list[HandoffDict]:
        """Its conversations that wait for a person, or that one has."""
        return [each for each in await self._running().store.handoffs.all() if each["agent"] == self.name]

    async def take_over(self, conversation: str, person: str) -> None:
        """Leaves a conversation to this person. Its messages are then stored, and the model is not called."""
        await self._running().handoffs.take_over(self.name, conversation, person)

    async def reply_as(self, person: str, text: str, conversation: str = DEFAULT_CONVERSATION) -> None:
        """Answers the user as a person, which takes her conversation over."""
        await self._running().handoffs.reply(self.name, conversation, person, text)

    async def hand_back(self, conversation: str = DEFAULT_CONVERSATION) -> None:
        """Gives a conversation back to the agent, with all that was said."""
        await self._running().handoffs.hand_back(self.name, conversation, "a program")

    async def _run(self, request: TurnRequest, events: TurnEvents | None = None) -> TurnEnded:
        host = self._running()
        request.require_images_within(host.settings)
        return await host.turns.run(host.registry.get(self.name), await with_files_read(request), events)


def _request(
    text: Content,
    conversation: str,
    user: UserId,
    metadata: Mapping[str, Any] | None,
    candidate: bool,
    tools: ClientTools,
) -> TurnRequest:
    if not isinstance(conversation, str):
        raise InvalidInput(f"a conversation id is text, not {type(conversation).__name__}")
    said = Message.from_wire({"role": "user", "content": text}, takes_files=True)
    name = conversation_name(conversation, Origin.OPERATOR)
    offered = [
        {"name": it["name"], "description": it.get("description", ""), "parameters": it.get("parameters", _NONE)}
        for it in tools
    ]
    speaker = None if user is None else User.of(user, metadata)
    return TurnRequest([said], name, user=speaker, wants_candidate=candidate, client_tools=offered)
