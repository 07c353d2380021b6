"""`Registry`: the agents of a directory, by name."""

from collections.abc import Callable, Collection
from functools import partial

from agentsd.config.spec import Spec
from agentsd.errors import ConfigError, NotFound
from agentsd.registry.handle import AgentHandle
from agentsd.util.text import did_you_mean


class Registry:
    """Finds agents. `only` limits it to some, and `rejection` says why an agent's files can't serve."""

    def __init__(self, only: Collection[str] | None, rejection: Callable[[str], ConfigError | None]) -> None:
        self._only = only
        self._rejection = rejection
        self._handles: dict[str, AgentHandle] = {}

    def wants(self, name: str) -> bool:
        """True if an agent of this name is to run here: it was asked for, or it is a delegate of one that runs."""
        if self._only is None or name in self._only:
            return True
        sides = [handle.baseline.sides for handle in self.roots() if handle.baseline]
        specs = (spec for each in sides for spec in (each.files, each.stable))
        return any(name == each.partition(".")[0] for spec in specs for each in spec.base.delegates)

    def reserve(self, name: str) -> AgentHandle:
        """The handle for a name, whether or not such an agent exists yet."""
        if name not in self._handles:
            self._handles[name] = AgentHandle(name, rejection=partial(self._rejection, name))
        return self._handles[name]

    def find(self, name: str) -> AgentHandle | None:
        """The agent or child of this name, if it exists."""
        handle = self._handles.get(name.partition(".")[0])
        if handle and "." in name:
            handle = handle.state.children.get(name)
        return handle if handle and handle.exists else None

    def get(self, name: str) -> AgentHandle:
        """The agent or child of this name. Raises `NotFound`."""
        if handle := self.find(name):
            return handle
        raise NotFound(f"there is no agent {name[:100]!r}{did_you_mean(name, self.names())}")

    def roots(self) -> list[AgentHandle]:
        """The agents that have files of their own."""
        return [handle for handle in list(self._handles.values()) if handle.exists]

    def names(self) -> list[str]:
        """The names of all agents and children, sorted."""
        return sorted(name for handle in self.roots() for name in (handle.name, *handle.state.children))

    def cases_of_callers(self, name: str) -> frozenset[str]:
        """The paths of the cases of each agent that can ask this one, directly or through other delegates."""
        sides = [handle.baseline.sides for handle in self.roots() if handle.baseline]
        specs = [spec for each in sides for spec in (each.files, each.stable)]
        reaching = {name}
        while more := {spec.name for spec in specs if not reaching.isdisjoint(spec.base.delegates)} - reaching:
            reaching |= more
        return frozenset(each.path for spec in specs if spec.name in reaching for each in spec.cases.values())

    def specs(self) -> list[Spec]:
        """The spec of each agent that has loaded."""
        return [handle.baseline.spec for handle in self.roots() if handle.baseline]
