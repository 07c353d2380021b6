"""How a following daemon changes base files, for `promote` and for an editor: by a branch for a pull request."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from agentsd.changes.change import Outcome, Planner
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
    """Pushes a branch. One that is there already stays: a reviewer may have added to it."""

    settings: Settings
    source: RemoteSource
    pipeline: Pipeline
    syncer: Syncer
    states: FileStates
    _one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def promote(self, handle: AgentHandle, by: str = "", expect: str | None = None) -> Outcome:
        """Pushes the promotion. Once that is merged, the overlay is outranked."""
        handle.require_own_files()
        await self.syncer.sync()
        async with self._one_at_a_time:
            handle.require_at(expect)
            return await self._push(handle, by)

    async def preview_promotion(self, handle: AgentHandle) -> Preview:
        """The diff that the promotion's branch would have."""
        preview = partial(preview_promotion, self.source, handle, self.states[handle.name], is_pushed=True)
        return await previewed(self.pipeline, preview)

    def require_writable(self) -> None:
        """Raises `Refusal` unless this deployment can push an editor's branch."""
        self._require_pushing("edit the files at their source")

    async def land_edit(self, handle: AgentHandle, planner: Planner) -> Outcome:
        """Pushes an editor's approved change. Nothing serves until that is merged."""
        self.require_writable()
        async with self._one_at_a_time:
            draft = partial(_draft_edit, self.source, handle, planner)
            return await self._push_branch(draft, "this edit", "customers get the change once that is merged")

    async def _push(self, handle: AgentHandle, by: str) -> Outcome:
        self._require_pushing(f"copy what `agentsd diff {handle.name}` shows into the base file")
        draft = partial(_draft, self.source, handle, self.states[handle.name], by)
        try:
            outcome = await self._push_branch(draft, "this promotion", "the overlay goes once that is merged")
        except Refusal as refusal:
            if refusal.reason is not Reason.NOTHING_TO_DO:
                raise
            return Outcome(False, str(refusal), handle.commit)
        if outcome.changed:
            self.pipeline.events.publish(Event(handle.name, "promote", outcome.message, handle.commit, {"by": by}))
        return outcome

    def _require_pushing(self, hint: str) -> None:
        if not self.syncer.pushes:
            raise Refusal(Reason.NOT_ALLOWED, f"this deployment does not push, so it can't make a branch; {hint}")

    async def _push_branch(self, draft: Callable[[], tuple[str, str]], what: str, then: str) -> Outcome:
        source, remote, git = self.source, self.syncer.remote, self.pipeline.git
        notes = (f"open a pull request from it into {self.settings.branch}; {then}",)
        try:
            branch, commit = await git.run(draft)
            await remote.fetch([branch])
            if there := await git.run(source.repo.refs.read, TRACKING + branch):
                return Outcome(False, f"the branch {branch} has {what} already", there, notes, branch)
            await remote.push({branch: commit})
        except GitError as error:
            raise Refusal(Reason.GIT_FAILED, source.loader.environment.scrub(str(error))) from None
        return Outcome(True, f"pushed the branch {branch}", commit, notes, branch)


def _draft_edit(source: RemoteSource, handle: AgentHandle, planner: Planner) -> tuple[str, str]:
    """The branch for an editor's change, and its one commit on top of upstream. Blocks."""
    change = planner()
    assert change
    step = change.steps[0]
    message = source.loader.environment.scrub(step.trailers.message(f"{handle.name}: {step.summary}", step.body))
    commit = source.repo.draft(source.upstream.commit, step.files, message, step.author)
    return f"agentsd/edit/{handle.name}-{step.trailers.proposal}", commit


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
