"""A turn: what is asked, by whom, and what comes back."""

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from agentsd.conversation.message import Message
from agentsd.conversation.user import User
from agentsd.errors import InvalidInput, TurnError
from agentsd.models.base import Usage
from agentsd.settings import Settings

CHAT_PREFIX = "chat:"
MAX_ID_LENGTH = 200


class Origin(StrEnum):
    """Who asks for a turn, which decides what the turn may do."""

    OPERATOR = "operator"
    CHAT = "chat"
    TRIGGER = "trigger"
    TRUSTED_TRIGGER = "trusted_trigger"


class Piece(str):
    """Part of a streamed reply: a string that also knows the commit that wrote it."""

    commit: str

    def __new__(cls, text: str, commit: str) -> Self:
        piece = super().__new__(cls, text)
        piece.commit = commit
        return piece

    @property
    def text(self) -> str:
        """The piece as a plain string."""
        return str(self)


@dataclass(frozen=True)
class RequestInfo:
    """What tells a retry of an HTTP request that has no idempotency key."""

    fingerprint: str  # equal for identical requests
    arrived: float
    is_marked_retry: bool


@dataclass(frozen=True)
class Turn:
    """What an agent is asked, and by whom."""

    messages: Sequence[Message]  # the new user messages
    conversation: str | None  # None: nothing is stored
    history: Sequence[Message] = ()  # what came before, as the client has it
    origin: Origin = Origin.OPERATOR
    request_key: str | None = None
    use_tools: bool = True
    on_piece: Callable[[Piece], None] | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    resumed: bool = False  # A cluster has begun it before, and it is one run however often it is taken up.
    request: RequestInfo | None = None
    depth: int = 0  # how many agents have delegated on the way to this turn
    user: User | None = None
    is_shared: bool = False  # Several users speak in its conversation. The runner decides that.
    asked: float = field(default_factory=time.time)  # An erasure of its user after this time ends it.
    output_schema: Mapping[str, Any] | None = None  # the request's, which counts where the agent's file has none
    call: str | None = None  # the decided tool call whose outcome is its message
    wants_candidate: bool = False  # An operator tries the candidate of a rollout.
    candidate_of: str | None = None  # the rollout in which it is on the candidate's side

    @property
    def is_from_runtime(self) -> bool:
        """True if no client waits for it."""
        return self.origin in (Origin.TRIGGER, Origin.TRUSTED_TRIGGER)

    @property
    def owner(self) -> str | None:
        """The user whose data its messages are."""
        return self.user.id if self.user else None

    @property
    def faces_users(self) -> bool:
        """True if it is a user's turn, or users read its conversation."""
        return bool(self.user or self.is_shared)

    @property
    def is_visitors(self) -> bool:
        """True if it comes from outside the team that runs the agent, or is read there."""
        return self.origin is Origin.CHAT or self.faces_users

    def __post_init__(self) -> None:
        if not any(message.content.strip() or message.images for message in self.messages):
            raise InvalidInput("the message is empty")


@dataclass(frozen=True)
class Reply:
    """A turn's answer, and the commit that wrote it."""

    text: str
    commit: str
    usage: Usage = field(default_factory=Usage)
    cut_off: bool = False  # by the limit on tokens
    refused: bool = False  # by the model, or by its provider's content filter
    id: str = ""  # by which it can be rated

    @classmethod
    def of(cls, answer: Message, usage: Usage | None = None) -> Self:
        """The reply that a turn's last message gives."""
        cut_off, refused = answer.finish == "length", answer.finish == "content_filter"
        return cls(answer.content, answer.commit or "", usage or Usage(), cut_off, refused, answer.turn or "")

    def __str__(self) -> str:
        return self.text


def cut_short(why: str) -> TurnError:
    """The error for a turn that can't go on, and whose tools may have run."""
    error = TurnError(why)
    error.ran_tools = True
    return error


def checked_id(value: str, what: str = "a conversation id") -> str:
    """The value, if it can be an id. Raises `InvalidInput`."""
    if not (0 < len(value) <= MAX_ID_LENGTH and value.isprintable()):
        raise InvalidInput(f"{what} is 1 to {MAX_ID_LENGTH} printable characters")
    return value


def conversation_name(given: str, origin: Origin) -> str:
    """The name in the store. The chat token's conversations are a namespace of their own."""
    if origin is Origin.CHAT:
        return CHAT_PREFIX + checked_id(given)
    if given.startswith(CHAT_PREFIX):
        raise InvalidInput(f"conversation ids that begin with '{CHAT_PREFIX}' belong to the chat token")
    return checked_id(given)


def require_images_within(turn: Turn, settings: Settings) -> None:
    """Raises `InvalidInput` if a turn brings too many images, or one that is too large."""
    if sum(len(message.images) for message in turn.messages) > settings.max_images:
        raise InvalidInput(f"a message has more than the limit of {settings.max_images} images")
    images = (image for message in turn.messages for image in message.images)
    if any(len(image.data or b"") > settings.max_image_bytes for image in images):
        raise InvalidInput(f"an image is larger than the limit of {settings.max_image_bytes:,} bytes")
