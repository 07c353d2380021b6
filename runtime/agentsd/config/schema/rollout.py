"""The `rollout` section."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from agentsd.config.schema.section import Section, fault


class RolloutConfig(Section):
    """A change of behaviour meets a share of the conversations first, and is judged on their scores."""

    of: Literal["all", "self_changes"] = "all"
    """Which changes are rolled out. With `self_changes`, a person's edit applies to both sides at once."""
    steps: list[float] = Field(default_factory=lambda: [10.0, 50.0], min_length=1, max_length=10)
    """The percent of conversations that get the change, in turn. After the last, everyone does."""
    min_conversations: PositiveInt = 30
    """How many conversations are scored on the candidate before a step ends."""
    score_after: float = Field(300, ge=0, le=10**7)
    """Seconds from a conversation's first turn under this rollout until it is scored."""
    tolerance: float = Field(0.05, gt=0, le=1)
    """The loss in a score, which runs from 0 to 1, that is acceptable."""
    judge: Annotated[str, Field(min_length=1)] | None = None
    """A rubric by which the stable revision's model scores each conversation. The budget pays, and no turn waits."""
    max_hours: float = Field(24, gt=0, le=10**6)
    """How long a rollout may go without a verdict."""
    if_inconclusive: Literal["hold", "finish", "abort"] = "hold"
    """What happens after `max_hours` without a verdict."""

    @model_validator(mode="after")
    def _steps_rise(self) -> Self:
        if self.steps != sorted(self.steps) or not all(0 < step < 100 for step in self.steps):
            raise fault("steps must rise, each above 0 and below 100; everyone comes after the last", "steps")
        return self
