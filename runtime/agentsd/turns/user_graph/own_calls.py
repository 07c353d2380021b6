"""Admits, pays for and records the calls of the models and tools that a graph holds itself.

The worker says when such a call is to begin, and when it has ended. In between, a task here holds it open, so that it
passes the same limits and leaves the same spans and events as any other call.
"""

import asyncio
import contextlib
from collections.abc import Coroutine
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from agentsd.agent.user_graph import UserGraph
from agentsd.conversation.message import Message, ToolCall
from agentsd.conversation.message_fields import ToolOutcome
from agentsd.conversation.usage import Usage
from agentsd.errors import ProviderError
from agentsd.models.base import Answer, OnText, Prompt
from agentsd.models.prices import Tariffs, priced
from agentsd.tools.python.wire import WAITS, OwnModelCall, OwnModelEnd, ToolRequest
from agentsd.tools.tool import Tool, ToolError, error_text
from agentsd.turns.context import TurnContext
from agentsd.turns.tool_call import result_message
from agentsd.turns.user_graph.log import GraphLog
from agentsd.util.text import one_line, well_formed
from agentsd.util.threads import in_thread


@dataclass
class _OpenCall:
    """A call that the worker makes while `task` waits for its end."""

    admitted: asyncio.Future[None] = field(default_factory=asyncio.Future)
    ended: asyncio.Future[Any] = field(default_factory=asyncio.Future)
    task: asyncio.Task[Any] = field(init=False)

    async def made(self) -> Any:
        """Lets the worker make the call, and returns how it has ended."""
        self.admitted.set_result(None)
        return await self.ended


@dataclass(frozen=True)
class _UnseenPrompt(Prompt):
    """A prompt that stays in the worker. Only its size is known."""

    estimate: int = 0

    @cached_property
    def tokens(self) -> int:
        return self.estimate


@dataclass
class _OwnModel:
    name: str
    _call: _OpenCall
    _tariffs: Tariffs

    async def ask(self, prompt: Prompt, on_text: OnText | None) -> Answer:
        end: OwnModelEnd = await self._call.made()
        if "error" in end:
            raise ProviderError(*end["error"])
        calls = tuple(ToolCall(it["id"] or "", it["name"], it["arguments"]) for it in end["message"].get("calls", ()))
        message = Message("assistant", well_formed(end["message"]["text"]), calls, model=self.name)
        return priced(Answer(message, Usage(**end["usage"])), prompt, self._tariffs, "")


class OwnCalls:
    """Those of one turn. It must be closed."""

    def __init__(self, context: TurnContext, graph: UserGraph, log: GraphLog) -> None:
        self._context, self._graph, self._log = context, graph, log
        self._open: dict[str, _OpenCall] = {}
        self.models_running = 0
        self.provider_errors: dict[str, ProviderError] = {}  # by their causes, as the worker words them

    async def close(self) -> None:
        """Lets the calls that have ended be recorded, and gives up the others."""
        for call in self._open.values():
            call.ended.cancel()
        await asyncio.gather(*(call.task for call in self._open.values()), return_exceptions=True)

    async def begin_model(self, asked: OwnModelCall) -> None:
        """Returns once the call may be made. Raises if it may not, as when the budget is spent."""
        context, call = self._context, _OpenCall()
        model = _OwnModel(asked["model"], call, await self._tariffs(asked["model"]))
        prompt = _UnseenPrompt("", (), (), (), estimate=asked["tokens"])
        await self._begin(asked["id"], call, context.limits.ask(context.agent.revision, prompt, None, model))
        self.models_running += 1

    async def end_model(self, end: OwnModelEnd) -> Message | None:
        """Pays for the call, and returns its answer. None if it has failed."""
        self.models_running -= 1
        try:
            answer: Message = await self._end(end["id"], end)
        except ProviderError as error:
            cause = f"a model of the graph failed: {one_line(self._context.scrub(str(error)), 500)}"
            self.provider_errors[str(error)] = ProviderError(cause, error.status)
            return None
        return answer

    async def begin_tool(self, request: ToolRequest) -> list[str] | None:
        """Returns None once the tool may run. Otherwise it returns the id and the text of the result in its place."""
        call, stored = _OpenCall(), await self._log.open_call(request, is_own=True)
        self._context.ran_tools = True
        instead: Message | None = await self._begin(request["key"], call, self._tool_call(stored, request, call))
        return [request["key"], instead.content] if instead else None

    async def end_tool(self, end: list[Any]) -> str | None:
        """Records the tool's result. If that has a known secret, it returns the text that a model may get."""
        key, text, failed = end
        await self._end(key, (text, failed))
        return clean if (clean := self._context.scrub(text)) != text else None

    async def _begin(self, key: str, call: _OpenCall, work: Coroutine[Any, Any, Any]) -> Any:
        call.task = asyncio.create_task(work)
        self._open[key] = call
        await asyncio.wait([call.task, call.admitted], return_when=asyncio.FIRST_COMPLETED)
        return None if call.admitted.done() else self._open.pop(key).task.result()

    async def _end(self, key: str, outcome: Any) -> Any:
        with contextlib.suppress(asyncio.InvalidStateError):  # The turn has ended.
            self._open[key].ended.set_result(outcome)
        try:
            return await asyncio.shield(self._open[key].task)
        finally:
            if self._open[key].task.done():
                del self._open[key]

    async def _tool_call(self, call: ToolCall, request: ToolRequest, open_call: _OpenCall) -> Message:
        context = self._context

        async def run(_: dict[str, Any]) -> str:
            text, failed = await open_call.made()
            if failed:
                raise ToolError(text.removeprefix("Error: "))
            return str(text)

        tool = Tool(call.name, "", {}, run, is_graphs_own=True)
        tool = tool if request.get("is_harmless") else context.agent.wrap_tool(tool)
        outcome: ToolOutcome = "ok"
        try:
            with context.limits.admitting(call):
                if not context.turn.request.use_tools:
                    raise ToolError(f"{call.name} was not called: this request may use no tools")
                if context.agent.revision.rule_for(tool):
                    raise ToolError(f"{call.name} was not called: the graph holds it itself, so its rule can't hold")
            text = await context.limits.call(call, partial(tool.run, dict(call.parsed or {})))
        except Exception as error:  # noqa: BLE001 - the model can act on a refusal, and the graph has the tool's own error
            text, outcome = error_text(error), "error"
        result = result_message(context, call.id, text)
        if result.content != WAITS:
            context.end_call(call.id, call.name, result.content, outcome)
        await self._log.close_own_call(result, request)
        return result

    async def _tariffs(self, name: str) -> Tariffs:
        """The model's list price. The agent's `model.price` holds for a model of that name, and for one on no list."""
        if name not in self._graph.tariffs:
            config = self._context.agent.revision.config
            settings = config.model_settings
            tariffs = await in_thread(Tariffs, name, None, None)
            if settings.price and (tariffs.asked is None or settings.name.partition(":")[2] == name.partition(":")[2]):
                tariffs = Tariffs(name, None, settings.price)
            if tariffs.asked is None and config.budget and config.budget.limits_cost:
                unpriced = f"budget: max_cost_per_day does not count {name}, whose price is unknown; set model.price"
                self._context.publish("warning", unpriced)
            self._graph.tariffs[name] = tariffs
        return self._graph.tariffs[name]
