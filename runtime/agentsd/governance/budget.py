"""An agent's daily budget, and each user's. Spending is counted while one is set, and money always."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from agentsd.config.schema.governance import BudgetConfig, DailyLimits
from agentsd.errors import Overloaded
from agentsd.models.base import Answer, Asked, OnText, Prompt
from agentsd.registry.handle import AgentHandle
from agentsd.store.spending import Counter, Spending, today, user_account
from agentsd.util.shapes import Day, TypedDict, shaped_like


class BudgetCounter(TypedDict):
    """A count for the day, and its limit."""

    used: int
    limit: int | None


class BudgetCost(TypedDict):
    """The day's cost and its limit, in the currency of the models' prices."""

    used: float | None
    """Null if a model's price is unknown."""
    limit: float | None


class BudgetStatus(TypedDict):
    """What an agent and its children have spent in this day of UTC."""

    day: Day
    runs: BudgetCounter
    tool_calls: BudgetCounter
    tokens: BudgetCounter
    cost: BudgetCost
    max_tool_calls_per_run: int | None
    per_user: Annotated[dict[str, Any], shaped_like(DailyLimits)] | None


class BudgetSpent(Overloaded):
    """A limit of the budget is reached."""


class Budget:
    """Counts what an agent and its children spend, for one `user` or for none, and refuses past a limit."""

    def __init__(self, spending: Spending, handle: AgentHandle, user: str | None = None) -> None:
        self._spending = spending
        self._owner = handle.parent or handle
        self._user = user

    @property
    def limits(self) -> BudgetConfig | None:
        """The limits as they are now, so that a person who lowers one stops the turns in progress too."""
        return self._owner.baseline.spec.base.budget if self._owner.baseline else None

    def report(self) -> BudgetStatus | None:
        """What is spent today, and the limits."""
        if (limits := self.limits) is None:
            return None
        spent = self._spending.spent(self._owner.name)
        return {
            "day": today(),
            "runs": {"used": int(spent["runs"]), "limit": limits.max_runs_per_day},
            "tool_calls": {"used": int(spent["tool_calls"]), "limit": limits.max_tool_calls_per_day},
            "tokens": {"used": int(spent["tokens"]), "limit": limits.max_tokens_per_day},
            "cost": {"used": self.cost_today(), "limit": limits.max_cost_per_day},
            "max_tool_calls_per_run": limits.max_tool_calls_per_run,
            "per_user": limits.per_user.written() if limits.per_user else None,
        }

    def cost_today(self) -> float | None:
        """The money that is spent today, or None if a model's price is unknown."""
        revision = self._owner.revision
        is_known = revision and not revision.resources.model.unpriced()
        return round(self._spending.spent(self._owner.name)["cost"], 9) if is_known else None

    async def take(self, counter: Counter) -> None:
        """Spends one, or raises `BudgetSpent`. A user's limit comes first, so a refusal costs others nothing."""
        for account, limits in self._accounts():
            if not await self._spending.take(account, counter, 1, _limit(limits, counter)):
                raise self._spent(limits, counter)

    async def require_left(self, *counters: Counter) -> None:
        """Raises `BudgetSpent` if the agent or the user has nothing left of one of these. It spends nothing."""
        for account, limits in self._accounts():
            if limited := {each: most for each in counters if (most := _limit(limits, each)) is not None}:
                spent = self._spending.spent(account) if limits is self.limits else await self._spending.read(account)
                for counter, limit in limited.items():
                    if spent[counter] >= limit:
                        raise self._spent(limits, counter)

    async def require_model_call(self) -> None:
        """Raises `BudgetSpent` if the agent or the user has no tokens or no money left."""
        await self.require_left("tokens", "cost")

    async def ask(self, model: Asked, prompt: Prompt, on_text: OnText | None = None) -> Answer:
        """Calls a model, and pays for it. The cost is known only afterwards, so calls under way may pass the limit."""
        await self.require_model_call()
        try:
            answer = await model.ask(prompt, on_text)
        except asyncio.CancelledError:  # The provider charges for a call whose client has left.
            await self._count(lambda: prompt.tokens, 0)
            raise
        cost = answer.usage.cost or answer.cost_as_asked
        # Where the provider reports no usage, the budget would otherwise never bind.
        await self._count(lambda: answer.usage.total_tokens or prompt.tokens + answer.message.tokens, cost)
        return answer

    def _accounts(self) -> Iterator[tuple[str, DailyLimits]]:
        if limits := self.limits:
            if limits.per_user and self._user:
                yield user_account(self._owner.name, self._user), limits.per_user
            yield self._owner.name, limits

    async def _count(self, tokens: Callable[[], int], cost: float | None) -> None:
        for account, _ in self._accounts():
            await self._spending.add(account, {"tokens": tokens(), "cost": cost or 0})
        if cost and not self.limits:
            await self._spending.add(self._owner.name, {"cost": cost})

    def _spent(self, limits: DailyLimits, counter: Counter) -> BudgetSpent:
        whose = f"the budget of {self._owner.name}" if limits is self.limits else "this user's budget"
        limit = f"max_{counter}_per_day ({_limit(limits, counter):,})"
        return BudgetSpent(f"{whose} is spent until midnight UTC: {limit} is reached")


def _limit(limits: DailyLimits, counter: Counter) -> float | None:
    found: float | None = getattr(limits, f"max_{counter}_per_day")
    return found
