"""`Editing`: tries, checks and proposes people's drafts, and lands those that are approved."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from agentsd.approvals.person import Person
from agentsd.approvals.proposal import DraftProposal, Proposal, draft_trailers, words_diff
from agentsd.approvals.proposals import undecided
from agentsd.changes.change import Outcome, Planner, Step
from agentsd.changes.file_state import FileStates
from agentsd.changes.operations import Operations
from agentsd.changes.pipeline.build import with_location
from agentsd.changes.pipeline.pipeline import Pipeline
from agentsd.changes.planners.draft import (
    DRAFT,
    Effect,
    FileEdit,
    effects_of,
    grounds_of_all,
    own_effect,
    plan_draft,
    readers_of,
    require_editable,
)
from agentsd.changes.previews import previewed
from agentsd.checks.side_revisions import SideRevisions
from agentsd.conversation.events import TurnEnded, TurnEvents
from agentsd.conversation.request import TurnRequest
from agentsd.editing.chats import TrialChats, Tried
from agentsd.editing.draft import Draft, edit_of
from agentsd.editing.reach import Reach, reach_of
from agentsd.errors import ConfigError, InvalidInput, NotFound, Reason, Refusal
from agentsd.evals.gate import Gate
from agentsd.history.evidence import EvalComparison, Evidence, EvidenceNote, keep_evidence, recorded_reason
from agentsd.history.sides.records import directory_of
from agentsd.history.trailers import Trailers
from agentsd.registry.handle import AgentHandle
from agentsd.registry.registry import Registry
from agentsd.util.shapes import TypedDict
from agentsd.util.text import few
from agentsd.util.threads import in_thread

T = TypeVar("T")


class DraftReport(TypedDict):
    """How a draft does on the checks and cases of every agent that reads its files."""

    passed: bool
    """True if it may be proposed."""
    problem: str | None
    """Why it may not."""
    diff: str
    """A unified diff against what customers get."""
    agents: list[str]
    evidence: Evidence | None
    """Null if there are no cases, or if it changes nothing that a case could show."""


class Landing(Protocol):
    """Where people's approved edits go: into the files, or to a branch for a pull request."""

    def require_writable(self) -> None:
        """Raises `Refusal` if no edit can land."""

    async def land_edit(self, handle: AgentHandle, planner: Planner) -> Outcome:
        """Lands the change that the planner gives."""


