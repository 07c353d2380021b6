"""The pipeline's permit stage: what an agent may not do, whichever meta-tool it uses."""

from agentsd.changes.change import Change, Kind
from agentsd.errors import Reason, Refusal
from agentsd.history.ledger import self_change_ids
from agentsd.registry.handle import AgentHandle


def permit(handle: AgentHandle, change: Change) -> None:
    """Raises `Refusal` for a change that is not allowed, was rolled back before, or passes the cap."""
    before = handle.baseline
    if before is None or change.spec is None:
        return
    if change.kind is Kind.SELF_CHANGE:
        for why in change.spec.overlay.outranked(change.spec.base).values():
            raise Refusal(Reason.NOT_ALLOWED, f"not allowed: {why}")
        made = self_change_ids(before.spec.overlay.entries, change.spec.overlay.entries)
        if not set(made).isdisjoint(before.ledger.undone):
            raise Refusal(Reason.UNDONE, "this very change was rolled back by an operator, and can't be made again")
    cap = before.spec.base.open_mode.max_rebuilds
    if change.gates.capped and cap is not None and before.ledger.rebuilds >= cap:
        raise Refusal(
            Reason.CAPPED,
            f"max_rebuilds ({cap}) is reached, so nothing was changed; the count begins afresh when a person "
            f"changes {before.spec.base_path}",
        )
