"""The schemas of the OpenAI-compatible API."""

from typing import Literal

from agentsd.conversation.message import Finish
from agentsd.server.schemas.common import Omittable, Schema


class Model(Schema):
    """An agent, as a model."""

    id: str
    """The agent's name."""
    object: Literal["model"]
    created: int
    """Always 0."""
    owned_by: str


class ModelList(Schema):
    """The agents that serve."""

    object: Literal["list"]
    data: list[Model]


class Usage(Schema):
    """The tokens and the cost of all model calls in the turn."""

    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    cost: float | None
    """In the currency of the models' prices. Null if a price is unknown."""


class ChatMessage(Schema):
    """The agent's reply."""

    role: Literal["assistant"]
    content: str


class ChatChoice(Schema):
    """The one choice of a completion."""

    index: int
    message: ChatMessage
    finish_reason: Finish
    """A refusal is `content_filter`."""


class ChatDelta(Schema):
    """A piece of the agent's reply."""

    role: Omittable[Literal["assistant"]]
    content: Omittable[str]


class ChunkChoice(Schema):
    """The one choice of a chunk."""

    index: int
    delta: ChatDelta
    finish_reason: Finish | None


class _Completion(Schema):
    id: str
    """Send it to `/v1/feedback` to rate the reply. In a stream, take the last chunk's."""
    created: int
    """A Unix time."""
    model: str
    """The agent's name."""
    system_fingerprint: str
    """The commit that answered."""


class ChatCompletion(_Completion):
    """A whole reply."""

    object: Literal["chat.completion"]
    choices: list[ChatChoice]
    usage: Usage


class ChatChunk(_Completion):
    """An event of a streamed reply."""

    object: Literal["chat.completion.chunk"]
    choices: list[ChunkChoice]
    usage: Omittable[Usage]
    """With `stream_options.include_usage`, in a last chunk without choices."""
