"""`AgentHandle`: a lasting reference to one agent, through which its present revision is found."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, Reason, Refusal, Unavailable
from agentsd.history.baseline import Baseline
from agentsd.history.sides.state import Rollout, Sides

if TYPE_CHECKING:  # A command that only reads has handles without revisions, and so needs no models or tools.
    from agentsd.agent.revision import Revision
    from agentsd.conversation.message_fields import Side
    from agentsd.conversation.turn import Turn


@dataclass(frozen=True)
class ServingState:
    """What serves for one agent. The swap replaces it whole, so a reader needs no lock."""

    baseline: Baseline | None = None  # what the next change starts from
    revision: Revision | None = None  # older than the baseline on a node that can't build a peer's change
    stable: Revision | None = None  # It serves beside `revision`, which is then the candidate, or else the held files.
    built_from: Baseline | None = None  # the baseline of those two
    rollout: Rollout | None = None
    children: Mapping[str, AgentHandle] = field(default_factory=dict)
    pinned: str | None = None  # the commit that a rollback holds it at
    deferred: bool = False  # a rollback has yet to reach the branch
    epoch: int = 0  # how many edits and rollbacks have landed
    reload_count: int = 0


@dataclass(eq=False)
class AgentHandle:
    """One agent across all its revisions. A child has no files or changes of its own, and follows its parent."""

    name: str
    _state: ServingState = ServingState()
    parent: AgentHandle | None = None
    rejection: Callable[[], ConfigError | None] = lambda: None  # why its files on disk can't serve

    @property
    def state(self) -> ServingState:
        """What serves at this moment."""
        return self._state

    @property
    def baseline(self) -> Baseline | None:
        """The last files that passed the pipeline."""
        return self._state.baseline

    @property
    def spec(self) -> Spec | None:
        """The baseline's spec."""
        return self.baseline.spec if self.baseline else None

    @property
    def revision(self) -> Revision | None:
        """The newest revision that serves."""
        return self._state.revision

    @property
    def revisions(self) -> list[Revision]:
        """All that serve: the newest, and during a rollout the stable one."""
        return [*filter(None, (self._state.revision, self._state.stable))]

    @property
    def stable_revision(self) -> Revision | None:
        """The revision that everyone gets who is not on a candidate."""
        return self._state.stable or self._state.revision

    @property
    def exists(self) -> bool:
        """True if it has files, good or bad."""
        return bool(self.baseline or self.rejection())

    @property
    def commit(self) -> str | None:
        """The baseline's commit."""
        return self.baseline.commit if self.baseline else None

    @property
    def serving_commit(self) -> str | None:
        """The commit of the revision that serves."""
        return self.revision.commit if self.revision else None

    def revision_for(self, turn: Turn | None) -> Revision | None:
        """The revision that serves this turn's conversation. Without a turn, the newest."""
        return self._state.stable if self.side_for(turn) == "stable" else self.revision

    def side_for(self, turn: Turn | None) -> Side | None:
        """The side that serves this turn's conversation. None if the agent has only one."""
        rollout = self._state.rollout
        if not (turn and rollout):
            return None
        if turn.candidate_of != rollout.id and turn.id != rollout.turn:
            return "stable"
        return "held" if rollout.is_aborted else "candidate"

    def serving(self, turn: Turn | None = None) -> Revision:
        """The revision that serves this turn. Raises `Unavailable` if there is none."""
        if revision := self.revision_for(turn):
            return revision
        error = self.rejection()
        raise Unavailable(f"{self.name} is not running" + (f": {error}" if error else ""))

    def sides(self) -> Sides:
        """What customers get from this node. Raises `Unavailable` if nothing serves."""
        revision = self.serving()
        return self._state.built_from.sides if self._state.built_from else Sides.of(revision.spec, revision.commit)

    def require_at(self, commit: str | None) -> None:
        """Refuses if the agent has changed since a person was shown a diff against `commit`."""
        if commit and commit != self.commit:
            raise Refusal(Reason.STALE, f"{self.name} has changed since that diff was made; look at it again")

    def require_own_files(self) -> None:
        """Raises `Refusal` for a child, which has no files of its own to change."""
        if self.parent:
            raise Refusal(
                Reason.NOT_ALLOWED, f"{self.name} is recorded in the files of {self.parent.name}; change that"
            )
