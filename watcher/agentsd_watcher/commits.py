"""A commit as a value, and its text form."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

_IDENTITY = re.compile(r"(.*?) ?<(.*)> (\d{1,20}) \S+")
_LAST_SECOND = 253_370_764_800  # Git takes dates past the year 9999, and Python does not.
_TRAILER = re.compile(r"^([A-Za-z][A-Za-z-]*): (.*)$", re.MULTILINE)


class Identity(NamedTuple):
    """The name and email address of a commit's author or committer."""

    name: str
    email: str

    @classmethod
    def parse(cls, line: str) -> tuple["Identity", datetime]:
        """Reads the identity and the time from a commit's `author` or `committer` header."""
        found = _IDENTITY.match(line)
        if not found:
            return cls(line, ""), datetime.fromtimestamp(0, UTC)
        return cls(found[1], found[2]), datetime.fromtimestamp(min(int(found[3]), _LAST_SECOND), UTC)

    def stamped(self) -> str:
        """The identity with the current time, as a commit's header has it."""
        now = datetime.now().astimezone()
        return f"{self.name} <{self.email}> {int(now.timestamp())} {now:%z}"


@dataclass(frozen=True)
class Commit:
    """A parsed git commit. `time` is the author's."""

    id: str
    tree: str
    parents: tuple[str, ...]
    author: Identity
    time: datetime
    message: str
    committer: str  # as its header has it, since few readers need it parsed

    @classmethod
    def parse(cls, commit_id: str, data: bytes) -> "Commit":
        """Parses a raw commit object."""
        head, _, message = data.decode(errors="replace").partition("\n\n")
        fields = [line.partition(" ")[::2] for line in head.split("\n")]
        named = dict(fields)
        parents = tuple(value for key, value in fields if key == "parent")
        committer = named.get("committer", "")
        return cls(commit_id, named["tree"], parents, *Identity.parse(named.get("author", "")), message, committer)

    @property
    def parent(self) -> str | None:
        """Its first parent, if it has any."""
        return self.parents[0] if self.parents else None

    @property
    def subject(self) -> str:
        """The message's first line."""
        return self.message.partition("\n")[0]

    @property
    def body(self) -> str:
        """The message without its subject and trailers."""
        paragraphs = self.message.strip().split("\n\n")[1:]
        return "\n\n".join(paragraphs[:-1] if self.trailers else paragraphs)

    @cached_property
    def trailers(self) -> dict[str, str]:
        """The `Key: value` lines of the message's last paragraph."""
        _, gap, last_paragraph = self.message.rstrip().rpartition("\n\n")
        return dict(_TRAILER.findall(last_paragraph)) if gap else {}


def compose_message(subject: str, body: str, trailers: Mapping[str, str]) -> str:
    """Builds a commit message. Each part is folded to one line, so that no text can pose as a trailer."""
    footer = "\n".join(f"{key}: {_one_line(value)}" for key, value in trailers.items() if value)
    return "\n\n".join(part for part in (_one_line(subject), _one_line(body), footer) if part) + "\n"


def _one_line(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text).strip()
