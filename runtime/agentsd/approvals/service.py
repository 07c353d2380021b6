"""`Approvals`: approves and rejects proposals."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Literal

from agentsd.approvals import proposals
from agentsd.approvals.book import ProposalBook
from agentsd.approvals.person import Person
from agentsd.approvals.proposal import DraftProposal, Proposal, ProposalDict
from agentsd.changes.change import Outcome
from agentsd.changes.file_state import FileStates
from agentsd.changes.operations import Operations
from agentsd.changes.pipeline.pipeline import Pipeline
from agentsd.errors import Forbidden, NotFound, Reason, Refusal
from agentsd.history.evidence import read_evidence
from agentsd.registry.registry import Registry
from agentsd.store.evals import EvalRecords
from agentsd.telemetry.events import Event
from agentsd.util.text import one_line, well_formed
from agentsd.util.threads import Tasks, in_thread
from agentsd_watcher import GitBusy


@dataclass(eq=False, repr=False)
class Approvals:
    """Decides proposals, each once, and notices those that a person has brought in with git."""

    _pipeline: Pipeline
    _registry: Registry
    _states: FileStates
    _operations: Operations
    book: ProposalBook
    _evals: EvalRecords
    _land_draft: Callable[[DraftProposal, Person], Awaitable[Outcome]]

    def __post_init__(self) -> None:
        self._source = self._pipeline.source
        self._deciding: set[str] = set()
        self._reviewing = asyncio.Lock()
        self._tasks = Tasks()

    async def report(self, *, decided: bool = False) -> list[ProposalDict]:
        """The open proposals, and if asked the `decided` ones before them."""
        await self.review()
        sides = {handle.name: handle.baseline.sides for handle in self._registry.roots() if handle.baseline}
        waiting = list(self.book.open)
        found = await in_thread(lambda: [each.describe(sides.get(each.agent)) for each in waiting])
        evidence = await read_evidence(self._evals, [each.evidence for each in waiting])
        found = [each | {"evidence": its} for each, its in zip(found, evidence, strict=True)]
        return [*(self._decisions() if decided else ()), *found]

    async def approve(self, proposal_id: str, by: Person, *, merged: bool = False, of: str | None = None) -> Outcome:
        """Makes the proposed change. With `of`, a proposal of any other agent is refused."""
        async with self._claimed(proposal_id, by, of) as proposal:
            if not isinstance(proposal, DraftProposal):
                handle, state = self._registry.reserve(proposal.agent), self._states[proposal.agent]
                plan = partial(proposals.plan_approval, self._source, handle, state, proposal, by.name, merged=merged)
                outcome = await self._operations.submit(handle, plan)
            elif merged:
                outcome = Outcome(False, "its files come with the merge", proposal.commit.id)
            elif proposal.author == by.name and not by.is_admin:
                raise Forbidden("someone else must approve your own proposal")
            else:
                outcome = await self._land_draft(proposal, by)
            await self._decide(proposal, "approved", by.name, outcome.message if outcome.branch else "")
            return outcome

    async def reject(self, proposal_id: str, by: Person, reason: str, *, of: str | None = None) -> Outcome:
        """Turns a proposal down. An agent is told why, and can't propose the same again. An editor may withdraw."""
        async with self._claimed(proposal_id, by, of) as proposal:
            if not (by.may_approve or (isinstance(proposal, DraftProposal) and proposal.author == by.name)):
                raise Forbidden("an editor can withdraw only her own proposal")
            await self._decide(proposal, "rejected", by.name, reason)
            return Outcome(True, f"rejected: {proposal.summary}", proposal.commit.id)

    async def forget(self, turns: Collection[str]) -> None:
        """Withdraws the proposals that an erased user's turns made, and leaves only digests of them."""
        if not turns:
            return
        async with self._pipeline.peers.lock("proposals"):
            await self.review()
            try:
                for proposal in [each for each in self.book.open if each.trailers.turn in turns]:
                    await self._pipeline.move_refs(partial(proposals.close, self._source, proposal))
                    await self._decide(proposal, "rejected", "an erasure")
                await self._pipeline.move_refs(partial(proposals.drop_texts, self._source, turns))
            except GitBusy as busy:
                raise Refusal(Reason.GIT_BUSY, f"git is busy, so the erasure is not complete: {busy}") from None
            for agent in self.book.agents():
                await self.book.forget(agent, turns)
            await self._pipeline.peers.drop_unreachable()

    def on_event(self, event: Event) -> None:
        """Reviews the proposals after a new one, or after a change to an agent that has any."""
        is_change = event.kind in ("reload", "rollback", "self_change", "promote", "remove", "start")
        if event.kind == "proposed" or (is_change and any(each.agent == event.agent for each in self.book.open)):
            self._tasks.start(self.review())

    async def drain(self) -> None:
        """Waits for the reviews that are under way."""
        await self._tasks.drain()

    async def review(self) -> None:
        """Reads the branches again. A proposal whose change a person has brought in by git is approved."""
        async with self._reviewing:
            self.book.open = await self._pipeline.git.run(proposals.undecided, self._source, "refs/heads/")
            for proposal in list(self.book.open):
                handle = self._registry.find(proposal.agent)
                spec = handle.spec if handle else None
                if self.book.is_decided(proposal):  # The record outlives a clone, and a crash may come between the two.
                    await self._close(proposal)
                elif proposal.is_in_force(spec):
                    by = await self._pipeline.git.run(proposals.approver, self._source, proposal, spec)
                    if by and proposal.id not in self._deciding:
                        await self._decide(proposal, "approved", by)

    def _decisions(self) -> list[ProposalDict]:
        return [each for handle in self._registry.roots() for each in self.book.decisions(handle.name)]

    @contextlib.asynccontextmanager
    async def _claimed(self, proposal_id: str, by: Person, of: str | None) -> AsyncIterator[Proposal]:
        async with self._pipeline.peers.lock("proposals"):
            proposal = await self._find(proposal_id, by, of)
            self._deciding.add(proposal.id)
            try:
                yield proposal
            finally:
                self._deciding.discard(proposal.id)

    async def _find(self, proposal_id: str, by: Person, of: str | None) -> Proposal:
        """The open proposal with this id. Raises unless the caller may decide it now."""
        await self.review()
        proposal = next((each for each in self.book.open if each.id == proposal_id), None)
        if proposal is None:
            if past := next((each for each in self._decisions() if each["id"] == proposal_id), None):
                raise Refusal(Reason.CONFLICT, f"proposal {proposal_id} was {past['state']} already, by {past['by']}")
            raise NotFound(f"there is no proposal {proposal_id[:100]!r}")
        if proposal.id in self._deciding:
            raise Refusal(Reason.CONFLICT, f"someone else is deciding proposal {proposal.id}")
        whose = f"proposal {proposal.id} is of {proposal.agent}"
        if not self._registry.wants(proposal.agent):
            raise Refusal(Reason.NOT_ALLOWED, f"{whose}, which does not run here")
        if (agents := [of] if of else by.agents) is not None and proposal.agent not in agents:
            raise Refusal(Reason.NOT_ALLOWED, f"{whose}, and not of {', '.join(agents)}")
        by.require(proposal.agents)
        return proposal

    async def _decide(
        self, proposal: Proposal, state: Literal["approved", "rejected"], by: str, reason: str = ""
    ) -> None:
        events = self._pipeline.events
        by, reason = (one_line(well_formed(events.scrub(text))) for text in (by, reason))
        if not await self.book.record(proposal, state, by, reason):
            return
        await self._close(proposal)
        message = f"{proposal.id} ({proposal.summary}), by {by}" + (f": {reason}" if reason else "")
        data = {"proposal": proposal.id, "by": by, "turn": proposal.trailers.turn}
        events.publish(Event(proposal.agent, f"proposal_{state}", message, data=data))

    async def _close(self, proposal: Proposal) -> None:
        with contextlib.suppress(GitBusy):  # The decision is on record, and the next review closes the branch.
            await self._pipeline.move_refs(partial(proposals.close, self._source, proposal))
        self.book.open = [each for each in self.book.open if each.id != proposal.id]
