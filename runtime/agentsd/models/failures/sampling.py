"""The sampling parameters, which many reasoning models refuse. A call can do without them."""

import re
from collections.abc import Collection

from agentsd.models.failures.failure import Failure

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
