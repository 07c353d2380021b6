"""Keeps the proposals' branches in step with a followed remote."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass

from agentsd.approvals import proposals
from agentsd.approvals.person import Person
from agentsd.approvals.proposal import FILES, Proposal
from agentsd.approvals.service import Approvals
from agentsd.changes.pipeline.pipeline import Pipeline
from agentsd.errors import NotFound, Refusal
from agentsd.history.sources.remote import RemoteSource
from agentsd.settings import Settings
from agentsd_watcher.refs import TRACKING


@dataclass(eq=False, repr=False)
class ProposalBranches:
    """Pushes new proposals, takes in those of other machines, and approves what was merged on the remote."""

    _settings: Settings
    _source: RemoteSource
    _pipeline: Pipeline
    _approvals: Approvals

    def __post_init__(self) -> None:
        self._git = self._pipeline.git
        self._book = self._approvals.book
        self._published: set[str] = set()

    async def take_in(self) -> None:
        """Acts on what a fetch has brought."""
        if await self._git.run(self._foreign):
            await self._pipeline.move_refs(lambda: self._source.repo.refs.update(self._foreign(), "adopt proposals"))
        await self._approvals.review()
        for proposal in list(self._book.open):
            branch = await self._git.run(self._merged_into, proposal)
            if branch and not self._book.is_decided(proposal):
                with contextlib.suppress(Refusal, NotFound):  # It stays, as stale or for `approve`.
                    await self._approvals.approve(proposal.id, Person(f"a merge into {branch}"), merged=True)

    async def outgoing(self) -> dict[str, str | None]:
        """The branches to push, with None for those to delete. One that someone else deleted is not pushed again."""
        there = await self._git.run(proposals.open_proposals, self._source, TRACKING)
        closed = [each for each in there if await self._git.run(proposals.is_closed, self._source, each)]
        self._published |= {each.id for each in there}
        new = [each for each in self._book.open if each.id not in self._published]
        return {each.branch: None for each in closed} | {each.branch: each.commit.id for each in new}

    def pushed(self, branches: Collection[str]) -> None:
        """Notes that the remote has these branches."""
        self._published |= {each.id for each in self._book.open if each.branch in branches}

    def _foreign(self) -> dict[str, str]:
        source = self._source
        found = {f"refs/heads/{each.branch}": each.commit.id for each in proposals.undecided(source, TRACKING)}
        absent = {ref: commit for ref, commit in found.items() if not source.repo.refs.read(ref)}
        return {ref: commit for ref, commit in absent.items() if source.signatures.made_by_a_daemon(commit)}

    def _merged_into(self, proposal: Proposal) -> str | None:
        repo = self._source.repo
        for branch in (self._settings.branch, self._settings.push_branch):
            tip = repo.refs.read(TRACKING + branch)
            if tip is None or not self._source.signatures.deploys(tip):
                continue
            if proposal.key == FILES and branch != self._settings.branch:
                continue  # People's files come from the followed branch alone.
            if repo.descends(tip, proposal.commit.id):
                return branch
            if branch == self._settings.branch and self._is_squashed(proposal, tip):
                return branch
        return None

    def _is_squashed(self, proposal: Proposal, tip: str) -> bool:
        """Whether the followed branch has gained the proposal's entry in a commit of its own."""
        upstream = self._source.upstream
        if upstream.commit == tip or proposal.key == FILES:  # Files are seen to be in force once they serve.
            return False
        was, now = (self._source.entries_at(proposal.agent, at).get(proposal.key) for at in (upstream.commit, tip))
        return bool(was != now == proposal.value)
