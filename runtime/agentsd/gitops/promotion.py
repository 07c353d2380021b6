"""`promote` for a following daemon: a branch for a pull request. Once that is merged, the overlay is outranked."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

from agentsd.changes.change import Outcome
from agentsd.changes.file_state import FileState, FileStates
from agentsd.changes.pipeline.pipeline import Pipeline
from agentsd.changes.planners.promote import promotable, promoted_spec, promotion_summary
from agentsd.changes.previews import Preview, preview_promotion, previewed
from agentsd.config.overlay import digest
from agentsd.errors import Reason, Refusal
from agentsd.gitops.syncer import Syncer
from agentsd.history.sources.remote import RemoteSource
from agentsd.history.trailers import Trailers
from agentsd.registry.handle import AgentHandle
from agentsd.settings import Settings
from agentsd.telemetry.events import Event
from agentsd_watcher import GitError
from agentsd_watcher.refs import TRACKING


@dataclass(frozen=True)
class RemotePromotion:
    """Promotes by pushing a branch."""

    settings: Settings
    source: RemoteSource
    pipeline: Pipeline
    syncer: Syncer
    states: FileStates
    _one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def promote(self, handle: AgentHandle, by: str = "", expect: str | None = None) -> Outcome:
        """Pushes the promotion. A branch that is there already stays: a reviewer may have added to it."""
        handle.require_own_files()
        await self.syncer.sync()
        async with self._one_at_a_time:
            handle.require_at(expect)
            return await self._push(handle, by)

    async def preview_promotion(self, handle: AgentHandle) -> Preview:
        """The diff that the promotion's branch would have."""
        preview = partial(preview_promotion, self.source, handle, self.states[handle.name], is_pushed=True)
        return await previewed(self.pipeline, preview)

    async def _push(self, handle: AgentHandle, by: str) -> Outcome:
        settings, source, syncer, git = self.settings, self.source, self.syncer, self.pipeline.git
        if not syncer.pushes:
            hint = f"copy what `agentsd diff {handle.name}` shows into the base file"
            raise Refusal(Reason.NOT_ALLOWED, f"this deployment does not push, so it can't make a branch; {hint}")
        notes = (f"open a pull request from it into {settings.branch}; the overlay goes once that is merged",)
        try:
            branch, commit = await git.run(_draft, source, handle, self.states[handle.name], by)
            await syncer.remote.fetch([branch])
            if there := await git.run(source.repo.refs.read, TRACKING + branch):
                return Outcome(False, f"the branch {branch} has this promotion already", there, notes, branch)
            await syncer.remote.push({branch: commit})
        except GitError as error:
            raise Refusal(Reason.GIT_FAILED, source.loader.environment.scrub(str(error))) from None
        except Refusal as refusal:
            if refusal.reason is not Reason.NOTHING_TO_DO:
                raise
            return Outcome(False, str(refusal), handle.commit)
        message = f"pushed the branch {branch}"
        self.pipeline.events.publish(Event(handle.name, "promote", message, handle.commit, {"by": by}))
        return Outcome(True, message, commit, notes, branch)


def _draft(source: RemoteSource, handle: AgentHandle, state: FileState, by: str) -> tuple[str, str]:
    """The branch's name, and its one commit on top of upstream. Blocks."""
    spec, repo, upstream = promotable(source, handle, state).spec, source.repo, source.upstream
    assert upstream.commit
    if repo.differing(upstream.commit, spec.base_files):
        raise Refusal(
            Reason.CONFLICT, f"{handle.name} is pinned to other base files than upstream has; mend those first"
        )
    files = repo.differing(upstream.commit, promoted_spec(source, spec).files)
    subject = f"{handle.name}: {promotion_summary(spec)}"
    body = f"The agent runs this already, at {handle.commit}. When this is merged, its overlay goes away."
    message = source.loader.environment.scrub(Trailers(requested_by=by).message(subject, body))
    branch = f"agentsd/promote/{handle.name}-{digest([upstream.commit, spec.overlay.entries])[:8]}"
    return branch, repo.draft(upstream.commit, files, message, repo.user)
