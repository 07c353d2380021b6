"""`ProposalBook`: the proposals that are open, the decisions on record, and what each agent is told of them."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Literal

from agentsd.approvals.proposal import Proposal, ProposalDict
from agentsd.changes.planners.draft import DRAFT
from agentsd.changes.planners.improvement import IMPROVE
from agentsd.registry.handle import AgentHandle
from agentsd.store.agent_state import AgentState

_REMEMBERED = 100
_NOT_ITS_OWN = (IMPROVE, DRAFT)
_TOLD, _TOLD_FOR = 5, timedelta(days=7)


class ProposalBook:
    """The approvals' state. Open proposals are a cache of their branches, and decisions lie in the store."""

    def __init__(self, agent_state: AgentState) -> None:
        self.open: list[Proposal] = []
        self._agent_state = agent_state

    def waiting(self, handle: AgentHandle) -> list[str]:
        """The ids of an agent's proposals that can still be approved."""
        return [each.id for each in self.open if each.agent == handle.name and not each.is_stale(handle.spec)]

    def decisions(self, agent: str) -> list[ProposalDict]:
        """The latest decisions on an agent's proposals, oldest first."""
        return list(self._agent_state.get(agent, "proposals") or ())

    def agents(self) -> list[str]:
        """The agents that have decisions on record."""
        return list(self._agent_state.of_all("proposals"))

    def is_decided(self, proposal: Proposal) -> bool:
        """True if a decision on it is on record."""
        return _has(self.decisions(proposal.agent), proposal)

    async def record(self, proposal: Proposal, state: Literal["approved", "rejected"], by: str, reason: str) -> bool:
        """Stores a decision. False if another came first."""
        now = datetime.now(UTC).isoformat()
        decision = proposal.describe(None) | {"state": state, "by": by, "reason": reason, "decided": now}

        def add(known: list[ProposalDict] | None) -> list[ProposalDict] | None:
            return known if _has(known, proposal) else [*(known or ()), decision][-_REMEMBERED:]

        return not _has(await self._agent_state.update(proposal.agent, "proposals", add), proposal)

    async def forget(self, agent: str, turns: Collection[str]) -> None:
        """Leaves only digests of the decisions on the proposals that these turns made."""

        def blank(decision: ProposalDict) -> ProposalDict:
            return decision | {"summary": "(erased)", "key": "", "reason": "", "conversation": None}

        def erase(known: list[ProposalDict] | None) -> list[ProposalDict] | None:
            return known and [blank(each) if each["turn"] in turns else each for each in known]

        if any(each["turn"] in turns for each in self.decisions(agent)):
            await self._agent_state.update(agent, "proposals", erase)

    def news(self, handle: AgentHandle) -> list[str]:
        """A line for each of an agent's recent proposals, for its model."""
        since, waiting = datetime.now(UTC) - _TOLD_FOR, self.waiting(handle)
        own = [each for each in self.decisions(handle.name) if each["action"] not in _NOT_ITS_OWN]
        recent = [each for each in own[-_TOLD:] if datetime.fromisoformat(each["decided"]) > since]
        return [
            f"{each['id']} ({each['summary']}) was {each['state']}" + (f": {each['reason']}" if each["reason"] else "")
            for each in recent
        ] + [
            f"{each.id} ({each.summary}) is {'pending' if each.id in waiting else 'stale, and will not be applied'}"
            for each in self.open[-50:]
            if each.agent == handle.name and each.trailers.action not in _NOT_ITS_OWN
        ]


def _has(decisions: list[ProposalDict] | None, proposal: Proposal) -> bool:
    return any(each["id"] == proposal.id for each in decisions or ())
