"""Recognizes each provider's words for refusing a part of a request that a call can do without."""

import re
from collections.abc import Collection
from enum import Enum, auto

from agentsd.models.failures.failure import Failure
from agentsd.models.failures.overflow import is_overflow, overflow_sizes


class Part(Enum):
    """A part of a request that a provider may refuse."""

    ANY_IMAGE = auto()  # The model has no vision.
    FORCED_CALL = auto()
    SCHEMA = auto()
    SOME_IMAGE = auto()  # One is corrupt or too large, or there are too many.


# OpenRouter refuses with a 404, llama.cpp and Ollama with a 500, and a provider's package with no status.
_STATUSES = (None, 400, 404, 413, 415, 422, 500, 501)
_NO_VISION = (
    r"image_url is only supported by certain models",  # OpenAI
    r"(?:not|n't) support (?:image inputs?|images|vision|multimodal)(?! (?:in|of|with|larger|smaller|over)\b)",
    r"image input(?: modality)?s? (?:is|are) not (?:supported|enabled)",  # llama.cpp, Gemini, Mistral
    r"no endpoints found that support image input",  # OpenRouter
    r"not a multimodal model|at most 0 image",  # vLLM
    r"unknown variant .image_url",  # DeepSeek
    r"missing data required for image input",  # Ollama
)
_WORDS = {
    Part.ANY_IMAGE: "|".join(_NO_VISION),
    Part.FORCED_CALL: r"tool[_ ]?choice|forced (?:tool|function)",
    Part.SCHEMA: r"schema|grammar|structured.output|json.mode|(?:response|output|text)[_. ](?:format|type|mime|config)",
    Part.SOME_IMAGE: r"image|payload size",
}


def parts_named(failure: Failure) -> list[Part]:
    """The parts that a failure blames, the surest first."""
    if failure.status not in _STATUSES:
        return []
    named = [part for part, words in _WORDS.items() if re.search(words, failure.text, re.IGNORECASE)]
    if not failure.is_overflow:
        return named
    # A limit in tokens is the window's business. One in bytes is most likely hit by images.
    limit, _ = overflow_sizes(failure.text)
    is_in_bytes = Part.SOME_IMAGE in named or not is_overflow(failure.text, None)
    return [Part.SOME_IMAGE] if is_in_bytes and limit is None else []


def parts_suspected(failure: Failure) -> list[Part]:
    """The parts to try without when a provider calls a request invalid and does not say why."""
    if failure.status in (400, 415, 422) and not failure.is_overflow:
        return [Part.FORCED_CALL, Part.SCHEMA, Part.SOME_IMAGE]
    return []


# Of two that a model does not take together, the earlier is left out.
SAMPLING = ("top_k", "top_p", "presence_penalty", "frequency_penalty", "logit_bias", "seed", "temperature")
FIXED_WITH_TEMPERATURE = frozenset({"temperature", "top_p", "top_k"})

_NOT_TAKEN = (
    r"unsupported|(?:not|n't) (?:support|permitted|allowed|enabled)|deprecated|unrecognized|unknown|unexpected keyword"
    r"|cannot both|only (?:be set|\S+ is allowed)|unset when"
)


def refused_sampling(failure: Failure, sent: Collection[str]) -> str | None:
    """The parameter, of those `sent`, that a failure says the model does not take. A value out of range is not that."""
    if failure.status not in (None, 400, 422):  # A provider's package refuses with no status.
        return None
    for name in (each for each in SAMPLING if each in sent):
        named = rf"\b{name.replace('_', '_?')}\b(?!\W?: [\d{{])"  # With its value, it is in a quote of the request.
        if re.search(rf"{named}.{{0,60}}(?:{_NOT_TAKEN})|(?:{_NOT_TAKEN}).{{0,40}}{named}", failure.text, re.I):
            return name
    return None
