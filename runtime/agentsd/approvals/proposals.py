"""Finds, writes and closes proposals. Each is one commit on a branch of its own. Every function blocks."""

import contextlib
from collections.abc import Collection
from dataclasses import replace

from agentsd.approvals.proposal import FILES, DraftProposal, Proposal, drafted_paths, version_of_entry
from agentsd.changes.change import Change, Gates
from agentsd.changes.file_state import FileState
from agentsd.changes.pipeline.commit import draft_step
from agentsd.changes.planners.improvement import IMPROVE
from agentsd.changes.planners.self_change import SelfChange, plan_self_change
from agentsd.config import layout
from agentsd.config.overlay import FIELDS
from agentsd.config.spec import Spec
from agentsd.errors import Reason, Refusal
from agentsd.history.evidence import grounds_of
from agentsd.history.sides.records import directory_of
from agentsd.history.sources.source import PROPOSAL_ID_LENGTH, PROPOSALS, Source
from agentsd.history.trailers import Trailers, trailers_of
from agentsd.registry.handle import AgentHandle
from agentsd_watcher.files import FileReading
from agentsd_watcher.refs import TRACKING


def open_proposals(source: Source, refs: str = "refs/heads/") -> list[Proposal]:
    """The proposals under `refs`, oldest first. Those of other directories and deployments are left out."""
    repo, found = source.repo, list[Proposal]()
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
        if not mine or len(commit.parents) != 1:
            continue
        if key == FILES and trailers.directory == directory_of(source):
            with contextlib.suppress(OSError):  # Its files are past a limit that has since been lowered.
                paths = drafted_paths(trailers)
                new, old = ({each: repo.read(at, each) for each in paths} for at in (commit_id, commit.parent))
                found.append(DraftProposal(commit, agent, key, None, new, old, source.loader))
        elif key.partition(".")[0] in FIELDS and repo.entry(commit_id, path) != repo.entry(commit.parent, path):
            found.append(Proposal(commit, agent, key, source.entries_at(agent, commit_id).get(key)))
    return sorted(found, key=lambda proposal: proposal.commit.time)


def propose(source: Source, handle: AgentHandle, change: Change) -> Proposal:
    """Writes a change's commit, and a branch for it."""
    repo = source.repo
    if change.gates.is_draft:  # It lies on people's files, so that merging its branch brings in nothing else.
        commit = repo.commit(draft_step(source, handle, change, source.newest_commit(), change.steps[0]))
        proposal = Proposal(commit, handle.name, FILES, None)
    else:
        proposal = _self_change(source, handle, change)
    repo.refs.update({f"refs/heads/{proposal.branch}": proposal.commit.id}, change.summary)
    return proposal


def _self_change(source: Source, handle: AgentHandle, change: Change) -> Proposal:
    assert handle.baseline and change.spec
    old, new, repo = handle.baseline.spec.overlay.entries, change.spec.overlay.entries, source.repo
    [key] = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    checked = grounds_of(change.spec, handle.baseline.sides.latest)
    marks = Trailers(proposed=key, was=version_of_entry(handle.baseline.spec, key), checked=checked)
    step = replace(change.steps[0], trailers=change.steps[0].trailers | marks)
    return Proposal(repo.commit(draft_step(source, handle, change, repo.head(), step)), handle.name, key, new.get(key))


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
    for commit in source.history(head, proposal.paths):
        if trailers_of(commit).proposal == proposal.id:
            return trailers_of(commit).approved_by or "a person"
    if repo.descends(head, proposal.commit.id):
        return "a merge"
    reading = FileReading(source.reader(proposal.agent))
    if spec and any(reading.look(path) != spec.files.get(path) for path in proposal.paths):
        return None  # They have left its branch, and the agent has yet to follow.
    is_removal = proposal.value is None and proposal.key != FILES
    return None if is_removal else "an edit"  # A rollback takes entries away too.


def plan_approval(
    source: Source, handle: AgentHandle, state: FileState, proposal: Proposal, by: str, *, merged: bool
) -> Change | None:
    """Plans the self-change itself. One that a person has `merged` skips the checks and `max_rebuilds`."""
    if proposal.is_stale(handle.spec):
        raise Refusal(Reason.STALE, proposal.why_stale)
    trailers = proposal.trailers
    request = SelfChange(
        trailers.action or "approve",
        None if trailers.action == IMPROVE else FIELDS[proposal.key.partition(".")[0]].permission,
        proposal.summary,
        proposal.entries_of,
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
