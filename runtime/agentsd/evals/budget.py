"""`EvalBudget`: what evals may spend in a day, apart from the budget of the live agent."""

from collections.abc import Callable

from agentsd.config.schema.governance import BudgetConfig, DailyLimits
from agentsd.config.spec import Spec
from agentsd.governance.budget import Budget, BudgetSpent
from agentsd.models.base import Answer, Asked, OnText, Prompt
from agentsd.store.spending import COUNTERS, Counter, Counts, Spending, evals_account

_DEFAULT_RUNS = 50_000


class OutOfCalls(BudgetSpent):
    """A run has made all the model calls that it may."""


class EvalBudget(Budget):
    """It counts in memory until `settle`, so that thousands of cases hold up no customer's write."""

    def __init__(self, spending: Spending, spec: Spec) -> None:
        self._spending, self._agent, self._config = spending, spec.name, spec.base.budget
        given = self._config or BudgetConfig()
        defaults = {"max_runs_per_day": _DEFAULT_RUNS, "max_cost_per_day": given.max_cost_per_day}
        self._daily = DailyLimits(**defaults | (given.evals.model_dump(exclude_unset=True) if given.evals else {}))
        self._today: Counts = dict.fromkeys(COUNTERS, 0)
        self._unsaved: Counts = {}
        self.calls = 0  # of models, so far
        self.max_calls: int | None = None

    @property
    def limits(self) -> BudgetConfig | None:
        """The agent's limits, of which those on one turn hold here too."""
        return self._config

    @property
    def has_no_calls_left(self) -> bool:
        """True once `max_calls` is reached."""
        return self.max_calls is not None and self.calls >= self.max_calls

    async def settle(self) -> None:
        """Stores what was spent, and learns what other runs have spent meanwhile."""
        account, (amounts, self._unsaved) = evals_account(self._agent), (self._unsaved, {})
        if amounts:
            await self._spending.add(account, amounts)
        stored = await self._spending.read(account)
        self._today = {counter: stored[counter] + self._unsaved.get(counter, 0) for counter in COUNTERS}

    async def take(self, counter: Counter) -> None:
        """Spends one, or raises `BudgetSpent`."""
        await self.require_left(counter)
        self._add(counter, 1)

    async def require_left(self, *counters: Counter) -> None:
        """Raises `BudgetSpent` if nothing is left of one of these."""
        for counter in counters:
            limit = getattr(self._daily, key := f"max_{counter}_per_day")
            if limit is not None and self._today[counter] >= limit:
                spent = f"the budget for the evals of {self._agent} is spent until midnight UTC"
                raise BudgetSpent(f"{spent}: budget.evals.{key} ({limit:,}) is reached")

    async def ask(self, model: Asked, prompt: Prompt, on_text: OnText | None = None) -> Answer:
        """Calls a model, and pays for it."""
        if self.has_no_calls_left:
            raise OutOfCalls(f"the limit of {self.max_calls:,} model calls is reached")
        self.calls += 1
        return await super().ask(model, prompt, on_text)

    async def _count(self, tokens: Callable[[], int], cost: float | None) -> None:
        self._add("tokens", tokens())
        self._add("cost", cost or 0)

    def _add(self, counter: Counter, amount: float) -> None:
        self._today[counter] += amount
        self._unsaved[counter] = self._unsaved.get(counter, 0) + amount
