"""The `budget`, `mission`, `health` and `memory` sections."""

from typing import Annotated, Literal

from pydantic import Discriminator, Field, PositiveInt, Tag

from agentsd.config.schema.section import Section

Count = Annotated[int, Field(ge=0, le=10**15)]
_Criteria = Annotated[
    Annotated[str, Tag("[text]")] | Annotated[list[str], Tag("[list]")],
    Discriminator(lambda value: "[list]" if isinstance(value, list) else "[text]"),
]


class DailyLimits(Section):
    """Limits on what may be spent in a day of UTC."""

    max_tool_calls_per_day: Count | None = None
    """The most tool calls in a day. Past it a tool does not run; the model is told why, and can still answer."""
    max_runs_per_day: Count | None = None
    """The most turns in a day, answered or not. Past it a turn is refused, over HTTP with 429."""
    max_tokens_per_day: Count | None = None
    """The most tokens in a day. Past it a turn is refused, and one in progress ends before its next model call."""
    max_cost_per_day: float | None = Field(None, ge=0)
    """The same for money, in the currency of the models' prices."""


class BudgetConfig(DailyLimits):
    """Limits on what an agent spends. A day is one of UTC, and an agent's children spend its budget."""

    max_tool_calls_per_run: Count | None = None
    """The most tool calls in one turn. Past it a tool does not run, and the model is told why."""
    per_user: DailyLimits | None = None
    """Daily limits that hold for each user."""
    evals: DailyLimits | None = None
    """Daily limits for evals and `improve`, which spend nothing of the others. By default 50,000 runs, and
    `max_cost_per_day` once more."""

    @property
    def limits_cost(self) -> bool:
        """True if a limit is in money."""
        return any(each and each.max_cost_per_day is not None for each in (self, self.per_user, self.evals))


class MissionConfig(Section):
    """An objective for the agent, and the criteria by which a model judges whether it is met."""

    objective: str = Field(min_length=1)
    """What the agent is to achieve. It is added to the system prompt."""
    success_criteria: _Criteria = ""
    """How to tell that it is achieved. These are added to the system prompt too."""
    evaluate_every: PositiveInt = 5
    """The answered turns between judgements. A request without a conversation does not count."""


class HealthConfig(Section):
    """When an agent counts as unhealthy, and what happens then."""

    max_consecutive_failures: PositiveInt = 5
    """This many turns in a row without an answer are a failure of health."""
    max_repeated_tool_calls: PositiveInt = 5
    """More calls than this of one tool with equal arguments, in one turn, end it and are a failure of health."""
    on_failure: Literal["suspend", "rollback"] = "suspend"
    """What follows a failure of health. `rollback` undoes the latest change if it is a self-change, and else
    suspends."""
    resume_after: float | None = Field(None, gt=0, le=10**9)
    """Seconds after which such a suspension ends by itself. By default it waits for `agentsd resume`."""


class MemoryConfig(Section):
    """How the agent's memories are shared, recalled and limited."""

    scope: Literal["agent", "user", "conversation"] | None = None
    """Who shares a memory. By default the conversation under a chat token, and else the user or the whole agent."""
    recall: int = Field(3, ge=0, le=50)
    """How many relevant memories each turn is shown unasked, from 0 to 50."""
    max_entries: PositiveInt = 10_000
    """The most memories in one scope. Past it, `store_memory` is refused."""
