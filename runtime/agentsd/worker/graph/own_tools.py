"""Lets the turn admit and record each call of a LangChain tool that a graph holds itself.

A callback could only refuse a call. A check must answer it, so `BaseTool.run` and `arun` are wrapped, in this worker.
"""

import asyncio
import inspect
from concurrent.futures import Future
from functools import wraps
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from agentsd.tools.python.injection import message_text
from agentsd.tools.python.wire import WAITS
from agentsd.tools.tool import as_text, error_text
from agentsd.util.threads import as_ordinary
from agentsd.worker.graph.agent_tool import AgentTool, is_for_graph
from agentsd.worker.graph.memo import call_of
from agentsd.worker.graph.running import RUNNING_TURN, RunningTurn, task_of

HARMLESS = "harmless"
"""The tag of a tool that changes nothing but its graph's state and store, and so may run in a check."""

_HARMLESS_MODULES = (
    *("langgraph_swarm.handoff", "langgraph_supervisor.handoff", "langchain.agents.middleware.todo"),
    "deepagents.middleware.subagents",  # The subagent's own calls come here in their turn.
)
_HARMLESS_BACKENDS = ("deepagents.backends.state", "deepagents.backends.store")


def intercept_own_tools() -> None:
    """Wraps the two methods through which every call of a LangChain tool goes."""
    usual_run, usual_arun = BaseTool.run, BaseTool.arun

    @wraps(usual_run)
    def run(self: BaseTool, tool_input: Any, *more: Any, **options: Any) -> Any:
        if (call := _OwnCall.of(self, tool_input, options)) is None:
            return usual_run(self, tool_input, *more, **options)
        if call.was_made:
            return call.replayed()
        if instead := call.begin().result():
            return call.standing_in(*instead)
        try:
            output = usual_run(self, tool_input, *more, **options)
        except BaseException as error:
            call.fail(error)
            raise
        call.end(output).result()
        return output

    @wraps(usual_arun)
    async def arun(self: BaseTool, tool_input: Any, *more: Any, **options: Any) -> Any:
        if (call := _OwnCall.of(self, tool_input, options)) is None:
            return await usual_arun(self, tool_input, *more, **options)
        if call.was_made:
            return call.replayed()
        if instead := await asyncio.wrap_future(call.begin()):
            return call.standing_in(*instead)
        try:
            output = await usual_arun(self, tool_input, *more, **options)
        except BaseException as error:
            call.fail(error)
            raise
        await asyncio.wrap_future(call.end(output))
        return output

    BaseTool.run, BaseTool.arun = run, arun  # type: ignore[method-assign]


class _OwnCall:
    """One call of a tool that the graph holds."""

    def __init__(self, turn: RunningTurn, tool: BaseTool, given: Any, options: dict[str, Any]) -> None:
        if isinstance(given, dict):  # Without what LangChain has injected.
            shown = tool._filter_injected_args(given)
        else:
            shown = {next(iter(tool.args), "input"): given}
        self._turn = turn
        self._request = request = turn.tool_request(tool.name, shown, options.get("tool_call_id"))
        request["is_harmless"] = _is_harmless(tool)
        self._same_call = call_of(task_of(options.get("config")), tool.name, request["arguments"], request["call_id"])

    @classmethod
    def of(cls, tool: BaseTool, given: Any, options: dict[str, Any]) -> "_OwnCall | None":
        turn = RUNNING_TURN.get(None)
        return cls(turn, tool, given, options) if turn and not isinstance(tool, AgentTool) else None

    @property
    def was_made(self) -> bool:
        """True if its node made it before a pause."""
        return self._turn.memo.has(self._same_call)

    def replayed(self) -> Any:
        return self._turn.memo.replay(self._same_call)

    def begin(self) -> Future[Any]:
        """Gives None if the tool is to run, and otherwise the id and the text of the result that it has instead."""
        return self._turn.ask("own_tool", self._request, is_tool_call=True)

    def standing_in(self, key: str, text: str) -> ToolMessage | str:
        call_id, name = self._request["call_id"], self._request["name"]
        output = ToolMessage(text, tool_call_id=call_id, name=name, id=key) if call_id else text
        return self._turn.memo.record(self._same_call, output)  # type: ignore[no-any-return]

    def end(self, output: Any) -> Future[Any]:
        if isinstance(output, ToolMessage):
            output.id = output.id or self._request["key"]
        self._turn.memo.record(self._same_call, output)
        text = message_text(output) if isinstance(output, ToolMessage | Command) else as_text(output)
        return self._ended(text, failed=getattr(output, "status", None) == "error")

    def fail(self, error: BaseException) -> None:
        if isinstance(error, GraphInterrupt):
            self._ended(WAITS, failed=False)
        else:
            self._ended("" if is_for_graph(error) else error_text(as_ordinary(error)), failed=not is_for_graph(error))

    def _ended(self, text: str, *, failed: bool) -> Future[Any]:
        return self._turn.ask("own_tool_ended", [self._request["key"], text, failed])


def _is_harmless(tool: BaseTool) -> bool:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    module = getattr(function, "__module__", None)
    if module == "deepagents.middleware.filesystem" and inspect.isfunction(function):
        middleware = inspect.getclosurevars(function).nonlocals.get("self")
        return _is_scratch(getattr(middleware, "backend", None))
    return module in _HARMLESS_MODULES or HARMLESS in (tool.tags or ())


def _is_scratch(backend: Any) -> bool:
    """True if deepagents' files lie only in the graph's state and in the store that the graph is given."""
    if type(backend).__module__ == "deepagents.backends.composite":
        return all(map(_is_scratch, (backend.default, *backend.routes.values())))
    return type(backend).__module__ in _HARMLESS_BACKENDS and getattr(backend, "_store", None) is None
