"""Builds a revision that serves no more, for a graph's run that began on it and must end on it."""

import contextlib
from collections.abc import AsyncIterator, Hashable
from dataclasses import dataclass, field

from cachetools import LRUCache

from agentsd.agent.builder import Builder
from agentsd.agent.revision import Revision
from agentsd.config.sides.mixing import Mix
from agentsd.config.spec import Spec
from agentsd.conversation.graph_state import Asker
from agentsd.errors import ConfigError, FieldError, NotFound, Unavailable, Unreachable
from agentsd.history.sides.since import standing_behaviour
from agentsd.history.sources.source import Source
from agentsd.registry.handle import AgentHandle
from agentsd.util.threads import Worker

_SPECS_KEPT = 16
_UNUSABLE = "the version that asked it can't run any more"


@dataclass(eq=False, repr=False)
class PastRevisions:
    """Nothing of one is kept beyond its turn but its spec. Turns that overlap share its worker."""

    _source: Source
    _git: Worker
    _builder: Builder
    _connect_seconds: float
    _specs: LRUCache[Hashable, Spec] = field(default_factory=lambda: LRUCache(_SPECS_KEPT))

    @contextlib.asynccontextmanager
    async def built(self, handle: AgentHandle, asker: Asker) -> AsyncIterator[Revision]:
        """The asker's behaviour under the newest rules. Raises `NotFound`, with the reason, if it must not serve."""
        now, serving = handle.sides(), handle.serving()
        key = handle.name, asker.files_commit, asker.behaviour, serving.commit
        try:
            if (spec := self._specs.get(key)) is None:
                asked = await self._git.run(standing_behaviour, self._source, now, asker.files_commit, asker.behaviour)
                spec = self._specs[key] = Mix(now.files, asked).spec().without_outranked()[0]
            resources = await self._builder.build(spec, after=handle.revisions)
        except Unreachable as error:
            raise Unavailable(
                f"the version of {handle.name} that asked the question can't start now: {error}"
            ) from None
        except (ConfigError, FieldError) as error:
            raise NotFound(_UNUSABLE) from error
        try:
            await resources.servers_tried(self._connect_seconds)
            # Its epoch is over, so it can't change the agent.
            yield Revision(spec, resources, asker.commit, -1, serving.rolled_back, serving.newer_rules, is_past=True)
        finally:
            resources.release()
