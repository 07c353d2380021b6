"""`FileScanner`: decides when the reloader looks, by file events and by a periodic comparison of contents."""

import asyncio
import contextlib
from dataclasses import dataclass

from agentsd.changes.pipeline.pipeline import Pipeline
from agentsd.changes.reload.reloader import ConfigReloader
from agentsd.config import layout
from agentsd.registry.registry import Registry
from agentsd.settings import Settings
from agentsd.telemetry.events import Event
from agentsd.util.threads import Tasks, in_thread
from agentsd_watcher import FileReading, GitError
from agentsd_watcher.watch import Watch

_RETRY_SECONDS = 0.2
_AGENTS_PER_RESCAN = 200


@dataclass(eq=False, repr=False)
class FileScanner:
    """Watches the directory, and tells the reloader whose files have changed."""

    _settings: Settings
    _pipeline: Pipeline
    _registry: Registry
    _reloader: ConfigReloader

    def __post_init__(self) -> None:
        self.obstacle: str | None = None  # why git or the directory can't be used now
        self._source = self._pipeline.source
        self._watch = Watch(self._source.folder.path, self._on_hint)
        self._has_events = self._source.has_file_events
        self._misnamed: set[str] = set()
        self._tasks = Tasks()

    async def start(self) -> None:
        """Begins to watch."""
        if self._has_events:
            await self._watch.arm()
        self._tasks.start(self._keep_scanning())

    async def stop(self) -> None:
        """Ends the watch."""
        await self._tasks.cancel()
        await self._watch.close()

    async def check_git(self) -> str | None:
        """Finishes a write that a crash cut short, notes any `obstacle`, and returns the branch's tip."""
        repo = self._source.repo
        self.obstacle, head = await self._pipeline.git.run(lambda: (repo.obstacle(), repo.head()))
        return head

    async def reconcile_all(self) -> None:
        """Returns once every agent's files, as they are now, have been dealt with."""
        changed, _ = await in_thread(self._scan, self._readings())
        if tasks := [self._reloader.reconcile(name) for name in changed | self._reloader.busy()]:
            await asyncio.wait(tasks)

    def _readings(self) -> dict[str, FileReading]:
        return {name: state.reading for name, state in self._reloader.states.items() if state.reading}

    def _on_hint(self, paths: set[str]) -> None:
        paths = {path for path in paths if not path.endswith(".agentsd") and path != layout.OVERLAYS} or paths
        claims = {name: paths & reading.seen.keys() for name, reading in self._readings().items()}
        named = {name for name, claimed in claims.items() if claimed}
        for name in named | set(filter(self._registry.wants, layout.agent_names(paths))):
            self._reloader.reconcile(name)
        # A path that is nobody's may be a link's target, or a folder that was swapped.
        if not named or paths.difference(*claims.values()):
            self._reloader.scan_wanted.set()

    async def _keep_scanning(self) -> None:
        reloader = self._reloader
        while True:
            was_prompted = await self._pause()
            try:
                head = await self.check_git()
                changed, misnamed = await in_thread(self._scan, self._readings())
            except (OSError, GitError) as error:
                # A directory that can't be read says nothing about the agents in it, so they go on serving.
                self.obstacle = f"the directory can't be read: {error}"
                continue
            for file in misnamed - self._misnamed:
                self._pipeline.events.publish(Event(file, "ignored", layout.why_ignored(file)))
            self._misnamed = misnamed
            if changed - reloader.busy() and not was_prompted and self._has_events:
                await self._watch.arm()  # No event told of this, so the watch may have gone deaf.
            reloader.reconcile_due(head)
            for name in changed:
                reloader.reconcile(name)
            await asyncio.sleep(self._settings.settle_seconds / 2)

    async def _pause(self) -> bool:
        """Waits for the next scan. Returns whether something other than the clock asked for it."""
        states, wanted = self._reloader.states, self._reloader.scan_wanted
        is_blocked = any(state.blocked_reason for state in states.values())
        is_waiting = is_blocked or any(handle.state.deferred for handle in self._registry.roots())
        # Where events bring the news, a large directory is read less often, so that it costs no more when idle.
        seconds = self._settings.rescan_seconds * max(1, len(states) / _AGENTS_PER_RESCAN if self._has_events else 1)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, _RETRY_SECONDS) if is_waiting else seconds):
                await wanted.wait()
        was_prompted = wanted.is_set() or is_waiting
        wanted.clear()
        return was_prompted

    def _scan(self, readings: dict[str, FileReading]) -> tuple[set[str], set[str]]:
        """The agents whose files are new or changed, and the files that are misnamed. Blocks."""
        unknown = [file for file in self._source.names() if file.removesuffix(".yaml") not in readings]
        new = {name for name in layout.agent_names(unknown) if name not in readings and self._registry.wants(name)}
        return new | self._source.changed(readings), set(layout.misnamed(unknown))
