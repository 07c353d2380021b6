"""The pipeline's approval stage: a self-change that needs approval becomes a proposal."""

from dataclasses import dataclass

from agentsd.approvals.book import ProposalBook
from agentsd.approvals.proposals import Proposal, open_proposals, propose
from agentsd.changes.change import Change, Outcome
from agentsd.errors import Reason, Refusal
from agentsd.history.sources.source import Source
from agentsd.registry.handle import AgentHandle
from agentsd.telemetry.events import Event, Events
from agentsd.util.threads import Worker


@dataclass(frozen=True)
class ProposalStage:
    """Admits and records proposals. No file and no served revision changes."""

    source: Source
    git: Worker
    events: Events
    book: ProposalBook

    async def admit(self, handle: AgentHandle, change: Change) -> Outcome | None:
        """The answer if this change waits already. Raises `Refusal` if it was rejected, or too many wait."""
        assert handle.baseline
        spec, ids = handle.baseline.spec, change.steps[0].trailers.change
        for each in reversed(self.book.decisions(handle.name)):
            if (each["change"], each["state"]) == (ids, "rejected"):
                reason = each["reason"] or "no reason given"
                raise Refusal(Reason.UNDONE, f"a person has rejected this very change: {reason}")
        found = await self.git.run(open_proposals, self.source)
        pending = [each for each in found if each.agent == handle.name and not each.is_stale(spec)]
        if same := next((each for each in pending if each.trailers.change == ids), None):
            return _pending(same)
        if len(pending) >= (cap := spec.base.open_mode.max_pending_proposals):
            raise Refusal(Reason.CAPPED, f"max_pending_proposals ({cap}) is reached; wait until a person has decided")
        return None

    async def propose(self, handle: AgentHandle, change: Change) -> Outcome:
        """Commits the change to a branch of its own."""
        proposal = await self.git.run(propose, self.source, handle, change)
        data = {"proposal": proposal.id, "branch": proposal.branch, "turn": proposal.trailers.turn}
        self.events.publish(Event(handle.name, "proposed", f"{proposal.id} ({change.summary})", data=data))
        return _pending(proposal)


def _pending(proposal: Proposal) -> Outcome:
    message = f"Pending approval: this is proposal {proposal.id}. Nothing changes until a person approves it."
    return Outcome(False, message, proposal.commit.id, branch=proposal.branch, proposal=proposal.id)
