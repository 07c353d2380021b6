"""Self-changes that wait for a person. Each is one commit on a branch of its own. Every function blocks."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Literal, NotRequired

from agentsd.changes.change import Change, Gates
from agentsd.changes.file_state import FileState
from agentsd.changes.pipeline.commit import draft_step
from agentsd.changes.planners.improvement import IMPROVE
from agentsd.changes.planners.self_change import SelfChange, plan_self_change
from agentsd.config import layout
from agentsd.config.overlay import FIELDS, Entries, digest
from agentsd.config.spec import Spec
from agentsd.errors import Reason, Refusal
from agentsd.history.evidence import Evidence, EvidenceNote, evidence_note, grounds_of
from agentsd.history.reports import spec_diff
from agentsd.history.sides.state import Sides
from agentsd.history.sources.source import PROPOSAL_ID_LENGTH, PROPOSALS, Source
from agentsd.history.trailers import Trailers, trailers_of
from agentsd.registry.handle import AgentHandle
from agentsd.util.shapes import Time, TypedDict
from agentsd_watcher import Commit
from agentsd_watcher.files import FileReading
from agentsd_watcher.refs import TRACKING


class ProposalDict(TypedDict):
    """A self-change that needs approval. Only a decided one has `by`, `reason` and `decided`."""

    id: str
    agent: str
    key: str
    """The overlay entry that it sets."""
    summary: str
    branch: str
    state: Literal["pending", "stale", "approved", "rejected"]
    """`stale` if its entry has changed since."""
    commit: str
    time: Time
    action: str | None
    """The meta-tool that made it, or `improve`."""
    conversation: str | None
    turn: str | None
    change: str | None
    """The id of the entry with this value."""
    diff: str
    """A unified diff against what serves. Empty once it is decided."""
    evidence: NotRequired[Evidence | None]
    """How it does on the agent's cases. Null if there are none, or if it changes nothing that a case could show."""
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

    def applied_to(self, entries: Entries) -> Entries:
        """An overlay with this change made."""
        return {key: value for key, value in {**entries, self.key: self.value}.items() if value is not None}

    def is_stale(self, spec: Spec | None) -> bool:
        """True if its entry has changed since it was made."""
        return spec is None or _field(spec, self.key) != self.trailers.was

    def is_in_force(self, spec: Spec | None) -> bool:
        """True if the overlay has its value."""
        return spec is not None and spec.overlay.entries.get(self.key) == self.value

    def describe(self, sides: Sides | None) -> ProposalDict:
        """The proposal as JSON, with its diff against the newest behaviour that customers get."""
        trailers, stale = self.trailers, self.is_stale(sides.files if sides else None)
        spec = sides.latest if sides else None
        after = spec and spec.with_entries(self.applied_to(spec.overlay.entries))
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
            "diff": spec_diff(spec, after, "live", "proposed"),
        }


def _field(spec: Spec, key: str) -> str:
    """A digest of what the overlay and the base file have at `key`."""
    collection, _, name = key.partition(".")
    if key == "instructions" and spec.base.editable_part:
        return digest([spec.overlay.entries.get(key), spec.base.editable_text])
    base = spec.base.written().get(collection, {})
    return digest([spec.overlay.entries.get(key), base.get(name) if name else base])


def open_proposals(source: Source, refs: str = "refs/heads/") -> list[Proposal]:
    """The proposals under `refs`, oldest first. Those of other directories and deployments are left out."""
    repo, found = source.repo, []
    for branch, tip in repo.refs.under(refs + PROPOSALS).items():
        agent, _, wanted = branch.rpartition("-")
        if len(wanted) != PROPOSAL_ID_LENGTH:
            continue
        commit_id = tip if tip.startswith(wanted) else repo.resolve(wanted)
        if commit_id is None or not commit_id.startswith(wanted) or not layout.NAME.fullmatch(agent):
            continue
        commit, path = repo.commit(commit_id), layout.overlay_path(agent)
        trailers = trailers_of(commit)
        key = trailers.proposed or ""
        mine = trailers.agent == agent and (trailers.live or "") == source.live_branch
        known = key.partition(".")[0] in FIELDS and len(commit.parents) == 1
        if mine and known and repo.entry(commit_id, path) != repo.entry(commit.parents[0], path):
            found.append(Proposal(commit, agent, key, source.entries_at(agent, commit_id).get(key)))
    return sorted(found, key=lambda proposal: proposal.commit.time)


