"""Which share of an agent's customers would get a proposal, once it is approved. Every function blocks."""

from agentsd.approvals.proposal import DraftProposal, Proposal
from agentsd.changes.planners.draft import effects_of
from agentsd.history.sides.change import Cause
from agentsd.history.sides.reading import sides_of
from agentsd.history.sides.state import Sides
from agentsd.history.sources.source import Source
from agentsd.registry.handle import AgentHandle
from agentsd.util.shapes import TypedDict


class AgentReach(TypedDict):
    """Who gets a change to one agent."""

    agent: str
    percent: float
    """Of its customers, at first: 100 without a rollout, and 0 if nothing changes for them."""
    restarts_rollout: bool
    """True if it joins a change that is being rolled out, whose evidence then starts afresh."""


class Reach(TypedDict):
    """Who gets a proposal."""

    agents: list[AgentReach]
    needs_merge: bool
    """True if approval only makes a branch, and nobody gets it until that is merged."""


def reach_of(source: Source, handle: AgentHandle, proposal: Proposal) -> Reach:
    """Works out the sides that an approval would give, as the pipeline does."""
    if isinstance(proposal, DraftProposal):
        effects = effects_of(source, handle, proposal.edit, proposal.agents)
        agents = [_reach(before.sides, change.sides) for before, change in effects if change.sides]
        return {"agents": agents, "needs_merge": bool(source.live_branch)}
    before = handle.sides()
    after = sides_of(source, before, proposal.applied_to(before.files), Cause(self_change=("", "")), {})
    return {"agents": [_reach(before, after)], "needs_merge": False}


def _reach(before: Sides, after: Sides) -> AgentReach:
    rollout = after.files.base.rollout
    is_new = after.candidate is not None and after.candidate.behaviour_digest != before.latest.behaviour_digest
    if rollout and is_new and after.stable.behaviour_digest == before.stable.behaviour_digest:
        percent = rollout.steps[0]
    else:
        percent = 0.0 if _what_customers_get(before) == _what_customers_get(after) else 100.0
    return {"agent": after.files.name, "percent": percent, "restarts_rollout": is_new and before.candidate is not None}


def _what_customers_get(sides: Sides) -> list[object]:
    return [(side.behaviour_digest, side.config.written()) for side in (sides.stable, sides.latest)]
