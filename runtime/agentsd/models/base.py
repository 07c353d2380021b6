"""The interface of a model: the prompt that goes in, and the answer that comes out."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from agentsd.conversation.message import Message
from agentsd.conversation.usage import Usage
from agentsd.errors import FieldError
from agentsd.tools.tool import Tool
from agentsd.util.text import estimate_tokens

if TYPE_CHECKING:  # It brings SQLAlchemy, which `agentsd chat` and `--help` do without.
    from agentsd.store.images import Images

OnText = Callable[[str], None]


@dataclass(frozen=True)
class Prompt:
    """All that one model call is given."""

    instructions: str
    notes: Sequence[str]  # what the runtime adds to the system prompt: context, word of a rollback
    messages: Sequence[Message]
    tools: Sequence[Tool]
    turn_length: int = 1  # how many of the last messages belong to the turn under way
    key: Hashable = None  # tells one conversation's prompts from another's
    must_call: bool = False  # The model is to answer with a tool call.
    output_schema: Mapping[str, Any] | None = None  # what an answer without tool calls is to fit
    summary: str = ""  # of the messages before these. It is sent as the first, whatever else has to go.
    image_store: "Images | None" = None  # has the bytes of the images that lack theirs

    @property
    def history(self) -> Sequence[Message]:
        """The messages from before this turn."""
        return self.messages[: -self.turn_length]

    @property
    def turn(self) -> Sequence[Message]:
        """The messages of this turn."""
        return self.messages[-self.turn_length :]

    @cached_property
    def tokens(self) -> int:
        """An estimate of the whole prompt's size in tokens."""
        fixed = estimate_tokens(self.system) + (Message("user", self.summary).tokens if self.summary else 0)
        return fixed + sum(m.tokens for m in self.messages) + sum(t.tokens for t in self.tools)

    @property
    def system(self) -> str:
        """The instructions and the notes, as one system prompt."""
        return "\n\n".join(part for part in (self.instructions, *self.notes) if part)


@dataclass(frozen=True)
class Answer:
    """The result of one model call: its message, and the tokens that it used."""

    message: Message
    usage: Usage
    window_front: int = 0  # the `seq` of the first message that the model saw, if that was stored
    cost_as_asked: float | None = None  # where a model of unknown price answered in the place of one with a price


class Asked(Protocol):
    """Whatever a budget pays for: a model, a chain of them, or a call that a graph makes itself."""

    name: str

    async def ask(self, prompt: Prompt, on_text: OnText | None) -> Answer:
        """Calls the model, and streams to `on_text` if there is one. Raises `ProviderError`."""


class Model(Asked, Protocol):
    """The interface for calling one model of one provider."""

    context_tokens: int | None = None  # its size, where the provider's package knows it
    max_tools: int | None = None  # the most that its provider takes in one request, where that is known
    is_priced: bool = True  # False if its answers have no known cost

    def left_out(self) -> list[str]:
        """The sampling parameters that are set, and that the model does not take."""
        return []


class MissingKey(FieldError):
    """A model has no key, and no address of its own that might need none."""
