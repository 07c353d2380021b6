"""`Proposal`: a change that waits for a person, whether an agent has asked for it or an editor."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NotRequired
from urllib.parse import quote, unquote

from agentsd.changes.planners.draft import FileEdit, has_files, version_of, with_files
from agentsd.config import layout
from agentsd.config.loader import Loader
from agentsd.config.overlay import Entries, digest
from agentsd.config.spec import Spec
from agentsd.config.words import Words, words_of
from agentsd.errors import ConfigError
from agentsd.history.evidence import Evidence, EvidenceNote, evidence_note
from agentsd.history.reports import file_diff, spec_diff
from agentsd.history.sides.state import Sides
from agentsd.history.sources.source import PROPOSAL_ID_LENGTH, PROPOSALS
from agentsd.history.trailers import Trailers, trailers_of
from agentsd.util.shapes import Time, TypedDict
from agentsd_watcher import Commit, Files

FILES = "files"
"""The `key` of an editor's proposal."""


class ProposalDict(TypedDict):
    """A change that needs approval. Only a decided one has `by`, `reason` and `decided`."""

    id: str
    agent: str
    key: str
    """The overlay entry that it sets, or `files` for an editor's."""
    summary: str
    branch: str
    state: Literal["pending", "stale", "approved", "rejected"]
    """`stale` if its entry or its files have changed since."""
    commit: str
    time: Time
    action: str | None
    """The meta-tool that made it, `improve`, or `draft` for an editor's."""
    conversation: str | None
    turn: str | None
    change: str | None
    """The id of the entry with this value."""
    diff: str
    """A unified diff against what serves. Empty once it is decided."""
    evidence: NotRequired[Evidence | None]
    """How it does on the agent's cases. Null if there are none, or if it changes nothing that a case could show."""
    author: NotRequired[str]
    """The editor who made it."""
    why: NotRequired[str]
    """The editor's reason."""
    files: NotRequired[list[str]]
    agents: NotRequired[list[str]]
    """All that read those files."""
    by: NotRequired[str]
    reason: NotRequired[str]
    decided: NotRequired[Time]


@dataclass(frozen=True)
class Proposal:
    """A self-change that waits on its branch."""

    commit: Commit
    agent: str
    key: str  # the one overlay entry that it sets
    value: Any  # None removes the entry

    @property
    def id(self) -> str:
        """Its id: part of the commit's, so that it names this very diff and no later one."""
        return self.commit.id[:PROPOSAL_ID_LENGTH]

    @property
    def trailers(self) -> Trailers:
        """The trailers of its commit."""
        return trailers_of(self.commit)

    @property
    def summary(self) -> str:
        """What it does, in a few words."""
        return self.commit.subject.removeprefix(f"{self.agent}: ")

    @property
    def evidence(self) -> EvidenceNote | None:
        """What its commit records of its evidence."""
        return evidence_note(self.commit)

    @property
    def branch(self) -> str:
        """The name of its branch."""
        return f"{PROPOSALS}{self.agent}-{self.id}"

    @property
    def agents(self) -> list[str]:
        """The agents that it changes."""
        return [self.agent]

    @property
    def paths(self) -> list[str]:
        """The files that it changes."""
        return [layout.overlay_path(self.agent)]

    @property
    def why_stale(self) -> str:
        """What to tell someone who would use it once it is stale."""
        return f"proposal {self.id} is stale: {self.key} has changed since it was made"

    def entries_of(self, spec: Spec) -> Entries:
        """An agent's overlay with this change made."""
        return {key: it for key, it in {**spec.overlay.entries, self.key: self.value}.items() if it is not None}

    def applied_to(self, spec: Spec) -> Spec:
        """The agent with this change made. Raises `ConfigError`."""
        return spec.with_entries(self.entries_of(spec))

    def is_stale(self, spec: Spec | None) -> bool:
        """True if its entry has changed since it was made."""
        return spec is None or version_of_entry(spec, self.key) != self.trailers.was

    def is_in_force(self, spec: Spec | None) -> bool:
        """True if the overlay has its value."""
        return spec is not None and spec.overlay.entries.get(self.key) == self.value

    def describe(self, sides: Sides | None) -> ProposalDict:
        """The proposal as JSON, with its diff against the newest behaviour that customers get."""
        trailers, stale = self.trailers, self.is_stale(sides.files if sides else None)
        return {
            "id": self.id,
            "agent": self.agent,
            "key": self.key,
            "summary": self.summary,
            "branch": self.branch,
            "state": "stale" if stale else "pending",
            "commit": self.commit.id,
            "time": self.commit.time.isoformat(),
            "action": trailers.action,
            "conversation": trailers.conversation,
            "turn": trailers.turn,
            "change": trailers.change,
            "diff": self._diff(sides) if sides else "",
        }

    def _diff(self, sides: Sides) -> str:
        return spec_diff(sides.latest, self.applied_to(sides.latest), "live", "proposed")


