"""A commit as a value, and its text form."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

_IDENTITY = re.compile(r"(.*?) ?<(.*)> (\d{1,20}) \S+")
_LAST_SECOND = 253_370_764_800  # Git takes dates past the year 9999, and Python does not.
_TRAILER = re.compile(r"^([A-Za-z][A-Za-z-]*): (.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Identity:
    name: str
    email: str

    @classmethod
    def parse(cls, line: str) -> tuple["Identity", datetime]:
        found = _IDENTITY.match(line)
        if not found:
            return cls(line, ""), datetime.fromtimestamp(0, UTC)
        return cls(found[1], found[2]), datetime.fromtimestamp(min(int(found[3]), _LAST_SECOND), UTC)

    def stamped(self) -> str:
        now = datetime.now().astimezone()
        return f"{self.name} <{self.email}> {int(now.timestamp())} {now:%z}"


@dataclass(frozen=True)
class Commit:
    id: str
    tree: str
    parents: tuple[str, ...]
    author: Identity
    time: datetime
    message: str
    committer: Identity

    @classmethod
    def parse(cls, commit_id: str, data: bytes) -> "Commit":
        head, _, message = data.decode(errors="replace").partition("\n\n")
        fields = [line.partition(" ")[::2] for line in head.split("\n")]
        named = dict(fields)
        parents = tuple(value for key, value in fields if key == "parent")
        committer = Identity.parse(named.get("committer", ""))[0]
        return cls(commit_id, named["tree"], parents, *Identity.parse(named.get("author", "")), message, committer)

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def body(self) -> str:
        paragraphs = self.message.strip().split("\n\n")[1:]
        return "\n\n".join(paragraphs[:-1] if self.trailers else paragraphs)

    @cached_property
    def trailers(self) -> dict[str, str]:
        _, gap, last_paragraph = self.message.rstrip().rpartition("\n\n")
        return dict(_TRAILER.findall(last_paragraph)) if gap else {}


def compose_message(subject: str, body: str, trailers: Mapping[str, str]) -> str:
    """Each part is folded to one line, so that no text can pose as a trailer."""
    footer = "\n".join(f"{key}: {_one_line(value)}" for key, value in trailers.items() if value)
    return "\n\n".join(part for part in (_one_line(subject), _one_line(body), footer) if part) + "\n"


def _one_line(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text).strip()
