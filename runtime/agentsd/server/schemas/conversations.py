"""The schemas of conversations and memories."""

from datetime import datetime
from typing import Literal

from agentsd.conversation.message import CallState as State
from agentsd.conversation.message import Finish, ToolOutcome
from agentsd.server.schemas.common import Omittable, Schema
from agentsd.store.conversations.summaries import Summary


class ConversationLink(Schema):
    """Names a conversation."""

    agent: str
    id: str


class Conversation(ConversationLink):
    """A conversation in a list."""

    messages: int
    """How many it has."""
    updated: datetime
    user: str | None
    preview: str
    """The beginning of its first message."""
    lowest_score: float | None
    """Its worst rating."""
    seq: Omittable[int]
    """In a search by words, the message that matches best."""
    snippet: Omittable[str]
    """The part of that message that matches."""


class FunctionCall(Schema):
    """A tool's name and arguments."""

    name: str
    arguments: str
    """As the model wrote them, which may not be JSON."""


class ToolCall(Schema):
    """A model's request to call a tool."""

    id: str
    type: Literal["function"]
    function: FunctionCall


class ImageLink(Schema):
    """An image, whose bytes are at `/api/agents/{name}/images/{digest}`."""

    digest: str
    media_type: str


class Decision(Schema):
    """What became of a tool call that waited for a person."""

    call: str
    agent: str
    """The agent that made the call, which may be a delegate."""
    tool: str
    state: State
    by: str | None
    reason: str
    decided: datetime | None
    outcome: ToolOutcome | None


class Message(Schema):
    """A stored message."""

    role: Literal["user", "assistant", "tool"]
    content: str
    commit: str | None
    """The revision that served."""
    turn: str | None
    created: datetime
    tool_calls: Omittable[list[ToolCall]]
    tool_call_id: Omittable[str]
    """The call that a tool's message answers."""
    model: Omittable[str]
    finish: Omittable[Finish]
    """Why the model ended its reply. Left out for `stop`."""
    reasoning: Omittable[str]
    source: Omittable[Literal["runtime", "client", "graph"]]
    """Set if a trigger, a client's own history or the agent's graph brought it."""
    images: Omittable[list[ImageLink]]
    retracted: Omittable[bool]
    """True if a client has taken it back, so that the model no longer sees it."""
    user: Omittable[str]
    """In a shared conversation, whose turn it belongs to."""
    decision: Omittable[Decision]
    """Set if it is the runtime's notice of a decided call."""
    erased: Omittable[bool]
    """True if it held the words of a user who has been erased."""


class NumberedMessage(Message):
    """A message, with its place in the conversation."""

    seq: int
    """From 1."""
    idempotency_key: Omittable[str]


class Rating(Schema):
    """A rating of a reply."""

    turn: str
    score: float
    """From 0 to 1."""
    comment: str
    created: datetime
    by: Literal["user", "you", "other"]
    """`user` is the conversation's user, and `you` the holder of this request's token."""


class MessagePage(Schema):
    """A page of a conversation's messages, oldest first, and what else is known of it."""

    messages: list[NumberedMessage]
    next: int | None
    """The next page's `after`. Null on the last page."""
    total: int
    """How many messages there are on all pages."""
    summary: Summary | None
    running: bool
    """True while a turn runs in it."""
    updated: datetime | None
    user: str | None
    shared: bool
    """True if several users may speak in it."""
    caller: ConversationLink | None
    """The conversation for which a delegate answers here."""
    delegates: list[ConversationLink]
    """The conversations in which delegates answer for this one."""
    feedback: list[Rating]


class StopReceipt(Schema):
    """What became of a request to stop a turn."""

    changed: bool
    """False if no turn was running."""
    message: str


class Memory(Schema):
    """Something that an agent remembers."""

    id: int
    content: str
    tags: list[str]
    conversation: str | None
    """The one conversation that it is for."""
    user: Omittable[str]
    """The one user that it is for."""
    created: datetime


class ForgottenMemory(Schema):
    """A memory that was deleted."""

    forgotten: int
    """Its id."""
