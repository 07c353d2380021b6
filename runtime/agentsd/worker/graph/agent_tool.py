"""`agent.tools`: LangChain tools that hand each call to the turn that is running."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolRuntime

from agentsd.tools.python.wire import ToolDescription
from agentsd.tools.tool import CallInGraph
from agentsd.worker.graph.memo import call_of
from agentsd.worker.graph.running import running_turn, task_of
from agentsd.worker.tools import CALLS_IN_GRAPHS

_RUNTIME = "agentsd_runtime"


def _takes_runtime(agentsd_runtime: ToolRuntime[Any, Any]) -> None:
    """A `ToolNode` reads from this signature what it is to inject."""


class AgentTool(BaseTool):
    """One of the agent's tools. A failure is its result, as text that begins with "Error"."""

    func: Callable[..., None] | None = None

    @classmethod
    def of(cls, tool: ToolDescription) -> Self:
        """The LangChain tool that stands for one of ours."""
        schema, func = {"properties": {}, **tool["parameters"]}, _takes_runtime if tool["injected"] else None
        return cls(name=tool["name"], description=tool["description"], args_schema=schema, func=func)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        """Calls it with a model's tool call, or with arguments."""
        call = _Call(self, input, config)
        return call.replayed() if call.answer is None else call.output(call.answer.result())

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        """Calls it with a model's tool call, or with arguments."""
        call = _Call(self, input, config)
        return call.replayed() if call.answer is None else call.output(await asyncio.wrap_future(call.answer))

    def _run(self, **arguments: Any) -> Any:
        return self.invoke(arguments)


class _Call:
    """One call. It is sent when it is made, unless its node made it before a pause."""

    def __init__(self, tool: AgentTool, given: Any, config: RunnableConfig | None) -> None:
        is_from_model = isinstance(given, dict) and given.get("type") == "tool_call" and "args" in given
        arguments = given["args"] if is_from_model else given
        arguments = dict(arguments) if isinstance(arguments, dict) else {next(iter(tool.args), ""): arguments}
        runtime = arguments.pop(_RUNTIME, None)
        self._turn, self._is_from_model = running_turn(), is_from_model
        self._request = request = self._turn.tool_request(tool.name, arguments, given["id"] if is_from_model else None)
        self._same_call = call_of(task_of(config), tool.name, request["arguments"], request["call_id"])
        self.answer: Future[Any] | None = None
        if not self._turn.memo.has(self._same_call):
            runtime = runtime if isinstance(runtime, ToolRuntime) else None
            self._shared = CallInGraph(ensure_config(config)["configurable"], runtime, is_for_graph)
            CALLS_IN_GRAPHS[request["key"]] = self._shared
            self.answer = self._turn.ask("tool", request, is_tool_call=True)
            self.answer.add_done_callback(lambda _: CALLS_IN_GRAPHS.pop(request["key"]))

    def replayed(self) -> Any:
        return self._turn.memo.replay(self._same_call)

    def output(self, answer: list[str]) -> Any:
        """What the graph gets. The text is the daemon's, which is without secrets and within the limit."""
        (key, text), output, request = answer, self._shared.output, self._request
        if isinstance(output, Exception):
            raise output
        if output is None or isinstance(output, ToolMessage):
            beside = {"artifact": output.artifact} if output else {}
            message = ToolMessage(text, tool_call_id=request["call_id"] or "", name=request["name"], id=key, **beside)
            output = message if self._is_from_model else text
        elif isinstance(update := getattr(output, "update", None), dict):
            for each in update.get("messages", ()):
                if isinstance(each, ToolMessage) and each.tool_call_id == request["call_id"]:
                    each.content, each.id, each.name = text, key, request["name"]
        return self._turn.memo.record(self._same_call, output)


def is_for_graph(error: BaseException) -> bool:
    """True for an interrupt and the like, by which a tool steers its graph."""
    return isinstance(error, GraphBubbleUp)
