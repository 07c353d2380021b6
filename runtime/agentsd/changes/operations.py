"""The changes that are asked for: by an agent, an operator or a program. Each ends in an `Outcome` or a `Refusal`."""

import asyncio
import time
from dataclasses import dataclass
from functools import partial

from agentsd.changes.change import Outcome, Planner
from agentsd.changes.pipeline.pipeline import Pipeline
from agentsd.changes.planners.improvement import Improvement, plan_improvement
from agentsd.changes.planners.promote import plan_promote
from agentsd.changes.planners.rename import plan_rename
from agentsd.changes.planners.rollback import Rollback, plan_rollback
from agentsd.changes.planners.self_change import SelfChange, plan_self_change
from agentsd.changes.planners.verdict import Verdict, plan_verdict
from agentsd.changes.previews import Preview, RollbackPreview, preview_promotion, preview_rollback, previewed
from agentsd.changes.reload.reloader import ConfigReloader
from agentsd.errors import ConfigError, Reason, Refusal
from agentsd.registry.handle import AgentHandle
from agentsd.registry.registry import Registry
from agentsd.telemetry.events import Event
from agentsd.telemetry.spans import record_change
from agentsd_watcher import GitBusy, GitError, Moved

_ATTEMPTS = 5
_LOCK_WAIT_SECONDS = 1  # An editor's `git status` holds the index lock for a moment, and that is no reason to refuse.
_CATCH_UP_SECONDS = 2


@dataclass(eq=False, repr=False)
class Operations:
    """Plans each such change and sends it down the pipeline, with the files caught up and git's lock waited for."""

    _pipeline: Pipeline
    _registry: Registry
    _reloader: ConfigReloader

    def __post_init__(self) -> None:
        self._source = self._pipeline.source
        self._states = self._reloader.states

    async def self_change(self, handle: AgentHandle, request: SelfChange) -> Outcome:
        """Makes the change that a meta-tool asks for, or proposes it."""
        begun, state = time.monotonic(), self._states[handle.name]
        try:
            return await self.submit(handle, partial(plan_self_change, self._source, handle, state, request))
        except Refusal as refusal:
            record_change(handle.name, "refused", handle.commit, time.monotonic() - begun, failed=True)
            data = {"action": request.action, "reason": refusal.reason, "conversation": request.conversation}
            self._pipeline.events.publish(Event(handle.name, "refused", f"{request.action}: {refusal}", data=data))
            raise

    async def propose_improvement(self, found: Improvement) -> Outcome:
        """Makes a proposal of what `improve` has found."""
        handle, state = self._registry.reserve(found.agent), self._states[found.agent]
        return await self.submit(handle, partial(plan_improvement, self._source, handle, state, found))

    async def rollback(self, handle: AgentHandle, request: Rollback) -> Outcome:
        """Rolls an agent back."""
        planner = partial(plan_rollback, self._source, handle, self._states[handle.name], request)
        return await self.submit(handle, planner, can_defer=True)

    async def end_rollout(self, handle: AgentHandle, verdict: Verdict) -> Outcome:
        """Finishes or aborts the rollout that is under way."""
        return await self.submit(handle, partial(plan_verdict, self._source, handle, verdict))

    async def promote(self, handle: AgentHandle, by: str = "", expect: str | None = None) -> Outcome:
        """Folds an agent's overlay into its base files. `expect` is the commit that the preview was of."""
        state = self._states[handle.name]
        return await self.submit(handle, partial(plan_promote, self._source, handle, state, by, expect))

    def require_writable(self) -> None:
        """An edit can always land in a work tree."""

    async def land_edit(self, handle: AgentHandle, planner: Planner) -> Outcome:
        """Commits an editor's approved change."""
        return await self.submit(handle, planner)

    async def rename(self, old: AgentHandle, name: str, by: str = "") -> Outcome:
        """Moves an agent's files to a new name."""
        new = self._registry.reserve(name)
        await self._wait_for_lock()
        await self.catch_up(old)
        async with self._pipeline.lock(old.name):
            return await self.submit(new, partial(plan_rename, self._source, old, self._states[old.name], new, by))

    async def reload(self, name: str) -> None:
        """Reads an agent's files now. Raises `Refusal` unless they go live."""
        self._source.folder.cache.doubt_all()
        await asyncio.shield(self._reloader.reconcile(name, force=True))
        state = self._states[name]
        if state.error:
            raise Refusal(Reason.INVALID, str(state.error))
        if state.blocked_reason:
            raise Refusal(Reason.GIT_BUSY, f"git is busy: {state.blocked_reason}")

    async def preview_rollback(self, handle: AgentHandle, request: Rollback) -> RollbackPreview:
        """What a rollback would do."""
        state = self._states[handle.name]
        return await previewed(self._pipeline, partial(preview_rollback, self._source, handle, state, request))

    async def preview_promotion(self, handle: AgentHandle) -> Preview:
        """What a promotion would do."""
        state = self._states[handle.name]
        return await previewed(self._pipeline, partial(preview_promotion, self._source, handle, state))

    async def submit(self, handle: AgentHandle, planner: Planner, *, can_defer: bool = False) -> Outcome:
        """Makes a change, and tries again while git or the files move. With `can_defer` a stuck git is planned for."""
        handle.require_own_files()
        scrub = self._source.loader.environment.scrub
        refusal = Refusal(Reason.CONFLICT, "the files or the branch keep changing; try again")
        for _ in range(_ATTEMPTS):
            await self._wait_for_lock()
            await self.catch_up(handle)
            try:
                outcome = await self._pipeline.submit(handle, planner)
            except Moved:
                continue
            except GitBusy as busy:
                refusal = Refusal(Reason.GIT_BUSY, f"git is busy, so nothing was changed: {busy}")
                if not can_defer and await self._pipeline.git.run(self._source.repo.obstacle) == str(busy):
                    break
                continue
            except (GitError, OSError) as error:
                raise Refusal(Reason.GIT_FAILED, scrub(f"could not commit: {error}")) from None
            except ConfigError as error:
                raise Refusal(Reason.INVALID, str(error)) from None
            except Refusal as refused:
                if refused.reason is not Reason.NOTHING_TO_DO:
                    raise
                return Outcome(False, str(refused), handle.commit)
            if self._states[handle.name].error and not handle.state.deferred:
                await self.catch_up(handle)  # The change may have mended what was broken.
            return outcome or Outcome(False, "nothing changed", handle.commit)
        raise refusal

    async def catch_up(self, handle: AgentHandle) -> None:
        """Lets a person's edit that is on disk come first, even if no event has told of it yet."""
        await asyncio.wait([self._reloader.reconcile(handle.name)], timeout=_CATCH_UP_SECONDS)

    async def _wait_for_lock(self) -> None:
        for _ in range(20):
            if not await self._pipeline.git.run(self._source.repo.refs.taken_lock):
                return
            await asyncio.sleep(_LOCK_WAIT_SECONDS / 20)
