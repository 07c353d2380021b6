"""Finds a node for the work of an agent that this node can't build, as for want of a variable."""

from dataclasses import dataclass

from agentsd.cluster.job_queue import HandOver
from agentsd.cluster.members import Members
from agentsd.registry.handle import AgentHandle
from agentsd.registry.registry import Registry


@dataclass(frozen=True)
class UnbuiltAgents:
    """The agents whose newest commit does not serve on this node."""

    _registry: Registry
    _members: Members

    def handles(self) -> list[AgentHandle]:
        """The unbuilt agents, without their children."""
        return [handle for handle in self._registry.roots() if _is_unbuilt(handle)]

    async def able_peer(self, agent: str) -> str | None:
        """A node that serves the agent's newest commit, if this one does not."""
        family = self._registry.find(agent.partition(".")[0])
        if family is None or not _is_unbuilt(family):
            return None
        return await self._members.able_peer(family.name)

    async def hand_over(self, agent: str) -> None:
        """Raises `HandOver` if the agent's job belongs on another node. With none to take it, it runs here."""
        if peer := await self.able_peer(agent):
            raise HandOver(peer)


def _is_unbuilt(handle: AgentHandle) -> bool:
    return handle.serving_commit != handle.commit
