"""The pipeline's approval stage: a change that needs approval becomes a proposal."""

from dataclasses import dataclass

from agentsd.approvals.book import ProposalBook
from agentsd.approvals.proposal import DraftProposal, Proposal
from agentsd.approvals.proposals import open_proposals, propose
from agentsd.changes.change import Change, Outcome
from agentsd.errors import Reason, Refusal
from agentsd.history.sources.source import Source
from agentsd.registry.handle import AgentHandle
from agentsd.telemetry.events import Event, Events
from agentsd.util.threads import Worker

_MOST_DRAFTS = 50  # of one agent, that wait at once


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
        found = await self.git.run(open_proposals, self.source)
        pending = [each for each in found if each.agent == handle.name and not each.is_stale(spec)]
        drafts = [each for each in pending if isinstance(each, DraftProposal)]
        if change.gates.is_draft:
            return _admit_draft(change, drafts)
        for each in reversed(self.book.decisions(handle.name)):
            if (each["change"], each["state"]) == (ids, "rejected"):
                reason = each["reason"] or "no reason given"
                raise Refusal(Reason.UNDONE, f"a person has rejected this very change: {reason}")
        if same := next((each for each in pending if each.trailers.change == ids), None):
            return _pending(same)
        if len(pending) - len(drafts) >= (cap := spec.base.open_mode.max_pending_proposals):
            raise Refusal(Reason.CAPPED, f"max_pending_proposals ({cap}) is reached; wait until a person has decided")
        return None

    async def propose(self, handle: AgentHandle, change: Change) -> Outcome:
        """Commits the change to a branch of its own."""
        proposal = await self.git.run(propose, self.source, handle, change)
        data = {"proposal": proposal.id, "branch": proposal.branch, "turn": proposal.trailers.turn}
        message = f"{proposal.id} ({change.summary})"
        if change.gates.is_draft:
            data["by"] = proposal.trailers.requested_by
            message += f", by {data['by']}"
        self.events.publish(Event(handle.name, "proposed", message, data=data))
        return _pending(proposal)


def _admit_draft(change: Change, drafts: list[DraftProposal]) -> Outcome | None:
    """A person may propose again what was rejected, unlike an agent."""
    step = change.steps[0]
    if same := next((it for it in drafts if (it.files, it.author) == (step.files, step.trailers.requested_by)), None):
        return _pending(same)
    if len(drafts) >= _MOST_DRAFTS:
        raise Refusal(Reason.CAPPED, f"{_MOST_DRAFTS} drafts wait already; wait until a person has decided")
    return None


def _pending(proposal: Proposal) -> Outcome:
    message = f"Pending approval: this is proposal {proposal.id}. Nothing changes until a person approves it."
    return Outcome(False, message, proposal.commit.id, branch=proposal.branch, proposal=proposal.id)
