"""`KeyRotation`: has agents built again when a `.env` file or a `${file:PATH}` gives them new values."""

import asyncio
from dataclasses import dataclass

from agentsd.changes.pipeline.pipeline import Pipeline
from agentsd.changes.pipeline.swap import Swap
from agentsd.changes.reload.reloader import ConfigReloader
from agentsd.config.variables import shown_name
from agentsd.errors import ConfigError
from agentsd.registry.handle import AgentHandle
from agentsd.registry.registry import Registry
from agentsd.settings import Settings
from agentsd.telemetry.events import Event
from agentsd.util.text import few
from agentsd.util.threads import Tasks, in_thread

_LOOK_SECONDS = 0.5
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 1, 60  # A server may learn of its new key after we do.


@dataclass(eq=False, repr=False)
class KeyRotation:
    """Compares the files' contents periodically, which also sees a link that is swapped, as Kubernetes does it."""

    _settings: Settings
    _pipeline: Pipeline
    _registry: Registry
    _reloader: ConfigReloader

    def __post_init__(self) -> None:
        self._environment = self._pipeline.source.loader.environment
        self._version = self._environment.version
        self._rebuilding: dict[str, asyncio.Task[None]] = {}
        self._failures: dict[str, str] = {}  # by agent: why it still has its old values
        self._announced: dict[str, list[str]] = {}  # by agent: the errors that the journal has
        self._tasks = Tasks()

    def start(self) -> None:
        """Begins to watch."""
        self._pipeline.subscribe(self._on_swap)
        self._tasks.start(self._keep_looking())

    async def stop(self) -> None:
        """Ends the watch, and the rebuilds that are under way."""
        await self._tasks.cancel()

    def errors(self, handle: AgentHandle) -> list[str]:
        """Why an agent goes on with an old value. No value is quoted."""
        root, environment = handle.parent or handle, self._environment
        used = {name for revision in root.revisions for name in revision.resources.values}
        found = dict.fromkeys(why for name, why in environment.errors.items() if not name or name in used)
        return [*map(environment.scrub, found), *filter(None, [self._failures.get(root.name)])]

    async def _keep_looking(self) -> None:
        environment = self._environment
        while True:
            await asyncio.sleep(min(_LOOK_SECONDS, self._settings.rescan_seconds))
            await in_thread(environment.refresh)
            if self._version != environment.version:
                self._version = environment.version
                self._reloader.retry_rejected()
                for handle in self._registry.roots():
                    self._rebuild(handle)
                    self._announce_errors(handle)

    def _on_swap(self, done: Swap) -> None:
        self._rebuild(done.handle)  # It may have been built just before a value changed.

    def _rebuild(self, handle: AgentHandle) -> None:
        if earlier := self._rebuilding.pop(handle.name, None):
            earlier.cancel()  # It may be waiting for a server, with a value that has since been put right.
        if self._pipeline.changed_values(handle):
            self._rebuilding[handle.name] = self._tasks.start(self._keep_rebuilding(handle))
        elif self._failures.pop(handle.name, None):
            self._announce_errors(handle)

    async def _keep_rebuilding(self, handle: AgentHandle) -> None:
        seconds = _FIRST_RETRY_SECONDS
        while changed := self._pipeline.changed_values(handle):
            names = [shown_name(name) for name in changed]
            try:
                await self._pipeline.rebuild(handle)
            except ConfigError as error:
                self._failures[handle.name] = f"can't be built with the new {few(names)}: {error}"
                self._announce_errors(handle)
                await asyncio.sleep(seconds)
                seconds = min(2 * seconds, _LAST_RETRY_SECONDS)
            else:
                self._publish(handle, "rotated", f"uses the new {few(names)}", names=names)
        self._failures.pop(handle.name, None)
        self._announce_errors(handle)

    def _announce_errors(self, handle: AgentHandle) -> None:
        known = self._announced.get(handle.name, [])
        self._announced[handle.name] = self.errors(handle)
        for error in self._announced[handle.name]:
            if error not in known:
                self._publish(handle, "rotation_failed", f"keeps its old values: {error}")

    def _publish(self, handle: AgentHandle, kind: str, message: str, **data: object) -> None:
        self._pipeline.events.publish(Event(handle.name, kind, message, handle.serving_commit, data))
