"""`TurnRequest`: what an agent is asked, and by whom. Every door makes one, and a cluster's queue stores it."""

import hashlib
import re
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from enum import StrEnum
from itertools import zip_longest
from typing import Any, NamedTuple, Self

from agentsd.conversation.image import Image
from agentsd.conversation.message import Message
from agentsd.conversation.user import User
from agentsd.errors import InvalidInput
from agentsd.settings import Settings

CHAT_PREFIX = "chat:"
_PRIVATE = re.compile(rf"{CHAT_PREFIX}~[0-9a-f]{{16}}:")
MAX_ID_LENGTH = 200
A_CONVERSATION = "a conversation to answer in; give the request a conversation id"
"""For errors. Each door has its own place for that id, so this names none."""
STAND_IN = Message("user", "(An answer has come.)")
"""The message of a request that brings none of its own. It is never stored."""


class Origin(StrEnum):
    """Who asks for a turn, which decides what the turn may do."""

    OPERATOR = "operator"
    CHAT = "chat"
    TRIGGER = "trigger"
    TRUSTED_TRIGGER = "trusted_trigger"


@dataclass(frozen=True)
class RetryHints:
    """What tells a retry from a new turn, for an HTTP request that has no idempotency key."""

    fingerprint: str  # equal for identical requests
    arrived: float
    is_marked_retry: bool


class ClientPlace(NamedTuple):
    """Where a client has put its new message, by the ids of its user's messages. It tells an edit from a new turn."""

    message: str
    after: str | None = None  # her message before it
    may_redo: bool = False  # It may take the place of a stored one, however old.
    last_had: str | None = None  # her newest message that this client has ever had, even if it has dropped it


@dataclass(frozen=True)
class TurnRequest:
    """What an agent is asked, and by whom."""

    messages: Sequence[Message]  # the new user messages
    conversation: str | None  # None: nothing is stored
    history: Sequence[Message] = ()  # what came before, as the client has it
    origin: Origin = Origin.OPERATOR
    user: User | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    key: str | None = None  # A second request with this key takes up the first one's turn.
    retry_hints: RetryHints | None = None
    asked: float = field(default_factory=time.time)  # An erasure of its user after this time ends it.
    use_tools: bool = True
    output_schema: Mapping[str, Any] | None = None  # counts where the agent's file has none
    wants_candidate: bool = False  # An operator tries the candidate of a rollout.
    wants_stable: bool = False  # An operator tries the stable side of a rollout.
    depth: int = 0  # how many agents have delegated on the way to this turn
    call: str | None = None  # the decided tool call whose outcome is its message
    is_from_browser: bool = False  # It comes under a user's own token, so no backend vouches for any of it.
    place: ClientPlace | None = None
    client_tools: Sequence[Mapping[str, Any]] = ()  # each with `name`, `description` and `parameters`
    results: Mapping[str, str] = field(default_factory=dict)  # of calls of those, by the call's id
    resumes: bool = False  # It brings only the user's `results` or her decision on `call`, and no message.
    continued: Sequence[Message] = ()  # without a conversation: the calls and results that follow `messages`

    def __post_init__(self) -> None:
        if not any(message.content.strip() or message.images or message.files for message in self.messages):
            raise InvalidInput("the message is empty")

    @property
    def is_from_runtime(self) -> bool:
        """True if a trigger asks, so that no client waits for the reply."""
        return self.origin in (Origin.TRIGGER, Origin.TRUSTED_TRIGGER)

    @property
    def is_from_user(self) -> bool:
        """True if it is a new message: no trigger's, no answer to a call, and no front end's request for a title."""
        return self.use_tools and not (self.is_from_runtime or self.call or self.resumes)

    def with_results(self, results: Mapping[str, str]) -> Self:
        """This request, as one that only resumes a turn with the results of the client's tools."""
        return replace(self, messages=[STAND_IN], results=results, resumes=True, place=None)

    @property
    def images(self) -> list[Image]:
        """The images of its history and of its new messages."""
        return [image for message in (*self.history, *self.messages) for image in message.images]

    def require_images_within(self, settings: Settings) -> None:
        """Raises `InvalidInput` if the new messages have too many images, or one that is too large."""
        images = [image for message in self.messages for image in message.images]
        if len(images) > settings.max_images:
            raise InvalidInput(f"a message has more than the limit of {settings.max_images} images")
        if any(image.size > settings.max_image_bytes for image in images):
            raise InvalidInput(f"an image is larger than the limit of {settings.max_image_bytes:,} bytes")

    def as_json(self) -> dict[str, Any]:
        """The request as JSON data. Queued requests outlast an upgrade, so these keys are a stored format."""
        return {name: value for name, value in vars(self).items() if name not in ("messages", "retry_hints")} | {
            "texts": [message.content for message in self.messages],
            "images": [[image.base64 for image in message.images] for message in self.messages],
            "note": self.messages[-1].note,
            "history": [message.wire_with_images() for message in self.history],
            "continued": [message.wire for message in self.continued],
            "user": self.user and self.user.as_dict(),
            "request": self.retry_hints and asdict(self.retry_hints),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Reads what `as_json` wrote. A field that an earlier release did not have gets its default."""
        *earlier, last = (
            Message("user", text, images=tuple(map(Image.from_base64, images)))
            for text, images in zip_longest(data["texts"], data.get("images", ()), fillvalue="")
        )
        given: dict[str, Any] = {each.name: data[each.name] for each in fields(cls) if each.name in data}
        given |= {
            "messages": [*earlier, replace(last, note=data.get("note", ""))],
            "history": [*map(Message.from_wire, data.get("history", ()))],
            "continued": [*map(Message.from_wire, data.get("continued", ()))],
            "place": ClientPlace(*data["place"]) if data.get("place") else None,
            "origin": Origin(data["origin"]),
            "user": User.of(data["user"]) if data.get("user") else None,
            "retry_hints": RetryHints(**data["request"]) if data.get("request") else None,
        }
        return cls(**given)


def checked_id(value: str, what: str = "a conversation id") -> str:
    """The value, if it can be an id. Raises `InvalidInput`."""
    if not (0 < len(value) <= MAX_ID_LENGTH and value.isprintable()):
        raise InvalidInput(f"{what} is 1 to {MAX_ID_LENGTH} printable characters")
    return value


def conversation_name(given: str, origin: Origin) -> str:
    """The name in the store. The chat token's conversations are a namespace of their own."""
    if origin is Origin.CHAT:
        if _PRIVATE.match(CHAT_PREFIX + given):
            raise InvalidInput("conversation ids of that form belong to users' tokens")
        return CHAT_PREFIX + checked_id(given)
    if given.startswith(CHAT_PREFIX):
        raise InvalidInput(f"conversation ids that begin with '{CHAT_PREFIX}' belong to the chat token")
    return checked_id(given)


def private_name(given: str, user: str) -> str:
    """The name of a conversation that a user's own token begins. So she can take no id from anyone else."""
    return f"{CHAT_PREFIX}~{hashlib.sha256(user.encode()).hexdigest()[:16]}:{checked_id(given)}"


def given_id(name: str) -> str:
    """The id by which its client knows the conversation of this name."""
    return name[found.end() :] if (found := _PRIVATE.match(name)) else name.removeprefix(CHAT_PREFIX)
