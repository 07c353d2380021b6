"""The schemas of what is stored of a user."""

from datetime import datetime

from agentsd.server.schemas.approvals import StoredCall
from agentsd.server.schemas.common import Schema
from agentsd.server.schemas.conversations import Conversation, ConversationLink, Memory, Message
from agentsd.server.schemas.journal import JournalEntry
from agentsd.store.conversations.summaries import Summary


class User(Schema):
    """A user, with the counts of what is stored."""

    id: str
    conversations: int
    memories: int
    updated: datetime


class UserMemory(Memory):
    """A memory of a user, with the agent that has it."""

    agent: str


class UserOverview(Schema):
    """A user's memories, and a preview of each conversation."""

    user: str
    conversations: list[Conversation]
    memories: list[UserMemory]


class ExportedConversation(ConversationLink):
    """A conversation with all its messages."""

    messages: list[Message]
    updated: datetime
    user: str | None
    """Null for a shared conversation, of which only the user's own turns are here."""
    summary: Summary | None


class ExportedRating(Schema):
    """A rating in one of a user's conversations."""

    id: str
    """The turn that was rated."""
    agent: str
    conversation: str
    commit: str
    score: float
    comment: str
    created: datetime


class UserExport(Schema):
    """All that is stored of a user."""

    user: str
    conversations: list[ExportedConversation]
    memories: list[UserMemory]
    calls: list[StoredCall]
    feedback: list[ExportedRating]
    events: list[JournalEntry]
    images: dict[str, str]
    """Each image in base64, by its digest."""
