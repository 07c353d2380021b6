"""Keeps `<think>...</think>` at the start of a reply apart from the answer."""

import re

from agentsd.models.base import OnText
from agentsd.util.text import well_formed

_NAMES = ("think", "thinking", "thought")
_OPENING = re.compile(rf"\s*<({'|'.join(_NAMES)})>")
_LONE_CLOSING = "\n</think>\n"  # Some chat templates write the opening tag themselves, into the prompt.


def split_reasoning(text: str) -> tuple[str, str]:
    """Splits a reply into its reasoning and its answer. One that ends inside the tags is all reasoning."""
    if opening := _OPENING.match(text):
        reasoning, _, answer = text[opening.end() :].partition(f"</{opening[1]}>")
        return reasoning.strip(), answer.lstrip()
    reasoning, closing, answer = text.partition(_LONE_CLOSING)
    if closing and "<think>" not in reasoning:
        return reasoning.strip(), answer.lstrip()
    return "", text


def lacks_opening_tag(text: str) -> bool:
    """True for a reply with reasoning whose opening tag the chat template wrote."""
    return not _OPENING.match(text) and split_reasoning(text)[1] != text


class AnswerStream:
    """Passes on the pieces of a reply, but for the reasoning at its start.

    If the reply `may_begin_inside` the tags, all is held until the closing tag or the end.
    """

    def __init__(self, on_text: OnText, *, may_begin_inside: bool = False) -> None:
        self._on_text = on_text
        self._may_begin_inside = may_begin_inside
        self._held = ""
        self._closing_tag = ""  # set while the reply is inside the tags
        self._has_reasoned = False
        self.has_spoken = False

    def feed(self, piece: str) -> None:
        """Takes the next piece of the reply, and passes on what belongs to the answer."""
        if not self.has_spoken:
            piece = self._answer_in(self._held + piece)
        if piece:
            self.has_spoken = True
            self._on_text(well_formed(piece))

    def flush(self) -> None:
        """Passes on a reply that ended while it could not yet be told from reasoning."""
        if self._held.strip() and not self._closing_tag:
            self._on_text(self._held)

    def _answer_in(self, text: str) -> str:
        """What of `text` is surely the answer. What can't be told yet is held."""
        self._held = ""
        if not self._has_reasoned:
            if opening := _OPENING.match(text):
                self._has_reasoned = True
                self._closing_tag = f"</{opening[1]}>"
            elif self._is_undecided(text):
                self._held = text
                return ""
            elif self._may_begin_inside:
                self._has_reasoned = True
                return split_reasoning(text)[1]
            else:
                return text
        if self._closing_tag:
            reasoning, closing, text = text.partition(self._closing_tag)
            if not closing:
                self._held = reasoning[-len(self._closing_tag) :]
                return ""
            self._closing_tag = ""
        return text.lstrip()

    def _is_undecided(self, text: str) -> bool:
        if self._may_begin_inside:
            return _LONE_CLOSING not in text
        return any(f"<{name}>".startswith(text.lstrip()) for name in _NAMES)
