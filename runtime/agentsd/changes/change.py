"""A change as the pipeline takes it, and what comes of it."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import Enum, StrEnum, auto
from pathlib import Path
from typing import Any

from agentsd.config.spec import Spec
from agentsd.history.evidence import EvidenceNote
from agentsd.history.ledger import Ledger
from agentsd.history.sides.change import Cause
from agentsd.history.sides.state import Sides
from agentsd.history.trailers import Trailers
from agentsd.registry.handle import AgentHandle
from agentsd_watcher import FileReading, Files, Identity

RUNTIME = Identity("agentsd", "agentsd@localhost")


class Kind(StrEnum):
    """The kinds of change. Each is also the kind of its event."""

    START = "start"
    RELOAD = "reload"
    REMOVE = "remove"
    SELF_CHANGE = "self_change"
    ROLLBACK = "rollback"
    PROMOTE = "promote"
    RENAME = "rename"
    RECORD = "record"  # the same files go on serving, and git catches up


class StartPhase(Enum):
    """When a change is made."""

    RUNNING = auto()
    RESTART = auto()  # A server that is down now does not keep its agent from serving.
    FIRST_START = auto()  # Besides, no earlier revision could serve in its place.


@dataclass(frozen=True)
class Step:
    """One commit."""

    action: str
    summary: str
    files: Files
    author: Identity
    write: bool = True  # False where a person has already saved the files
    body: str = ""
    trailers: Trailers = field(default_factory=Trailers)
    shared: bool = False  # an edit of files that several agents read, and so no one agent's commit

    def with_evidence(self, note: EvidenceNote) -> "Step":
        """The step, with figures in its body and their id in a trailer."""
        body = "\n\n".join(filter(None, (self.body, note.figures)))
        return replace(self, body=body, trailers=self.trailers | Trailers(evidence=note.id))


@dataclass(frozen=True)
class Gates:
    """What a change must pass before it serves."""

    capped: bool = False  # `max_rebuilds` applies
    checked: bool = False  # the checks have passed on just this configuration, or a person has overruled them
    needs_approval: bool = False
    is_draft: bool = False  # An editor has made it, so the cases that serve judge it, and not those that it brings.
    phase: StartPhase = StartPhase.RUNNING


@dataclass(frozen=True)
class GitPlan:
    """What the commit stage must know of a change besides its steps."""

    known_commit: str | None = None  # one that has the change's files already
    refs: Mapping[str, str | None] = field(default_factory=dict)  # to move along with the branch
    copies: Mapping[Path, Path] = field(default_factory=dict)  # of files to be overwritten that git can't have
    is_deferred: bool = False  # git is stuck: the steps go under refs/agentsd/ for now
    blocked_reason: str | None = None  # why steps that belong to the change have to wait


@dataclass(frozen=True)
class Change:
    """A planned change: what will serve, and the commits that record it."""

    kind: Kind
    summary: str
    spec: Spec | None  # the files that will serve; None stops the agent
    ledger: Ledger
    steps: tuple[Step, ...] = ()  # commits to the branch; whatever else of `spec` it lacks goes into a snapshot
    reading: FileReading | None = None  # the files on disk that the change was planned on
    from_disk: bool = False  # `spec` is what `reading` gave, so nothing on disk is in error
    gates: Gates = Gates()
    git: GitPlan = GitPlan()
    succeeds: AgentHandle | None = None  # the agent under its old name
    notes: tuple[str, ...] = ()
    cause: Cause = field(default_factory=Cause)  # what the rollout stage must know of it
    sides: Sides | None = None  # The rollout stage sets them, unless everyone gets `spec`.
    reason: str = ""  # why its author wants it. It goes into its evidence, and never into git.

    @property
    def files(self) -> Files:
        """The files that its steps commit."""
        return {path: data for step in self.steps for path, data in step.files.items()}

    @property
    def by(self) -> str | None:
        """Who asked for it, or else wrote it. None if it makes no commit, as when it comes from upstream."""
        return (self.steps[-1].trailers.requested_by or self.steps[-1].author.name) if self.steps else None

    @property
    def takes_evidence(self) -> bool:
        """True if it makes a commit of the agent's own that has no evidence yet."""
        return bool(self.steps) and not (self.steps[0].shared or self.steps[0].trailers.evidence)

    def with_evidence(self, note: EvidenceNote | None) -> "Change":
        """The change, with this evidence in its first commit if that takes any."""
        if not (note and self.takes_evidence):
            return self
        return replace(self, steps=(self.steps[0].with_evidence(note), *self.steps[1:]))

    @property
    def served(self) -> Spec | None:
        """The newest behaviour that any customer will get: `spec`, less what is held."""
        return self.sides.latest if self.sides else self.spec


Planner = Callable[[], Change | None]
"""Plans a change, on the git thread and under the agent's lock. It may raise a `Refusal` or a `ConfigError`."""


@dataclass(frozen=True)
class Outcome:
    """What became of a request for a change."""

    changed: bool
    """False if there was nothing to do, or if the change still waits."""
    message: str
    commit: str | None
    """The commit that serves afterwards, or that of the branch or proposal. Null if none is concerned."""
    notes: tuple[str, ...] = ()
    branch: str | None = None
    """Where the change waits to be merged."""
    proposal: str | None = None
    """The id under which the change waits for approval."""

    def as_dict(self) -> dict[str, Any]:
        """The outcome as JSON data."""
        return {**asdict(self), "notes": list(self.notes)}
