"""The `model` section, whose form `judge_model` and `embeddings` share."""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import Discriminator, Field, JsonValue, PositiveFloat, PositiveInt, Tag, model_validator

from agentsd.config.schema.section import Section, fault
from agentsd.config.variables import Setting, settings_in


class Price(Section):
    """What a million tokens cost."""

    input: float = Field(ge=0)
    """The price of a million input tokens."""
    output: float = Field(ge=0)
    """The price of a million output tokens."""
    cache_read: float | None = Field(None, ge=0)
    """For input that the provider has cached. By default, as `input`."""
    cache_write: float | None = Field(None, ge=0)
    """For input that it adds to its cache. By default, as `input`."""


class ModelConfig(Section):
    """A model, and how to connect to its provider."""

    name: str = Field(min_length=1)
    """`provider:NAME`, such as `openai:gpt-6-luna`, or `echo`, the offline stand-in."""
    base_url: str | None = None
    """The provider's address, for a gateway or a local server."""
    api_key: str | None = None
    """The provider's API key. Write it as `${VAR}`. By default the provider's usual variable is read."""
    headers: dict[str, str] = Field(default_factory=dict)
    """Sent with every request to the provider."""
    temperature: float | None = Field(None, ge=0)
    """The sampling temperature. By default, the provider's. It is left out for a model that takes none."""
    max_tokens: PositiveInt | None = None
    """The most tokens in one answer. By default, the provider's limit."""
    timeout: PositiveFloat | None = None
    """Seconds for one model call, with its retries. By default, `AGENTSD_MODEL_TIMEOUT`."""
    max_retries: int = Field(2, ge=0, le=10)
    """How often a 429, a 5xx or a lost connection is tried again. A stream that has shown a word is not."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Further arguments for the provider's LangChain class, such as `reasoning_effort`."""
    context_tokens: int | None = Field(None, ge=256)
    """The size of its context. By default the model's known size, or what its first refusal shows."""
    price: Price | None = None
    """What a million tokens cost. By default, what genai-prices knows of the model, in US dollars."""
    fallbacks: list["Model"] = Field(default_factory=list, max_length=10)
    """Models that answer in its place, in this order, on an outage, a timeout, a rate limit, a 402 or a 404."""

    @property
    def fallback_settings(self) -> list["ModelConfig"]:
        """Each fallback as a `ModelConfig`. It inherits nothing, so that no key goes to the wrong host."""
        return [ModelConfig(name=each) if isinstance(each, str) else each for each in self.fallbacks]

    @model_validator(mode="after")
    def _one_level_of_fallbacks(self) -> Self:
        if any(each.fallbacks for each in self.fallback_settings):
            raise fault("a fallback can't have fallbacks of its own; list them all here", "fallbacks")
        return self

    def connection_settings(self, *path: str | int) -> Iterator[Setting]:
        """Every value in which `${VAR}` is expanded."""
        yield Setting((*path, "name"), self.name)
        yield Setting((*path, "base_url"), self.base_url or "")
        yield Setting((*path, "api_key"), self.api_key or "", credential=True)
        yield from settings_in((*path, "headers"), self.headers)
        yield from settings_in((*path, "options"), self.options)
        for index, fallback in enumerate(self.fallback_settings):
            yield from fallback.connection_settings(*path, "fallbacks", index)


Model = Annotated[
    Annotated[str, Field(min_length=1), Tag("[name]")] | Annotated[ModelConfig, Tag("[mapping]")],
    Discriminator(lambda value: "[mapping]" if isinstance(value, dict | ModelConfig) else "[name]"),
]
