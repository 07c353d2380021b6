"""Notes which packages have served each agent, and has those cleaned up that no rollback is likely to need."""

import asyncio
import logging
from dataclasses import dataclass, field

from agentsd.changes.pipeline.swap import Swap
from agentsd.config import layout
from agentsd.history.sources.source import Source
from agentsd.tools.packages.installer import Installer, folder_name
from agentsd.util.threads import Tasks, Worker
from agentsd_watcher import GitError

log = logging.getLogger(__name__)
_DAY_SECONDS = 86400


@dataclass(frozen=True)
class PackageKeeper:
    """Its notes go through the git thread, which keeps them in order."""

    installer: Installer
    source: Source
    git: Worker
    tasks: Tasks
    _serving: dict[str, set[str]] = field(default_factory=dict)

    def on_swap(self, done: Swap) -> None:
        """Notes the packages of each side that now serves."""
        agent, formerly = done.handle.name, done.change.succeeds.name if done.change.succeeds else None
        names = {name for revision in done.handle.revisions if (name := folder_name(revision.spec))}
        if formerly or names != self._serving.get(agent, set()):
            self.tasks.start(self._note(agent, [*self._serving.get(agent, set()) - names, *names], formerly))
            self._serving[agent] = names

    async def keep_cleaning(self) -> None:
        """Cleans up now, and once a day."""
        while True:
            try:
                if await self.git.run(self.installer.folders.root.exists):
                    await self.installer.clean_up(await self.git.run(self._agents))
            except (GitError, OSError) as error:
                log.warning("could not clean up old packages: %s", error)
            await asyncio.sleep(_DAY_SECONDS)

    async def _note(self, agent: str, names: list[str], formerly: str | None) -> None:
        try:
            await self.git.run(self.installer.folders.note_served, agent, names, formerly=formerly)
        except OSError as error:
            log.warning("could not note the packages of %s: %s", agent, error)

    def _agents(self) -> set[str]:
        """All the directory's agents, also those that this process does not run."""
        source = self.source
        return {*source.repo.refs.under(source.serving_ref("")), *layout.agent_names(source.names())}