def propose(source: Source, handle: AgentHandle, change: Change) -> Proposal:
    """Writes a change's commit, and a branch for it."""
    assert handle.baseline and change.spec
    old, new, repo = handle.baseline.spec.overlay.entries, change.spec.overlay.entries, source.repo
    [key] = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    checked = grounds_of(change.spec, handle.baseline.sides.latest)
    marks = Trailers(proposed=key, was=_field(handle.baseline.spec, key), checked=checked)
    step = replace(change.steps[0], trailers=change.steps[0].trailers | marks)
    commit = repo.commit(draft_step(source, handle, change, repo.head(), step))
    proposal = Proposal(commit, handle.name, key, new.get(key))
    repo.refs.update({f"refs/heads/{proposal.branch}": proposal.commit.id}, change.summary)
    return proposal


def close(source: Source, proposal: Proposal) -> None:
    """Removes a proposal's branch. Its commit stays reachable, as a record of what was asked."""
    refs, branch = source.repo.refs, f"refs/heads/{proposal.branch}"
    # What a reviewer has committed on the branch stays reachable.
    decided = source.decided_ref(proposal.id)
    tips = filter(None, map(refs.read, (decided, branch, TRACKING + proposal.branch)))
    tip = next((each for each in tips if each != proposal.commit.id), proposal.commit.id)
    kept = {decided: tip}
    refs.update(kept if refs.branch() == branch else {**kept, branch: None}, "close a proposal")


def drop_texts(source: Source, turns: Collection[str]) -> None:
    """Lets git drop the closed proposals that these turns made. Their refs then only say that they are closed."""
    repo, moves = source.repo, dict[str, str | None]()
    for kind in ("decided/", "restored/"):
        for name, tip in repo.refs.under(source.namespace + kind).items():
            # A ref is named after its proposal, and a reviewer may have committed on top of that.
            commit = repo.commit(repo.resolve(name) or tip)
            if trailers_of(commit).proposed and trailers_of(commit).turn in turns and tip != commit.parents[0]:
                moves[source.namespace + kind + name] = commit.parents[0]
    if moves:
        repo.refs.update(moves, "erase a user")


def is_closed(source: Source, proposal: Proposal) -> bool:
    """True if it was closed in this repository."""
    return source.repo.refs.read(source.decided_ref(proposal.id)) is not None


def undecided(source: Source, refs: str) -> list[Proposal]:
    """The proposals under `refs` that have not been closed."""
    return [each for each in open_proposals(source, refs) if not is_closed(source, each)]


def approver(source: Source, proposal: Proposal, spec: Spec | None) -> str | None:
    """Who has brought the change in, if it is in force."""
    repo = source.repo
    head, branch = repo.head(), repo.refs.branch()
    # Someone who checks a proposal out to look at it has not approved it.
    if not proposal.is_in_force(spec) or head is None or branch is None or PROPOSALS in branch:
        return None
    for commit in source.history(head, [layout.overlay_path(proposal.agent)]):
        if trailers_of(commit).proposal == proposal.id:
            return trailers_of(commit).approved_by or "a person"
    if repo.descends(head, proposal.commit.id):
        return "a merge"
    if spec and FileReading(source.reader(spec.name)).look(spec.overlay_path) != spec.files[spec.overlay_path]:
        return None  # They have left its branch, and the agent has yet to follow.
    return None if proposal.value is None else "an edit"  # A rollback takes entries away too.


def plan_approval(
    source: Source, handle: AgentHandle, state: FileState, proposal: Proposal, by: str, *, merged: bool
) -> Change | None:
    """Plans the self-change itself. One that a person has `merged` skips the checks and `max_rebuilds`."""
    if proposal.is_stale(handle.spec):
        raise Refusal(Reason.STALE, f"proposal {proposal.id} is stale: {proposal.key} has changed since it was made")
    trailers = proposal.trailers
    request = SelfChange(
        trailers.action or "approve",
        None if trailers.action == IMPROVE else FIELDS[proposal.key.partition(".")[0]].permission,
        proposal.summary,
        lambda spec: proposal.applied_to(spec.overlay.entries),
        handle.state.epoch,
        trailers.conversation,
        trailers.turn,
    )
    change = plan_self_change(source, handle, state, request)
    if change is None:
        return None
    assert change.spec and handle.baseline
    marks = Trailers(proposal=proposal.id, approved_by=by, requested_by=trailers.requested_by)
    step = replace(change.steps[0], trailers=change.steps[0].trailers | marks)
    checked = merged or trailers.checked == grounds_of(change.spec, handle.baseline.sides.latest)
    change = replace(change, steps=(step,), gates=Gates(capped=not merged, checked=checked))
    return change.with_evidence(proposal.evidence) if checked else change  # Otherwise the gate gives today's.
