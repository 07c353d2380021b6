"""Reads the header of a SKILL.md. People write it as YAML, or as lines of `key: text` that only look like that."""

import contextlib
import re
from functools import lru_cache
from typing import NamedTuple

from agentsd.config.yaml_text.document import Document, Limits, decode, parse
from agentsd.errors import ConfigError

_HEADER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_ENTRY = re.compile(r"^(?=[\w-]+[ \t]*:(?!//))", re.MULTILINE)
# YAML would drop a part of these, as an anchor or a comment: `&co ...`, `Fixes #12`.
_MISREAD = re.compile(r"&|[^\"'|>#].*\s#\S")


class Header(NamedTuple):
    """What counts of a header. A text that it lacks is empty."""

    name: str
    description: str
    is_for_people_only: bool


def body_of(path: str, data: bytes) -> str:
    """A SKILL.md without its header."""
    text = decode(path, data)
    header = _HEADER.match(text)
    return text[header.end() if header else 0 :].strip()


@lru_cache(1024)
def read_header(path: str, data: bytes, limits: Limits) -> Header:
    """A SKILL.md's header. A fault in a key that does not count spoils nothing. Raises `ConfigError`."""
    header = _HEADER.match(decode(path, data))
    if header is None:
        raise ConfigError(path, 1, "it does not begin with a header between two lines of ---")
    lines = header[1].replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    whole = _as_yaml(path, lines, limits)
    entries = [each.partition(":") for each in _ENTRY.split(lines)]
    written = {key.strip().lower().replace("_", "-"): text for key, _, text in entries}

    def value(key: str) -> str:
        text = written.get(key, "")
        if not (key == "description" and _MISREAD.match(text.strip())):
            document = whole if whole and key in whole.data else _as_yaml(path, f"{key}: {text}", limits)
            if document and document.data.get(key) is None:
                return ""
            if document and (typed := document.as_typed([key])):
                return " ".join(typed.split())
        return _as_plain_text(path, key, " ".join(text.split()))

    is_disabled = value("disable-model-invocation").lower() not in ("", "false", "no", "off", "0")
    return Header(value("name"), value("description"), is_disabled)


def _as_yaml(path: str, text: str, limits: Limits) -> Document | None:
    with contextlib.suppress(ConfigError):
        return parse(path, text.encode(errors="replace"), limits)
    return None


def _as_plain_text(path: str, key: str, text: str) -> str:
    if not text.startswith(("'", '"')):
        return re.sub(r"^[|>][+-]? ", "", text)
    if text.count(text[0]) == 1:
        raise ConfigError(path, 1, f"its {key} begins with a quote that is never closed")
    return text[1:-1] if text.endswith(text[0]) else text
