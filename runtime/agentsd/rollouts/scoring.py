"""Gives each unit its final scores, once it is due."""

import asyncio
import contextlib
from dataclasses import dataclass
from functools import partial

from agentsd.conversation.request import TurnRequest
from agentsd.errors import ContextOverflow, Overloaded, ProviderError, TurnError
from agentsd.governance.governor import Governor
from agentsd.models.judge import judge
from agentsd.registry.handle import AgentHandle
from agentsd.store.rollouts import TurnOutcome, Unscored
from agentsd.store.store import Store

_JUDGED_TURNS = 10
_LARGE_TOKENS = 500  # in the messages of one request


def outcome_of(request: TurnRequest, error: BaseException | None) -> TurnOutcome:
    """What a turn's end says of its revision. A refused or cancelled turn, or a message too large, says nothing."""
    if error is None:
        return "answered"
    is_too_large = isinstance(error, ContextOverflow) and sum(it.tokens for it in request.messages) > _LARGE_TOKENS
    if is_too_large or not isinstance(error, TurnError):
        return "neither"
    return "outage" if isinstance(error, ProviderError) and error.is_outage else "failed"


@dataclass(frozen=True)
class Scorer:
    """Scores units, with the stable revision's model as the judge."""

    store: Store
    governor: Governor

    async def scores(
        self, handle: AgentHandle, units: list[Unscored], rubric: str | None, last_answer: float
    ) -> dict[str, dict[str, float]]:
        """The scores of each unit. `last_answer` is when either side last answered."""
        found = await asyncio.gather(*(self._score(handle, unit, rubric, last_answer) for unit in units))
        return {unit.unit: scores for unit, scores in zip(units, found, strict=True)}

    async def _score(
        self, handle: AgentHandle, unit: Unscored, rubric: str | None, last_answer: float
    ) -> dict[str, float]:
        # If nothing has been answered since, the provider is down for both sides, and that is no verdict.
        is_down = any(turn.outcome == "outage" and turn.ended > last_answer for turn in unit.turns)
        outcomes = {turn.outcome for turn in unit.turns} - {"neither"}
        if is_down or not outcomes:
            return {}
        scores = {"errors": float(outcomes == {"answered"})}
        scores["feedback"] = 1.0 if unit.lowest_rating is None else unit.lowest_rating
        if rubric and (verdict := await self._judged(handle, unit, rubric)) is not None:
            scores["judge"] = float(verdict)
        return scores

    async def _judged(self, handle: AgentHandle, unit: Unscored, rubric: str) -> bool | None:
        messages = []
        for turn in [*dict.fromkeys(each.turn for each in unit.turns if each.outcome == "answered")][-_JUDGED_TURNS:]:
            if reply := await self.store.feedback.find_reply(turn):
                messages += await self.store.conversations.by_turn(reply.agent, reply.conversation, turn)
        if messages and (stable := handle.state.stable):
            with contextlib.suppress(TurnError, Overloaded):
                ask = partial(self.governor.budget(handle).ask, stable.resources.judge or stable.resources.model)
                return (await judge(ask, rubric, messages)).met
        return None
