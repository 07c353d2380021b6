"""`Trailers`: what a commit's message records for agentsd. The manual's "Stored formats" says what each means."""

from typing import NamedTuple

from agentsd_watcher.commits import Commit, compose_message

SNAPSHOT_FORMAT = "%(trailers:key=Snapshot,valueonly,separator=%x20)"
"""Has `git rev-list` print a commit's `snapshot`, so that the commit need not be read."""


class Trailers(NamedTuple):
    """A commit's trailers, each None where it is absent.

    The fields are a stored format: `renamed_from` is written as `Renamed-From`, and they are written in this order.
    """

    agent: str | None = None
    action: str | None = None
    # the ledger
    rebuilds: str | None = None
    undone: str | None = None
    base: str | None = None
    # what customers get
    stable: str | None = None
    stable_overlay: str | None = None  # Only earlier releases wrote it.
    stable_except: str | None = None
    stable_without: str | None = None
    stable_as: str | None = None
    rollout: str | None = None
    rollout_from: str | None = None
    stable_before: str | None = None
    held: str | None = None
    directory: str | None = None
    # a self-change, and its proposal
    conversation: str | None = None
    turn: str | None = None
    change: str | None = None
    proposed: str | None = None
    was: str | None = None
    checked: str | None = None
    proposal: str | None = None
    approved_by: str | None = None
    evidence: str | None = None
    # an editor's proposal
    files: str | None = None
    agents: str | None = None
    reason: str | None = None
    # what was asked for
    verdict: str | None = None
    candidate: str | None = None
    restores: str | None = None
    reverts: str | None = None
    renamed_from: str | None = None
    requested_by: str | None = None
    # where the commit lies
    snapshot: str | None = None
    deferred: str | None = None
    deferred_after: str | None = None
    upstream: str | None = None
    joins: str | None = None
    live: str | None = None
    replaces: str | None = None
    mirror: str | None = None

    @property
    def is_self_change(self) -> bool:
        """True if an agent made the commit."""
        return self.conversation is not None

    @property
    def is_off_the_branch(self) -> bool:
        """True for a snapshot, and for a rollback that has yet to reach the branch."""
        return bool(self.snapshot or self.deferred)

    @property
    def change_ids(self) -> list[str]:
        """The ids of the entries that a self-change set."""
        return (self.change or "").split()

    def __or__(self, other: "Trailers") -> "Trailers":
        return Trailers._make(mine if theirs is None else theirs for mine, theirs in zip(self, other, strict=True))

    def message(self, subject: str, body: str = "") -> str:
        """A commit message that ends in these trailers. Empty ones are left out."""
        return compose_message(subject, body, self._by_key())

    def as_search(self) -> list[str]:
        """Options with which `git rev-list` finds the commits whose trailers begin as these patterns do."""
        return ["--all-match", *(f"--grep=^{key}: {pattern}" for key, pattern in self._by_key().items())]

    def _by_key(self) -> dict[str, str]:
        return {key: value for key, value in zip(_KEYS, self, strict=True) if value is not None}


_KEYS = [name.replace("_", "-").title() for name in Trailers._fields]


def trailers_of(commit: Commit) -> Trailers:
    """A commit's trailers. They are parsed when first asked for, and kept with the commit as a cached property is."""
    kept: dict[str, Trailers] = vars(commit)
    if __name__ not in kept:
        kept[__name__] = Trailers._make(map(commit.trailers.get, _KEYS))
    return kept[__name__]
