"""`Reply` and `Piece`: what `send()` and `stream()` give a program."""

from dataclasses import dataclass, field
from typing import Self

from agentsd.conversation.usage import Usage
from agentsd.conversation.waiting import WaitingDict


@dataclass(frozen=True)
class Reply:
    """A turn's answer, and the commit that wrote it."""

    text: str
    commit: str
    usage: Usage = field(default_factory=Usage)
    cut_off: bool = False  # by the limit on tokens
    refused: bool = False  # by the model, or by its provider's content filter
    id: str = ""  # by which it can be rated
    paused: bool = False  # It is a question of the agent's graph, and the next message answers it.
    waiting: list[WaitingDict] = field(default_factory=list, hash=False)  # for the user: see `confirm`, `send_results`
    handed_off: bool = False  # A person has the conversation, so the message was stored and the model was not called.

    def __str__(self) -> str:
        return self.text


class Piece(str):
    """Part of a streamed reply: a string that also knows the commit that wrote it."""

    commit: str

    def __new__(cls, text: str, commit: str) -> Self:
        piece = super().__new__(cls, text)
        piece.commit = commit
        return piece

    @property
    def text(self) -> str:
        """The piece as a plain string."""
        return str(self)
