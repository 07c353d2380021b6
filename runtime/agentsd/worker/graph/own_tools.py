"""Lets the turn admit and record each call of a LangChain tool that a graph holds itself.

A callback could only refuse a call. A check must answer it, so `BaseTool.run` and `arun` are wrapped, in this worker.
"""

import asyncio
import contextlib
import inspect
from collections.abc import Iterator
from concurrent.futures import Future
from functools import wraps
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from agentsd.tools.python.injection import message_text
from agentsd.tools.python.wire import WAITS
from agentsd.tools.tool import as_text, error_text
from agentsd.util.threads import as_ordinary
from agentsd.worker.graph.agent_tool import AgentTool, is_for_graph, results_in
from agentsd.worker.graph.asking import asking_alone
from agentsd.worker.graph.running import RUNNING_TURN, RunningTurn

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
        with call.turn.calling():
            if not call.known.output and call.may_run(call.begin().result()):
                with call.running() as options["config"]:
                    output = usual_run(self, tool_input, *more, **options)
                call.keep(output, call.end(output).result())
        return call.known.output[0]

    @wraps(usual_arun)
    async def arun(self: BaseTool, tool_input: Any, *more: Any, **options: Any) -> Any:
        if (call := _OwnCall.of(self, tool_input, options)) is None:
            return await usual_arun(self, tool_input, *more, **options)
        with call.turn.calling():
            if not call.known.output and call.may_run(await asyncio.wrap_future(call.begin())):
                with call.running() as options["config"]:
                    output = await usual_arun(self, tool_input, *more, **options)
                call.keep(output, await asyncio.wrap_future(call.end(output)))
        return call.known.output[0]

    BaseTool.run, BaseTool.arun = run, arun  # type: ignore[method-assign]


class _OwnCall:
    """One call of a tool that the graph holds. If its node made it before a pause, its output is `known` already."""

    def __init__(self, turn: RunningTurn, tool: BaseTool, given: Any, options: dict[str, Any]) -> None:
        # The arguments are shown without what LangChain has injected.
        shown = (
            tool._filter_injected_args(given) if isinstance(given, dict) else {next(iter(tool.args), "input"): given}
        )
        self.turn, self._config = turn, ensure_config(options.get("config"))
        self._request, self.known = turn.tool_call(tool.name, shown, options.get("tool_call_id"), self._config)
        self._request["is_harmless"] = _is_harmless(tool)

    @classmethod
    def of(cls, tool: BaseTool, given: Any, options: dict[str, Any]) -> "_OwnCall | None":
        turn = RUNNING_TURN.get(None)
        return cls(turn, tool, given, options) if turn and not isinstance(tool, AgentTool) else None

    def begin(self) -> Future[Any]:
        return self.turn.ask("own_tool", self._request, is_tool_call=True)

    def may_run(self, instead: list[str] | None) -> bool:
        """Takes the daemon's answer, which may be the id and the text of a result that stands in for the call."""
        if instead:
            (key, text), call_id = instead, self._request["call_id"]
            self.known.ended(
                ToolMessage(text, tool_call_id=call_id, name=self._request["name"], id=key) if call_id else text
            )
        return not instead

    @contextlib.contextmanager
    def running(self) -> Iterator[RunnableConfig]:
        try:
            with asking_alone(self.known, self._config) as config:
                yield config
        except GraphInterrupt:
            self._ended(WAITS, failed=False)
            raise
        except BaseException as error:
            self._ended("" if is_for_graph(error) else error_text(as_ordinary(error)), failed=not is_for_graph(error))
            raise

    def end(self, output: Any) -> Future[Any]:
        text = message_text(output) if isinstance(output, ToolMessage | Command) else as_text(output)
        return self._ended(text, failed=getattr(output, "status", None) == "error")

    def keep(self, output: Any, without_secrets: str | None) -> None:
        for message in results_in(output, self._request["call_id"]):
            message.id, message.content = message.id or self._request["key"], without_secrets or message.content
        self.known.ended(output)

    def _ended(self, text: str, *, failed: bool) -> Future[Any]:
        return self.turn.ask("own_tool_ended", [self._request["key"], text, failed])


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
