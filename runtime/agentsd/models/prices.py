"""What a model call costs: by the model's `price` setting, or else by the list that `genai-prices` ships with."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from cachetools import LRUCache

from agentsd.config.schema.models import Price
from agentsd.conversation.usage import Usage
from agentsd.models.base import Answer, Prompt
from agentsd.util.text import estimate_tokens

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

Tariff = Callable[[Usage], float]
"""Gives the cost of one call's tokens."""

_PROVIDER_IDS = {"azure_openai": "azure"}
_NAMES_KEPT = 100


def find_tariff(name: str, base_url: str | None, price: Price | None) -> Tariff | None:
    """The tariff of `provider:model`, or None if its price is unknown. Blocks, since it may load the price list."""
    if price:
        return partial(_cost_by_setting, price)
    provider, _, model = name.partition(":")
    if provider == "ollama":  # Its names look like those of hosted models, whose prices say nothing of it.
        return None
    listing = _listing(provider, model, base_url)
    return partial(_cost_by_list, listing) if listing else None


class Tariffs:
    """The tariff of the model that is asked, and of any that a gateway lets answer in its place."""

    def __init__(self, name: str, base_url: str | None, price: Price | None) -> None:
        self.asked = find_tariff(name, base_url, price)
        self._provider, _, self._model = name.partition(":")
        self._base_url = base_url
        self._is_set = price is not None
        self._found: LRUCache[str, Tariff | None] = LRUCache(_NAMES_KEPT)

    def of(self, model: str) -> Tariff | None:
        """The tariff of the model that a reply names. A `price` setting holds for all."""
        if self._is_set or model in ("", self._model):
            return self.asked
        if model not in self._found:
            self._found[model] = self._find(model)
        return self._found[model]

    def _find(self, model: str) -> Tariff | None:
        bare = model.rpartition("/")[2]  # Gateways put a vendor before the name.
        for name in dict.fromkeys([model, bare]):
            if tariff := find_tariff(f"{self._provider}:{name}", self._base_url, None):
                return tariff
        is_a_version_of_it = self._model.rpartition("/")[2].removesuffix("-latest") in bare
        return self.asked if is_a_version_of_it else None


def priced(answer: Answer, prompt: Prompt, tariffs: Tariffs, model: str) -> Answer:
    """The answer with its cost, at the price of the `model` that the reply names."""
    if tariff := tariffs.of(model):
        return replace(answer, usage=replace(answer.usage, cost=tariff(_counts(answer, prompt))))
    as_asked = tariffs.asked(_counts(answer, prompt)) if tariffs.asked else None
    return replace(answer, usage=replace(answer.usage, cost=None), cost_as_asked=as_asked)


def _counts(answer: Answer, prompt: Prompt) -> Usage:
    """A call's tokens. Our own estimate stands in for a count that the provider did not report."""
    usage, message = answer.usage, answer.message
    cached = usage.cache_read_tokens + usage.cache_write_tokens
    input_tokens = max(usage.input_tokens or prompt.tokens, cached)
    output_tokens = usage.output_tokens or replace(message, signed=None).tokens + estimate_tokens(message.reasoning)
    return replace(usage, input_tokens=input_tokens, output_tokens=output_tokens)


def _cost_by_setting(price: Price, usage: Usage) -> float:
    uncached = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
    return (
        uncached * price.input
        + usage.cache_read_tokens * (price.input if price.cache_read is None else price.cache_read)
        + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
        + usage.output_tokens * price.output
    ) / 1_000_000


def _listing(provider: str, model: str, base_url: str | None) -> "PriceCalculation | None":
    """Looks for a model among those of its host, then of its provider, and behind a gateway then by name alone."""
    from genai_prices import Usage as Counts
    from genai_prices import calc_price

    look_up = partial(calc_price, Counts(input_tokens=1, output_tokens=1), model)
    searches = [partial(look_up, provider_id=_PROVIDER_IDS.get(provider, provider))]
    if base_url:
        searches = [partial(look_up, provider_api_url=base_url), *searches, look_up]
    for search in searches:
        with contextlib.suppress(LookupError):
            return search()
    return None


def _cost_by_list(listing: "PriceCalculation", usage: Usage) -> float:
    """Prices each call anew, since a list price can depend on the prompt's size and the time of day."""
    from genai_prices import Usage as Counts

    counts = Counts(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    return float(listing.model.calc_price(counts, listing.provider).total_price)