@dataclass(frozen=True)
class DraftProposal(Proposal):
    """An editor's draft that waits on its branch. It sets whole files, and no entry of the overlay."""

    files: Files
    replaced: Files  # as its commit's parent has them
    loader: Loader

    @property
    def edit(self) -> FileEdit:
        """Its files, and the version that they replace."""
        return FileEdit(self.files, self.trailers.was or "")

    @property
    def author(self) -> str:
        """The editor's name."""
        return self.trailers.requested_by or self.commit.author.name

    @property
    def why(self) -> str:
        """The editor's reason."""
        return self.trailers.reason or ""

    @property
    def agents(self) -> list[str]:
        return (self.trailers.agents or self.agent).split()

    @property
    def paths(self) -> list[str]:
        return [*self.files]

    @property
    def why_stale(self) -> str:
        return f"proposal {self.id} is stale: {', '.join(self.files)} changed after it was made"

    def applied_to(self, spec: Spec) -> Spec:
        return with_files(self.loader, spec, self.files).without_outranked()[0]

    def is_stale(self, spec: Spec | None) -> bool:
        return spec is None or version_of(spec, self.files) != self.trailers.was

    def is_in_force(self, spec: Spec | None) -> bool:
        return spec is not None and has_files(spec, self.files)

    def describe(self, sides: Sides | None) -> ProposalDict:
        own = {"author": self.author, "why": self.why, "files": self.paths, "agents": self.agents}
        return {**super().describe(sides), **own}  # type: ignore[typeddict-item]

    def _diff(self, sides: Sides) -> str:
        with contextlib.suppress(ConfigError):
            if not self.is_stale(sides.files):
                return words_diff(sides, self.applied_to(sides.files))
        return "\n".join(line for path in self.files for line in file_diff(path, self.replaced[path], self.files[path]))


def version_of_entry(spec: Spec, key: str) -> str:
    """A digest of what the overlay and the base file have at `key`."""
    collection, _, name = key.partition(".")
    if key == "instructions" and spec.base.editable_part:
        return digest([spec.overlay.entries.get(key), spec.base.editable_text])
    base = spec.base.written().get(collection, {})
    return digest([spec.overlay.entries.get(key), base.get(name) if name else base])


def draft_trailers(edit: FileEdit, agents: Sequence[str], author: str, reason: str) -> Trailers:
    """What the commit of an editor's proposal says of itself."""
    paths = " ".join(map(quote, edit.files))
    return Trailers(
        proposed=FILES, was=edit.was, files=paths, agents=" ".join(agents), requested_by=author, reason=reason
    )


def drafted_paths(trailers: Trailers) -> list[str]:
    """The files that the commit of an editor's proposal sets."""
    return [*map(unquote, (trailers.files or "").split())]


def words_diff(sides: Sides, after: Spec) -> str:
    """A unified diff of each text that a draft changes, against the newest version that customers get."""
    old, served, new = words_of(sides.files), words_of(sides.latest), words_of(after)
    changed = [name for name in {**old, **new} if _text(old.get(name)) != _text(new.get(name))]
    lines = [line for name in changed for line in _text_diff(name, served.get(name), new.get(name))]
    if (own := sides.files.overlay.instructions) is not None and after.overlay.instructions is None:
        if len(after.instruction_parts) == 1 or after.base.editable_part:
            texts = (each.base.editable_text.encode() for each in (sides.files, after))
            lines += file_diff("(the same, against the text from before the agent rewrote it)", *texts)
        else:
            lines += file_diff("(the agent's own instructions, which this replaces)", own.encode(), None)
    return "\n".join(lines)


def _text_diff(name: str, old: Words | None, new: Words | None) -> list[str]:
    if old and not old.text and new is None:
        return [f"--- {name}", f"+++ {name}", "@@ it has no text, and is removed @@"]
    return file_diff(name, _text(old), _text(new))


def _text(words: Words | None) -> bytes | None:
    return words.text.encode() if words else None