@dataclass(eq=False, repr=False)
class Editing:
    """A draft may concern several agents, so it goes through the gate for each before it enters the pipeline."""

    pipeline: Pipeline
    registry: Registry
    states: FileStates
    operations: Operations
    revisions: SideRevisions
    landing: Callable[[], Landing]

    def __post_init__(self) -> None:
        self._source = self.pipeline.source
        self.chats = TrialChats(self.revisions)

    async def chat(self, handle: AgentHandle, draft: Draft, who: Person, request: TurnRequest) -> Tried:
        """Takes a turn with the agent as a draft would make it."""
        edit = await self._edit_of(handle, draft)
        spec = (await self._planned(partial(own_effect, self._source, handle, edit))).change.served
        assert spec
        return await self.chats.say(spec, DRAFT, who.name, request, None)

    async def chat_with_proposal(
        self, handle: AgentHandle, proposal_id: str, who: Person, request: TurnRequest, events: TurnEvents | None
    ) -> TurnEnded:
        """Takes a turn with the agent as a proposal would make it, whether a person or the agent has made that."""
        proposal = await self._waiting(handle, proposal_id, who)
        if isinstance(proposal, DraftProposal):
            spec = (await self._planned(partial(own_effect, self._source, handle, proposal.edit))).change.served
        else:
            spec = await self._planned(partial(proposal.applied_to, handle.sides().latest))
        assert spec
        return (await self.chats.say(spec, proposal.commit.id, who.name, request, events)).end

    async def reach(self, handle: AgentHandle, proposal_id: str, who: Person) -> Reach:
        """Which share of customers would get a proposal, whether a person or the agent has made that."""
        proposal = await self._waiting(handle, proposal_id, who)
        return await self._planned(partial(reach_of, self._source, handle, proposal))

    async def check(self, handle: AgentHandle, draft: Draft, who: Person) -> DraftReport:
        """Runs the checks, and compares the draft with what serves, on the cases that serve."""
        edit = await self._edit_of(handle, draft)
        agents, effects = await self._effects(handle, edit, who)
        evals, problem = await self._gate(effects)
        [(before, change), *_] = effects
        assert change.spec
        diff = await in_thread(words_diff, before.sides, change.spec)
        evidence = Evidence(reason="", evals=evals) if evals else None
        return {"passed": problem is None, "problem": problem, "diff": diff, "agents": agents, "evidence": evidence}

    async def propose(self, handle: AgentHandle, draft: Draft, who: Person, reason: str) -> Outcome:
        """Makes a proposal of a draft that passes. Raises `Refusal` for one that does not."""
        reason = recorded_reason(reason, self.pipeline.events.scrub)
        if not reason:
            raise InvalidInput("a proposal needs a reason")
        self.landing().require_writable()
        edit = await self._edit_of(handle, draft)
        if not edit.files:
            raise InvalidInput("the draft changes nothing")
        agents, effects = await self._effects(handle, edit, who)
        note, checked = await self._passed(effects, reason), grounds_of_all(effects)
        trailers = draft_trailers(edit, agents, who.name, reason) | Trailers(
            checked=checked,
            directory=directory_of(self._source),
            change=secrets.token_hex(6),  # The same draft, proposed again, is a commit with another id.
        )
        step = Step(DRAFT, _summary(edit, draft), edit.files, who.identity, trailers=trailers)
        return await self.operations.submit(handle, self._planner(handle, edit, step, note, checked))

    async def land(self, proposal: DraftProposal, approver: Person) -> Outcome:
        """Lands an approved draft under its author's name. It is checked again if its grounds have changed."""
        handle, edit = self.registry.get(proposal.agent), proposal.edit
        if proposal.is_stale(handle.spec):
            raise Refusal(Reason.STALE, proposal.why_stale)
        _, effects = await self._effects(handle, edit, approver)
        if new := [it.before.spec.name for it in effects if it.before.spec.name not in proposal.agents]:
            raise Refusal(Reason.STALE, f"{few(new)} began to read its files after proposal {proposal.id} was made")
        checked = grounds_of_all(effects)
        is_checked = checked == proposal.trailers.checked
        note = proposal.evidence if is_checked else await self._passed(effects, proposal.why)
        trailers = Trailers(proposal=proposal.id, approved_by=approver.name, requested_by=proposal.author)
        step = Step("edit", proposal.summary, edit.files, proposal.commit.author, body=proposal.why, trailers=trailers)
        outcome = await self.landing().land_edit(handle, self._planner(handle, edit, step, note, checked))
        readers = filter(None, map(self.registry.find, proposal.agents))
        await asyncio.gather(*map(self.operations.catch_up, readers))
        return outcome

    def _planner(
        self, handle: AgentHandle, edit: FileEdit, step: Step, note: EvidenceNote | None, checked: str
    ) -> Planner:
        step, state, waits = step.with_evidence(note) if note else step, self.states[handle.name], step.action == DRAFT
        return partial(plan_draft, self._source, handle, state, edit, step, checked=checked, needs_approval=waits)

    async def _waiting(self, handle: AgentHandle, proposal_id: str, who: Person) -> Proposal:
        """An agent's open proposal. Refuses one that is stale."""
        waiting = await self.pipeline.git.run(undecided, self._source, "refs/heads/")
        proposal = next((it for it in waiting if (it.id, it.agent) == (proposal_id, handle.name)), None)
        if proposal is None:
            raise NotFound(f"no proposal {proposal_id[:100]!r} of {handle.name} waits")
        who.require(proposal.agents)
        if proposal.is_stale(handle.spec):
            raise Refusal(Reason.STALE, proposal.why_stale)
        return proposal

    async def _edit_of(self, handle: AgentHandle, draft: Draft) -> FileEdit:
        await self.operations.catch_up(handle)
        source = self._source
        return await self._planned(lambda: edit_of(source, require_editable(source, handle).spec, draft))

    async def _effects(self, handle: AgentHandle, edit: FileEdit, who: Person) -> tuple[list[str], list[Effect]]:
        """The agents that read the edited files, and what the edit does to them. `who` must be allowed them all."""
        agents = await self._planned(partial(readers_of, self._source, handle.name, edit.files))
        who.require(agents)
        return agents, await self._planned(partial(effects_of, self._source, handle, edit, agents))

    async def _planned(self, plan: Callable[[], T]) -> T:
        try:
            return await previewed(self.pipeline, plan)
        except ConfigError as error:
            raise InvalidInput(str(error)) from None

    async def _passed(self, effects: Sequence[Effect], reason: str) -> EvidenceNote | None:
        """The stored evidence of an edit that passes the gate. Raises `Refusal` otherwise."""
        evals, problem = await self._gate(effects)
        if problem:
            raise Refusal(Reason.INVALID, problem)
        records = self.revisions.services.store.evals
        return await keep_evidence(records, Evidence(reason=reason, evals=evals), None) if evals else None

    async def _gate(self, effects: Sequence[Effect]) -> tuple[list[EvalComparison], str | None]:
        """The comparisons, as far as they came, and why the first agent that fails does."""
        gate, evals = Gate(self.revisions), list[EvalComparison]()
        for before, change in effects:
            spec = change.served
            assert spec
            try:
                async with self.revisions.built(spec, DRAFT) as built, with_location(spec, self.pipeline.events.scrub):
                    await gate.run(before.sides, change, built.serving().resources, evals)
            except ConfigError as error:
                return evals, f"{spec.name}: {error.message}"
        return evals, None


def _summary(edit: FileEdit, draft: Draft) -> str:
    """What a draft changes, in a few words."""
    named = [path for path in edit.files if path in draft.texts]
    return f"edit {few(['instructions'] * (len(named) < len(edit.files)) + named, 3)}"
