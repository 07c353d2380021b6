"""The interface of a provider's client: one request goes in, and one completion comes out."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from agentsd.conversation.usage import Usage
from agentsd.models.base import OnText
from agentsd.models.request import Attachments, Request


class RawCall(NamedTuple):
    """A tool call as a provider gave it. A model may leave out any part."""

    id: str | None
    name: str | None
    arguments: str | None


@dataclass(frozen=True)
class Completion:
    """What a provider answered, before it is made into a message."""

    text: str
    calls: list[RawCall]
    ending: str  # why the reply ended, in the provider's own word
    usage: Usage
    reasoning: str = ""
    attachments: Attachments = field(default_factory=dict)  # what must go back with this message; any JSON
    signs_prefix: bool = False  # The attachments are valid only while all that came before them is unchanged.
    model: str = ""  # the name that the reply gives for its model. A gateway may have picked another.


class Client(Protocol):
    """Speaks one provider's API. It is immutable, and makes one attempt for each call."""

    @property
    def takes_own_ids(self) -> bool:
        """True if the server accepts the tool call ids that it made itself. Some refuse them."""

    @property
    def takes_images_in_results(self) -> bool:
        """True if a tool result can hold images. Otherwise only a user's message can."""

    @property
    def sampling(self) -> frozenset[str]:
        """The names of the sampling parameters that it sends."""

    def without(self, parameters: Collection[str]) -> "Client":
        """A client that leaves out these sampling parameters."""

    async def complete(self, request: Request, on_text: OnText | None) -> Completion:
        """Calls the model, and streams to `on_text` if there is one. Raises whatever its libraries raise."""

    def adapted(self, refusal: str) -> "Client | None":
        """A client that avoids what the provider has just refused, if the words of the refusal show how."""
