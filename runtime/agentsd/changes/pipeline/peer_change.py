"""Changes that a peer has committed, and that have reached this clone. Every function blocks."""

from agentsd.changes.change import Change, Kind
from agentsd.changes.pipeline.commit import Committed
from agentsd.config import layout
from agentsd.history.baseline import Baseline, last_served
from agentsd.history.ledger import Ledger
from agentsd.history.sources.source import SEARCH_DEPTH, Source
from agentsd.history.trailers import trailers_of
from agentsd.registry.handle import AgentHandle


def plan_peer_change(source: Source, handle: AgentHandle) -> tuple[Change, Committed]:
    """The change that brings an agent to its serving ref, and what its commit stage gave on the peer."""
    repo, new, path = source.repo, last_served(source, handle.name), layout.overlay_path(handle.name)
    kind = Kind.SELF_CHANGE if _by_the_agent_alone(source, handle.baseline, new) else Kind.RELOAD
    deferred = bool(new and repo.refs.read(source.pending_ref(handle.name)))
    if new is None:
        return Change(kind, "", None, Ledger()), Committed(None, repo.head(), False, {}, None)
    written = {path: new.spec.files[path]}
    is_snapshot, pinned = source.is_snapshot(new.commit), source.pinned_to(handle.name, new.spec)
    return (
        Change(kind, "", new.spec, new.ledger, commit=new.commit, defer=deferred, sides=new.sides),
        Committed(new.commit, repo.head(), is_snapshot, written, pinned, sides=new.sides),
    )


def _by_the_agent_alone(source: Source, old: Baseline | None, new: Baseline | None) -> bool:
    """True if no person came between two commits. If one did, a self-change under way here is refused."""
    if not (old and new and old.spec.base_digest == new.spec.base_digest):
        return False
    between = source.repo.log([new.commit, f"^{old.commit}"], [new.spec.overlay_path], SEARCH_DEPTH)
    return all(trailers_of(commit).is_self_change for commit in between)
