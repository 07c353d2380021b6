"""The loop of a following daemon: fetch, reconcile, let the agents catch up, push."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Protocol

from agentsd.changes.file_state import FileStates
from agentsd.changes.pipeline.pipeline import Pipeline
from agentsd.changes.pipeline.swap import Swap
from agentsd.changes.reload.scanner import FileScanner
from agentsd.errors import InvalidInput, Unavailable
from agentsd.gitops.clone import remember
from agentsd.gitops.mirroring import Mirror, open_mirror
from agentsd.gitops.reconcile import Reconciled, Reconciler
from agentsd.history.sources.remote import RemoteSource
from agentsd.history.sources.source import PROPOSALS
from agentsd.settings import Settings
from agentsd.telemetry.events import Event
from agentsd.util.shapes import TypedDict
from agentsd.util.text import one_line
from agentsd.util.threads import Tasks, in_thread
from agentsd_watcher import GitError, Moved
from agentsd_watcher.clone import Clone
from agentsd_watcher.refs import TRACKING
from agentsd_watcher.remote import Address, Remote

log = logging.getLogger(__name__)

NOBODY = "(sync)"
"""The agent of an event that concerns the whole deployment."""

_PUSH_ATTEMPTS = 5
_CATCH_UP_SECONDS = 2
_PARTING_SECONDS = 5
_LEAST_GAP_SECONDS = 0.1


class SyncStatus(TypedDict):
    """The state of the followed remote."""

    url: str
    branch: str
    push_branch: str | None
    """Where self-changes are pushed. Null if they are not."""
    attempted: str | None
    """The newest upstream commit that was tried."""
    applied: str | None
    """The last upstream commit that no agent rejected."""
    last_sync_age: float | None
    """Seconds since the last successful fetch."""
    unpushed: int
    """How many commits the remote lacks."""
    error: str | None


class SideBranches(Protocol):
    """The proposals, which travel beside the live branch."""

    async def take_in(self) -> None:
        """Acts on what a fetch has brought."""

    async def outgoing(self) -> dict[str, str | None]:
        """The branches to push, with None for those to delete."""

    def pushed(self, branches: Collection[str]) -> None:
        """Notes that the remote has these branches."""


@dataclass(eq=False, repr=False)
class Syncer:
    """Keeps a daemon in step with its remote, and knows how far each upstream commit has got."""

    _settings: Settings
    _source: RemoteSource
    _pipeline: Pipeline
    _scanner: FileScanner
    _states: FileStates
    _side_branches: SideBranches

    def __post_init__(self) -> None:
        assert self._settings.follow
        self._repo = self._source.repo
        self._upstream = self._source.upstream
        self._events = self._pipeline.events
        self._git = self._pipeline.git
        self._address = Address.parse(self._settings.follow.get_secret_value())
        self.remote = Remote(self._address, self._source.location.root, self._settings.git_timeout)
        self._clone, self._reconciler = Clone(self._repo), Reconciler(self._settings, self._source)
        self._mirror: Mirror | None = None
        self._applied_ref = f"{self._source.namespace}applied"
        self._tasks, self._one_at_a_time, self._wanted = Tasks(), asyncio.Lock(), asyncio.Event()
        self._seen: object = None
        self._error: str | None = None
        self._reported: str | None = None
        self._problems: list[str] = []
        self._stamp = self._source.location.git_dir / "agentsd" / "fetched"  # Its time outlives a restart.
        self._synced: float | None = None
        self._unpushed = 0
        self._applied: str | None = None
        self.last: Reconciled | None = None
        self.settled: str | None = None  # the upstream commit that every agent has taken or rejected
        self.rejections: dict[str, list[dict[str, Any]]] = {}

    @property
    def pushes(self) -> bool:
        """True if this deployment may push."""
        return self._settings.push and self._mirror is None

    async def open(self) -> None:
        """Prepares the clone. Only an empty one has to reach the remote. Raises `GitError` or `OSError`."""
        await self._git.run(self._prepare)
        if await self._git.run(self._repo.head) is None:
            async with self._pipeline.peers.lock("sync"):
                if await self._git.run(self._repo.head) is None:
                    await self._fetch()
                    await self._reconcile()
        if self._pipeline.peers.exist:
            await self._take_from_peers()  # What this clone last fetched may be older than what they have deployed.
        else:
            await self._reconcile()

    async def follow_peers(self) -> None:
        """Catches up with a deployment that another node has made."""
        await self._take_from_peers()
        await self._settle()

    def start(self) -> None:
        """Begins the loop."""
        if self._source.signatures.verifies and not self._repo.signing_key:
            lost = "no self-change, rollout or hold"
            advice = f"without a signing key, a new machine will take {lost} from {self._settings.push_branch}"
            self._events.publish(Event(NOBODY, "warning", advice))
        self._tasks.start(self._settle())
        self._tasks.start(self._loop())

    async def stop(self) -> None:
        """Ends the loop. The disk may not outlive us, so what is unpushed gets one more chance."""
        await self._tasks.cancel()
        with contextlib.suppress(GitError, OSError, TimeoutError, Unavailable):
            async with asyncio.timeout(_PARTING_SECONDS), self._pipeline.peers.lock("sync"):
                await self._push()
                await self._push_side_branches()

    def wake(self) -> None:
        """Starts the next round without waiting for the interval."""
        self._wanted.set()

    def on_swap(self, _: Swap) -> None:
        """Sees to it that a change is pushed soon."""
        self._tasks.start(self._after_change())

    def on_event(self, event: Event) -> None:
        """Sees to it that a proposal's branch is pushed or deleted soon."""
        if event.kind in ("proposed", "proposal_approved", "proposal_rejected"):
            self.wake()

    def status(self) -> SyncStatus:
        """The sync's part of the status."""
        settings, last = self._settings, self.last
        errors = [self._error, last.refusal if last else None, *self._problems]
        return {
            "url": self._address.url,
            "branch": settings.branch,
            "push_branch": settings.push_branch if self.pushes else None,
            "attempted": last.attempted if last else None,
            "applied": self._applied,
            "last_sync_age": self._synced and round(time.time() - self._synced, 1),
            "unpushed": self._unpushed,
            "error": "; ".join(filter(None, errors)) or None,
        }

    async def sync(self) -> None:
        """Fetches, reconciles and pushes once. What goes wrong is in the status."""
        async with self._one_at_a_time:
            try:
                async with self._pipeline.peers.lock("sync"):
                    await self._round()
                self._error = None
            except Exception as error:  # Whatever one commit does, the next may mend it, so the loop goes on.
                if not isinstance(error, GitError | OSError | Unavailable):
                    log.exception("the sync failed")
                self._error = one_line(self._source.loader.environment.scrub(str(error) or repr(error)), 600)
                with contextlib.suppress(GitError, OSError):  # The round may have ended before it counted.
                    self._unpushed = await self._git.run(self._count_unpushed)
            now = self.status()["error"]
            if now != self._reported:
                self._reported = now
                self._events.publish(Event(NOBODY, "sync_failed" if now else "synced", now or "in step again"))

    def _prepare(self) -> None:
        settings = self._settings
        self._source.signatures.check()
        self._clone.tidy()
        known = remember(settings)
        self._mirror = open_mirror(settings, self._source, self._address, known=known)
        if self._mirror and self._pipeline.peers.exist:
            raise InvalidInput(f"a cluster follows a git repository, and {self._address.url} is a plain directory")
        self._synced = self._stamp.stat().st_mtime if known and self._stamp.exists() else None
        self._applied = self._repo.refs.read(self._applied_ref)

    async def _loop(self) -> None:
        retry = 1.0
        while True:
            self._wanted.clear()
            await self.sync()
            pause, retry = (retry, 2 * retry) if self._error else (self._settings.interval, 1)
            await asyncio.sleep(_LEAST_GAP_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(pause, self._settings.interval)):
                    await self._wanted.wait()

    async def _round(self) -> None:
        for attempts_left in reversed(range(_PUSH_ATTEMPTS)):
            await self._fetch()
            await self._side_branches.take_in()
            if await self._reconcile():
                await asyncio.wait([self._tasks.start(self._settle())], timeout=_CATCH_UP_SECONDS)
            try:
                await self._push()
                return await self._push_side_branches()
            except Moved:
                if not attempts_left:
                    raise
        return None

    async def _fetch(self) -> None:
        if self._mirror:
            self._problems = await self._git.run(self._mirror.commit, await in_thread(self._mirror.read))
        else:
            await self.remote.fetch([self._settings.branch, self._settings.push_branch, PROPOSALS])
        self._synced = time.time()
        with contextlib.suppress(OSError):
            await in_thread(self._stamp.touch)

    async def _reconcile(self) -> bool:
        """Moves the live branch to what was fetched. Returns whether there was anything new."""

        def reconcile() -> Reconciled | None:
            if self._state() == self._seen and not (self.last and self.last.refusal):
                return None
            result = self._reconciler.reconcile()
            self._seen, self._unpushed = self._state(), self._count_unpushed()
            return result

        async with self._pipeline.peers.lock("change"):
            await self._pipeline.peers.confirm("sync")  # Or a peer may have fetched and deployed something newer.
            result, before = await self._git.run(reconcile), self.last
        if result is None:
            return False
        self.last = result
        for warning in result.warnings:
            self._events.publish(Event(NOBODY, "warning", warning))
        return not before or (before.head, before.upstream) != (result.head, result.upstream)

    async def _take_from_peers(self) -> None:
        upstream, head = await self._git.run(self._upstream.state)
        if upstream and head and not (self.last and self.last.upstream == upstream):
            self.last = Reconciled(upstream, upstream, head)

    async def _push(self) -> None:
        branch, head = self._settings.push_branch, await self._git.run(self._repo.head)
        there = await self._git.run(self._repo.refs.read, TRACKING + branch)
        if not self.pushes or head is None or head == there:
            return
        # A followed branch that is missing, or whose tip was refused, is not ours to build on.
        if branch == self._settings.branch and self.last and self.last.refusal:
            return
        await self.remote.push({branch: head})
        await self._git.run(self._repo.refs.update, {TRACKING + branch: head}, "push")
        self._unpushed = await self._git.run(self._count_unpushed)

    async def _push_side_branches(self) -> None:
        if self.pushes and (branches := await self._side_branches.outgoing()):
            await self.remote.push(branches)
            self._side_branches.pushed(branches)
            tracking = {TRACKING + name: tip for name, tip in branches.items()}
            await self._git.run(self._repo.refs.update, tracking, "push")

    async def _after_change(self) -> None:
        self._unpushed = await self._git.run(self._count_unpushed)
        if self._unpushed:
            self.wake()
        await self._judge()

    async def _settle(self) -> None:
        assert self.last
        upstream = self.last.upstream
        await self._scanner.reconcile_all()
        if upstream == self.last.upstream:
            self.settled = upstream
            await self._judge()

    async def _judge(self) -> None:
        """Notes which agents reject the settled commit. If none does, it counts as applied."""
        commit, states = self.settled, self._states
        if commit is None or self.last is None or commit != self.last.upstream:
            return
        self.rejections.pop(commit, None)
        if errors := [{"agent": name, **state.error.as_dict()} for name, state in states.items() if state.error]:
            self.rejections = {**dict([*self.rejections.items()][-100:]), commit: errors}
        elif commit != self._applied and not any(state.blocked_reason for state in states.values()):
            self._applied = commit
            await self._git.run(self._repo.refs.update, {self._applied_ref: commit}, "applied")

    def _state(self) -> list[str | None]:
        branches = self._settings.branch, self._settings.push_branch
        return [self._repo.head(), *(self._repo.refs.read(TRACKING + branch) for branch in branches)]

    def _count_unpushed(self) -> int:
        head, *remote = self._state()
        return self._clone.count(head, [*filter(None, remote)]) if head and self._mirror is None else 0
