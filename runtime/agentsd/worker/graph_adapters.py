"""The model and the tools that a user's graph is given. They hand each call to the turn that is running."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.constants import TAG_NOSTREAM

from agentsd.tools.python.wire import GraphMessage, ModelCall, ToolDescription, node_of
from agentsd.tools.tool import as_text
from agentsd.worker.graph_messages import from_langchain, to_langchain


@dataclass(frozen=True)
class RunningTurn:
    """The daemon's turn behind a graph. Any thread may ask it."""

    ask: Callable[[str, Any], Future[Any]]
    last_nodes: frozenset[tuple[str, ...]]


RUNNING_TURN: ContextVar[RunningTurn] = ContextVar("running_turn")


def _turn() -> RunningTurn:
    try:
        return RUNNING_TURN.get()
    except LookupError:
        raise RuntimeError("the agent's model and tools can be called only from a node, during a turn") from None


class AgentModel(BaseChatModel):
    """The agent's model, with its fallbacks, window, budget and notices."""

    @property
    def _llm_type(self) -> str:
        return "agentsd"

    def bind_tools(self, tools: Sequence[Any], *, tool_choice: Any = None, **_: Any) -> Runnable[Any, AIMessage]:
        """The model with these tools on offer."""
        functions = [convert_to_openai_tool(tool)["function"] for tool in tools] if tool_choice != "none" else []
        chosen = tool_choice.get("function", tool_choice).get("name") if isinstance(tool_choice, dict) else tool_choice
        functions = [each for each in functions if each["name"] == chosen] or functions
        return self.bind(functions=functions, must_call=tool_choice not in (None, False, "auto", "none"))

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: Any = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **bound: Any,
    ) -> ChatResult:
        return _as_result(_ask(messages, run_manager, bound).result())

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: Any = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **bound: Any,
    ) -> ChatResult:
        return _as_result(await asyncio.wrap_future(_ask(messages, run_manager, bound)))


def _as_result(answer: GraphMessage) -> ChatResult:
    return ChatResult(generations=[ChatGeneration(message=to_langchain(answer))])


def _ask(
    messages: list[BaseMessage],
    run: CallbackManagerForLLMRun | AsyncCallbackManagerForLLMRun | None,
    bound: dict[str, Any],
) -> Future[Any]:
    task = run.metadata.get("langgraph_checkpoint_ns", "") if run else ""
    must_call = bound.get("must_call", False)
    may_stream = bool(run and TAG_NOSTREAM not in run.tags and not must_call)
    call = ModelCall(
        messages=[from_langchain(each) for each in messages],
        tools=bound.get("functions", []),
        must_call=must_call,
        task=task,
        is_last=node_of(task) in _turn().last_nodes,
        may_stream=may_stream,
    )
    return _turn().ask("model", call)


class AgentTool(BaseTool):
    """One of the agent's tools. A failure is its result, as text that begins with "Error"."""

    @classmethod
    def of(cls, tool: ToolDescription) -> Self:
        """The LangChain tool that stands for one of ours."""
        schema = {"properties": {}, **tool["parameters"]}
        return cls(name=tool["name"], description=tool["description"], args_schema=schema)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        """Calls it with a model's tool call, or with arguments."""
        return self._result(input, self._begin(input).result())

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        """Calls it with a model's tool call, or with arguments."""
        return self._result(input, await asyncio.wrap_future(self._begin(input)))

    def _run(self, **arguments: Any) -> Any:
        return self.invoke(arguments)

    def _begin(self, given: Any) -> Future[str]:
        if _is_tool_call(given):
            return _turn().ask("tool", [self.name, as_text(given["args"]), given["id"]])
        arguments = given if isinstance(given, dict) else {next(iter(self.args), ""): given}
        return _turn().ask("tool", [self.name, as_text(arguments), None])

    def _result(self, given: Any, text: str) -> ToolMessage | str:
        return ToolMessage(text, tool_call_id=given["id"], name=self.name) if _is_tool_call(given) else text


def _is_tool_call(given: Any) -> bool:
    return isinstance(given, dict) and given.get("type") == "tool_call" and "args" in given
