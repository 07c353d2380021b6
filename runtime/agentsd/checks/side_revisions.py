"""`SideRevisions`: finds an agent's files, now or at a commit, and builds them beside what serves."""

import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from agentsd.agent.builder import Builder
from agentsd.agent.revision import Resources, Revision
from agentsd.changes.pipeline.build import with_location
from agentsd.config.spec import Spec
from agentsd.errors import AgentsdError, ConfigError, InvalidInput, NotFound
from agentsd.history.baseline import Baseline, last_served
from agentsd.history.ledger import Ledger
from agentsd.history.sides.reading import behaviour_as_of
from agentsd.history.sources.source import Source
from agentsd.meta_tools.caller import AgentServices
from agentsd.registry.handle import AgentHandle, ServingState
from agentsd.util.threads import Worker


def stand_in(spec: Spec, commit: str, resources: Resources, live: AgentHandle | None = None) -> AgentHandle:
    """A handle for a revision that does not serve. With `live`, it is under that agent's budget."""
    revision = Revision(spec, resources, commit, 0, rolled_back=False)
    return AgentHandle(spec.name, ServingState(Baseline(spec, commit, Ledger()), revision), parent=live)


@dataclass(eq=False, repr=False)
class SideRevisions:
    """What checks, replay, bisect and evals stand on. The methods that are not async are for the `git` thread."""

    services: AgentServices
    builder: Builder
    git: Worker
    _source: Source | None
    _on_disk: Callable[[str], Spec]
    live: Callable[[str], AgentHandle | None]  # gives the agent as it runs, or would

    @property
    def source(self) -> Source:
        """The repository. Raises `InvalidInput` if there is none."""
        if self._source is None:
            way_on = "`agentsd run` makes one, and commits each edit"
            raise InvalidInput(f"the directory is in no git repository yet, so it has no history; {way_on}")
        return self._source

    def present(self, name: str) -> Spec:
        """An agent's files on disk, or while they are broken those that last served."""
        try:
            return self._on_disk(name)
        except ConfigError:
            if served := last_served(self.source, name):
                return served.spec
            raise

    def stable(self, name: str) -> Spec | None:
        """What customers last got, if the agent has ever served here."""
        served = last_served(self._source, name) if self._source else None
        return served.sides.stable if served else None

    def subject(self, name: str, at: str | None) -> tuple[Spec, str, Spec]:
        """The files to try, their commit, and today's files, whose checks and cases count."""
        if at is None:
            spec = self._on_disk(name)
            return spec, "files", spec
        commit = self.source.resolve(at)
        spec = self.spec_at(name, commit)
        try:
            return spec, commit, self.present(name)
        except AgentsdError:
            return spec, commit, spec

    def spec_at(self, name: str, commit: str, *, skip_aborted: bool = False) -> Spec:
        """The agent as it behaved with a commit. Raises `NotFound` or `ConfigError`."""
        spec = self.source.spec_as_served(name, commit)
        if spec is None:
            raise NotFound(f"{name} has no base file at {commit[:12]}")
        return behaviour_as_of(self.source, spec.without_outranked()[0], commit, skip_aborted=skip_aborted)

    @contextlib.asynccontextmanager
    async def built(self, spec: Spec, commit: str) -> AsyncIterator[AgentHandle]:
        """A stand-in that serves `spec` while the block runs. Raises `ConfigError`."""
        scrub = self.services.governor.scrub
        async with with_location(spec, scrub):
            resources = await self.builder.build(spec)
        try:
            await resources.servers_tried(self.services.settings.mcp_connect_seconds)
            async with with_location(spec, scrub):
                code = {key: part for key, part in self.builder.parts(spec).items() if part.section != "mcp_servers"}
                await self.builder.prove(spec, resources, code)
            yield stand_in(spec, commit, resources, self.live(spec.name))
        finally:
            resources.release()
