"""Changes that a peer has committed, and that have reached this clone. Every function blocks."""

from agentsd.changes.change import Change, GitPlan, Kind
from agentsd.changes.pipeline.commit import Committed
from agentsd.config import layout
from agentsd.history.baseline import Baseline, last_served
from agentsd.history.ledger import Ledger
from agentsd.history.sides.state import is_return
from agentsd.history.sources.source import SEARCH_DEPTH, Source
from agentsd.history.trailers import trailers_of
from agentsd.registry.handle import AgentHandle


def peer_change(source: Source, handle: AgentHandle) -> tuple[Change, Committed]:
    """The change that brings an agent to its serving ref, and what its commit stage gave on the peer."""
    repo, new, path = source.repo, last_served(source, handle.name), layout.overlay_path(handle.name)
    kind = Kind.SELF_CHANGE if _by_the_agent_alone(source, handle.baseline, new) else Kind.RELOAD
    deferred = bool(new and repo.refs.read(source.pending_ref(handle.name)))
    if new is None:
        return Change(kind, "", None, Ledger()), Committed(None, repo.head(), False, {}, None)
    written = {path: new.spec.files[path]}
    is_snapshot, pinned = source.is_snapshot(new.commit), source.pinned_to(handle.name, new.spec)
    change = Change(kind, "", new.spec, new.ledger, git=GitPlan(is_deferred=deferred), sides=new.sides)
    return change, Committed(new, repo.head(), is_snapshot, written, pinned)


def only_edits_the_base(handle: AgentHandle, committed: Committed) -> bool:
    """True if a change is no rollback, revert or abort, so that the revision before it may go on serving."""
    if not (handle.revision and committed.baseline) or committed.pinned:
        return False
    was, now = handle.sides(), committed.baseline.sides
    is_withdrawal = is_return(was, now) or not now.record.held.keys() <= was.record.held.keys()
    return was.files.overlay.entries == now.files.overlay.entries and not is_withdrawal


def _by_the_agent_alone(source: Source, old: Baseline | None, new: Baseline | None) -> bool:
    """True if no person came between two commits. If one did, a self-change under way here is refused."""
    if not (old and new and old.spec.base_digest == new.spec.base_digest):
        return False
    between = source.repo.log([new.commit, f"^{old.commit}"], [new.spec.overlay_path], SEARCH_DEPTH)
    return all(trailers_of(commit).is_self_change for commit in between)
