"""`agent.tools`: LangChain tools that hand each call to the turn that is running."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, Self

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolRuntime

from agentsd.tools.python.wire import ToolDescription
from agentsd.tools.tool import CallInGraph
from agentsd.worker.graph.asking import asking_alone
from agentsd.worker.graph.running import running_turn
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
        call = _AgentCall(self, input, ensure_config(config))
        if not call.known.output:
            with call.made() as answer:
                answer.result()
        return call.known.output[0]

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        """Calls it with a model's tool call, or with arguments."""
        call = _AgentCall(self, input, ensure_config(config))
        if not call.known.output:
            with call.made() as answer:
                await asyncio.wrap_future(answer)
        return call.known.output[0]

    def _run(self, **arguments: Any) -> Any:
        return self.invoke(arguments)


class _AgentCall:
    """One call. If its node made it before a pause, its output is `known` from the start."""

    def __init__(self, tool: AgentTool, given: Any, config: RunnableConfig) -> None:
        is_from_model = isinstance(given, dict) and given.get("type") == "tool_call" and "args" in given
        arguments = given["args"] if is_from_model else given
        arguments = dict(arguments) if isinstance(arguments, dict) else {next(iter(tool.args), ""): arguments}
        runtime = arguments.pop(_RUNTIME, None)
        self._runtime = runtime if isinstance(runtime, ToolRuntime) else None
        self._turn, self._config, self._is_from_model = running_turn(), config, is_from_model
        call_id = given["id"] if is_from_model else None
        self._request, self.known = self._turn.tool_call(tool.name, arguments, call_id, config)

    @contextlib.contextmanager
    def made(self) -> Iterator[Future[Any]]:
        """Sends the call. The block waits for the daemon's answer."""
        with self._turn.calling(), asking_alone(self.known, self._config) as config:
            shared = CallInGraph(config["configurable"], self._runtime, is_for_graph)
            CALLS_IN_GRAPHS[self._request["key"]] = shared
            try:
                yield (answer := self._turn.ask("tool", self._request, is_tool_call=True))
            finally:
                del CALLS_IN_GRAPHS[self._request["key"]]
            self.known.ended(self._output(shared.output, *answer.result()))

    def _output(self, returned: Any, key: str, text: str) -> Any:
        """What the graph gets. The text is the daemon's, which is without secrets and within the limit."""
        name, call_id = self._request["name"], self._request["call_id"] or ""
        if isinstance(returned, Exception):
            raise returned
        if returned is None or isinstance(returned, ToolMessage):
            artifact = returned.artifact if returned else None
            return (
                ToolMessage(text, tool_call_id=call_id, name=name, id=key, artifact=artifact)
                if self._is_from_model
                else text
            )
        for message in results_in(returned, call_id):
            message.content, message.id, message.name = text, key, name
        return returned


def results_in(output: Any, call_id: str | None) -> list[ToolMessage]:
    """The messages that answer a call, in a tool's output or in the command that it has returned."""
    update = getattr(output, "update", None)
    messages = update.get("messages") if isinstance(update, dict) else output
    messages = messages if isinstance(messages, list) else [messages]
    return [each for each in messages if isinstance(each, ToolMessage) and each.tool_call_id == call_id]


def is_for_graph(error: BaseException) -> bool:
    """True for an interrupt and the like, by which a tool steers its graph."""
    return isinstance(error, GraphBubbleUp)
