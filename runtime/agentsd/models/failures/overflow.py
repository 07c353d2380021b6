"""Recognizes each provider's words for a prompt that is too large, and reads the sizes in them."""

import re


def _any_of(*patterns: str) -> re.Pattern[str]:
    """Compiles a pattern that matches any of these, in any case. `#` stands for a number, which is captured."""
    return re.compile("|".join(patterns).replace("#", r"(\d[\d,]{0,11})"), re.IGNORECASE)


_OVERFLOW = _any_of(
    r"context[_ ](?:length|window|size)[_ ](?:has been )?exceeded|ContextWindowExceeded",
    r"maximum (?:context|prompt|model) length",  # OpenAI, DeepSeek, OpenRouter, vLLM, Mistral, xAI
    r"(?:exceed\w*|longer than|larger than|greater than) [\w' ]{0,30}context[_ ](?:length|window|size|limit)",
    r"exceed_context_size_error",  # llama.cpp
    r"(?:prompt|input) (?:is )?too long",  # Anthropic, Bedrock
    r"exceeds the maximum number of tokens allowed",  # Gemini
    r"input tokens exceed the configured limit",  # OpenAI
    r"exceeded model token limit",  # Kimi
    r"Range of input length should be",  # Qwen
    r"Prompt exceeds max length",  # Z.ai
    r"reduce the length of the messages",  # Groq
    r"Invalid '\w+\[\d+\]\.(?:content|output)[^']*': string too long",  # OpenAI, for one huge message
)
# A request that is larger than a whole minute's allowance never passes, however long it waits.
_LARGER_THAN_THE_RATE_LIMIT = _any_of(r"Request too large.{0,200}?Limit #, Requested #")
_LIMIT = _any_of(
    r"(?:context|prompt|model)[_ ](?:length|size|window) (?:is |of |\()(?:only )?#",
    r"with # maximum context length",
    r"\d (?:tokens )?> #",
    r"tokens allowed \(?#",
    r"input length should be \[\d+, ?#",
    r"(?:configured limit of|token limit:|n_ctx\W+) ?#",
    r"too large.{0,200}?Limit #",
)
# In order, since some refusals give the sum of prompt and output first and the prompt's own size after it.
_COUNTED = (
    _any_of(r"# in the messages", r"# input tokens", r"context limit: # \+", r"n_prompt_tokens\W+#"),
    _any_of(
        r"(?:resulted in|contains|too long:|requested:?(?: about)?) #",
        r"(?:request|input|token count|input length) \(#",
    ),
)
_OUTPUT = _any_of(r"# in the output")  # OpenRouter


def is_overflow(text: str, status: int | None) -> bool:
    """True if a provider's error says that the prompt must be smaller."""
    if status == 413 or _LARGER_THAN_THE_RATE_LIMIT.search(text):
        return True
    return status not in (401, 403, 429) and bool(_OVERFLOW.search(text))


def overflow_sizes(text: str) -> tuple[int | None, int | None]:
    """The limit and the size of the prompt, in tokens, where the error gives them."""
    counted = _number(_COUNTED[0], text) or _number(_COUNTED[1], text)
    if counted:
        counted -= _number(_OUTPUT, text) or 0
    return _number(_LIMIT, text), counted


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    found = pattern.search(text)
    return int(next(filter(None, found.groups())).replace(",", "")) if found else None
