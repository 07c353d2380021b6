"""The pipeline's swap stage. Nothing here awaits, so a turn sees the old revision or the new one."""

from dataclasses import dataclass, replace

from agentsd.agent.builder import Builder
from agentsd.agent.revision import Resources, Revision
from agentsd.changes.change import Change, Kind
from agentsd.changes.pipeline.build import Built, BuiltSide
from agentsd.changes.pipeline.commit import Committed
from agentsd.errors import ConfigError
from agentsd.history.baseline import Baseline
from agentsd.history.ledger import Ledger
from agentsd.registry.handle import AgentHandle, ServingState
from agentsd.registry.writer import publish


@dataclass(frozen=True)
class Swap:
    """What listeners are told of a change that has taken effect."""

    handle: AgentHandle
    change: Change
    committed: Committed
    error: ConfigError | None = None  # why a peer's change does not build on this node

    @property
    def handles(self) -> list[AgentHandle]:
        """The agents that it changed: for a rename, under both names."""
        return [*filter(None, (self.change.succeeds, self.handle))]


def swap(handle: AgentHandle, change: Change, built: Built | None, committed: Committed, builder: Builder) -> None:
    """Makes a committed change serve, and lets the old revision drain."""
    old = handle.state
    is_reload = change.from_disk and change.kind in (Kind.RELOAD, Kind.ROLLBACK)
    state = replace(
        old,
        baseline=committed.baseline,
        pinned=committed.pinned,
        deferred=change.git.is_deferred,
        epoch=old.epoch + (change.kind not in (Kind.SELF_CHANGE, Kind.RECORD)),
        reload_count=old.reload_count + is_reload,
    )
    _serve(handle, state, built, builder)
    if change.succeeds:
        _serve(change.succeeds, replace(change.succeeds.state, baseline=None), None, builder)


def swap_resources(handle: AgentHandle, old: Resources, new: Resources, builder: Builder) -> None:
    """Makes the revisions that have `old` serve with `new`. Their commits, and all else, stay as they are."""
    state = handle.state
    revision, stable = (
        replace(each, resources=new) if each and each.resources is old else each
        for each in (state.revision, state.stable)
    )
    _publish_family(handle, replace(state, revision=revision, stable=stable), state.built_from, builder)


def set_baseline(handle: AgentHandle, baseline: Baseline | None, *, deferred: bool) -> None:
    """Sets what the next change starts from. Whatever serves goes on serving."""
    publish(handle, replace(handle.state, baseline=baseline, deferred=deferred, epoch=handle.state.epoch + 1))


def _serve(handle: AgentHandle, state: ServingState, built: Built | None, builder: Builder) -> None:
    baseline, revision, stable = state.baseline, None, None
    rollout = baseline.rollout if baseline else None
    if baseline and built:
        is_rolled_back, rules = bool(baseline.ledger.undone), baseline.spec.base.tool_rules
        revision = Revision(*built.newest, baseline.commit, state.epoch, is_rolled_back, rules)
        if rollout and built.stable:
            stable = replace(revision, spec=built.stable.spec, resources=built.stable.resources, commit=rollout.stable)
            stable = replace(stable, files_commit=baseline.commit)
    served = replace(state, revision=revision, stable=stable, built_from=baseline if revision else None)
    _publish_family(handle, replace(served, rollout=rollout if stable else None), baseline, builder)


def _publish_family(handle: AgentHandle, state: ServingState, baseline: Baseline | None, builder: Builder) -> None:
    """Publishes an agent's revisions, which were built from `baseline`, and its children's."""
    old, retired, revision, stable = handle.state, handle.revisions, state.revision, state.stable
    for each in filter(None, (revision, stable)):
        each.resources.acquire()
        if each.resources.python:
            each.resources.python.note_serving()
    children, parent = {}, stable or revision  # A child has no rollout of its own, and keeps the stable model.
    if baseline:
        for name, spec in (parent.spec if parent else baseline.sides.stable).children().items():
            children[name] = old.children.get(name) or AgentHandle(name, parent=handle)
            childs = ServingState(Baseline(spec, baseline.commit, Ledger()))
            own = Built(BuiltSide(spec, builder.child_resources(spec, parent.resources))) if parent else None
            _serve(children[name], childs, own, builder)
    for name in old.children.keys() - children.keys():
        _serve(old.children[name], ServingState(), None, builder)
    publish(handle, replace(state, children=children))
    for each in retired:
        each.resources.release()  # Its connections close once the calls that still hold it have ended.
