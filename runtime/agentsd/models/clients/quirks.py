"""Where providers of the chat completions API differ from OpenAI in what they take.

A quirk is known from a model's name or address. Behind a gateway it is learnt from the first refusal that shows it.
"""

import re
from enum import Enum, auto


class Quirk(Enum):
    """One way in which a provider's requests must differ from OpenAI's."""

    REASONING_CONTENT = auto()  # each message of the model has `reasoning_content`, even if another model wrote it
    THOUGHT_SIGNATURE = auto()  # the first call of each message has a signature, or the word that stands in for one
    MAX_TOKENS = auto()  # the limit of a reply is `max_tokens`, not `max_completion_tokens`
    NO_STREAM_OPTIONS = auto()
    SHORT_IDS = auto()  # nine letters and digits, though the server itself makes longer ones
    NO_TEXT_WITH_CALLS = auto()
    NO_SYSTEM_ROLE = auto()
    CACHE_MARKS = auto()  # Claude caches a prompt only where it is marked


_DEEPSEEK = r"^deepseek:|^\w+:deepseek-(?:chat|reasoner|flash|pro|v\d)| api\.deepseek\.com"
_MISTRAL = r"^mistralai:| \S+\.mistral\.ai"
_OLLAMA = r" \S+:11434$"
_KNOWN = {
    Quirk.REASONING_CONTENT: _DEEPSEEK,
    Quirk.THOUGHT_SIGNATURE: r"^\w+:gemini-|gemini\S* \S+\.googleapis\.com",
    Quirk.MAX_TOKENS: f"{_DEEPSEEK}|{_MISTRAL}|{_OLLAMA}",
    Quirk.NO_STREAM_OPTIONS: _MISTRAL,
    Quirk.CACHE_MARKS: r"^openrouter:~?anthropic/|:~?anthropic/\S+ openrouter\.ai",
}
_UNKNOWN_KEY = r"(?is)(?=.*(?:unsupported|not supported|not permitted|unrecognized|unknown))"
_REFUSALS = {
    Quirk.REASONING_CONTENT: r"(?is).*(?:reasoning_content.{0,40}(?:passed back|missing)|missing .?reasoning_content)",
    Quirk.THOUGHT_SIGNATURE: r"(?s).*missing a .?thought_signature",
    Quirk.MAX_TOKENS: rf"{_UNKNOWN_KEY}.*max_completion_tokens",
    Quirk.NO_STREAM_OPTIONS: rf"{_UNKNOWN_KEY}.*stream_options",
    Quirk.SHORT_IDS: r"(?s).*(?:with a length of 9|strings with length 9)",
    Quirk.NO_TEXT_WITH_CALLS: r"(?s).*either content or tool_calls, but not both",
    Quirk.NO_SYSTEM_ROLE: r"(?s).*(?:System role not supported|Developer instruction is not enabled)",
}


def known_quirks(name: str, host: str) -> frozenset[Quirk]:
    """The quirks known from a model's name, as `provider:model`, and its host, with the port if there is one."""
    return frozenset(quirk for quirk, pattern in _KNOWN.items() if re.search(pattern, f"{name} {host}"))


def quirks_in(refusal: str) -> frozenset[Quirk]:
    """The quirks that a provider's refusal shows."""
    return frozenset(quirk for quirk, pattern in _REFUSALS.items() if re.match(pattern, refusal))


def refuses_field(refusal: str, field: str) -> bool:
    """True if a provider says that it does not take this field of a message, though it sent the field itself."""
    return bool(re.match(rf"{_UNKNOWN_KEY}.*['\"`.]{re.escape(field)}\b", refusal))
