"""The limits on one turn: its model calls, and the agent's budget. They hold for real and rehearsed turns alike."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace

from agentsd.agent.revision import Revision
from agentsd.conversation.message import Message, ToolCall
from agentsd.conversation.usage import Usage
from agentsd.errors import TurnError
from agentsd.governance.budget import Budget, BudgetSpent
from agentsd.models.base import Asked, OnText, Prompt


class TurnLimits:
    """Every model call and tool call of a turn passes through here, and may be refused."""

    def __init__(self, budget: Budget, max_model_calls: int, *, is_counted: bool = False) -> None:
        """`is_counted` is for a turn that a cluster takes up again, whose run the budget has counted already."""
        self.usage = Usage()
        self.window_front = 0  # the `seq` of the first message that the last model call saw
        self.budget_error: BudgetSpent | None = None  # the day's budget has refused a tool call
        self._budget = budget
        self._max_model_calls = max_model_calls
        self._is_counted = is_counted
        self._model_calls = 0
        self._tool_calls = 0

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Admits the turn that the block runs. Raises if the budget is spent."""
        await self._admit_turn()
        yield

    async def ask(
        self, revision: Revision, prompt: Prompt, on_text: OnText | None, own: Asked | None = None
    ) -> Message:
        """Calls the revision's model, or a graph's `own`, and pays for it. A graph's steps limit the calls of that."""
        if self._model_calls >= self._max_model_calls and not own:
            raise TurnError(f"no answer after {self._model_calls} model calls, the limit for one turn")
        self._model_calls += not own
        answer = await self._budget.ask(own or revision.resources.model, prompt, on_text)
        self.usage += answer.usage
        self.window_front = answer.window_front
        return replace(answer.message, usage=answer.usage)

    def note_revision(self, revision: Revision) -> None:
        """Takes note that the turn has moved to another revision."""

    def admitting(self, call: ToolCall) -> contextlib.AbstractContextManager[None]:
        """The block prepares a tool call, which may be refused here. One that then waits for approval costs nothing."""
        return contextlib.nullcontext()

    async def call(self, call: ToolCall, run: Callable[[], Awaitable[object]]) -> object:
        """Pays for a tool call, and runs it."""
        if call.name == "check_budget":
            return await run()  # Asking what is left costs nothing.
        self._tool_calls += 1
        limit = self._budget.limits.max_tool_calls_per_run if self._budget.limits else None
        if limit is not None and self._tool_calls > limit:
            raise BudgetSpent(f"the budget is spent for this turn: max_tool_calls_per_run ({limit}) is reached")
        try:
            await self._budget.take("tool_calls")
        except BudgetSpent as error:
            self.budget_error = error
            raise
        return await run()

    async def _admit_turn(self) -> None:
        await self._budget.require_model_call()
        if not self._is_counted:
            await self._budget.take("runs")
