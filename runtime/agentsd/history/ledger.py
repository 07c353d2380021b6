"""How often an agent has been rebuilt, and which of its changes were undone. Commit trailers carry both."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from agentsd.config.overlay import Entries, digest
from agentsd.history.trailers import Trailers

MAX_UNDONE = 100


def change_ids(before: Entries, after: Entries) -> list[str]:
    """One id for each entry that `after` adds or alters. Spacing does not make a change a different one."""
    fresh = {key: value for key, value in after.items() if before.get(key) != value}
    return [digest([key, _words(value)]) for key, value in fresh.items()]


def _words(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _lines(item) if key == "code" else _words(item) for key, item in value.items()}
    return value.split() if isinstance(value, str) else value


def _lines(code: Any) -> Any:
    """In code, how deep a line lies is meaning, but the width of a level is not."""
    if not isinstance(code, str):
        return _words(code)
    lines = [(len(line) - len(line.lstrip()), line.split()) for line in code.splitlines() if line.strip()]
    depths = {indent: depth for depth, indent in enumerate(sorted({indent for indent, _ in lines}))}
    return [(depths[indent], words) for indent, words in lines]


def self_change_ids(before: Entries, after: Entries) -> list[str]:
    """Taking an entry out is a change too, which can be undone and must then not be repeated."""
    removed = {key: value for key, value in before.items() if key not in after}
    return [*change_ids(before, after), *(digest(["remove", each]) for each in change_ids({}, removed))]


@dataclass(frozen=True)
class Ledger:
    """An agent's count of rebuilds, and the ids of its changes that were undone."""

    rebuilds: int = 0
    undone: tuple[str, ...] = ()

    @classmethod
    def from_trailers(cls, trailers: Trailers) -> "Ledger":
        """Reads a ledger from a commit's trailers."""
        count = trailers.rebuilds or ""
        return cls(int(count) if count.isdecimal() and len(count) < 10 else 0, tuple((trailers.undone or "").split()))

    def trailers(self, base_digest: str) -> Trailers:
        """The ledger as trailers. They name the base, so a reader can tell that a person has changed it since."""
        if self == Ledger():
            return Trailers()
        return Trailers(rebuilds=str(self.rebuilds), undone=" ".join(self.undone), base=base_digest)

    def counted(self) -> "Ledger":
        """The ledger with one more rebuild."""
        return Ledger(self.rebuilds + 1, self.undone)

    def undoing(self, ids: Iterable[str], live: Entries) -> "Ledger":
        """The ledger with these changes undone. What is `live` is not undone, however it came back."""
        standing = change_ids({}, live)
        undone = [each for each in dict.fromkeys([*self.undone, *ids]) if each not in standing]
        return Ledger(self.rebuilds, tuple(undone[-MAX_UNDONE:]))

    def after_edit(self, before: Entries, after: Entries, merged: Collection[str] = ()) -> "Ledger":
        """The ledger after a person's edit of the overlay. Taking an entry out is a rollback, unless `merged`."""
        lost = change_ids(after, {key: value for key, value in before.items() if key not in merged})
        return Ledger(self.rebuilds + len(merged) + bool(lost), self.undone).undoing(lost, after)
