"""The model and the tools that a user's graph is given. They hand each call to the turn that is running."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, Self

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.constants import TAG_NOSTREAM

from agentsd.tools.tool import Tool


@dataclass(frozen=True)
class ModelCall:
    """What a graph asks of the model."""

    messages: Sequence[BaseMessage]
    tools: Sequence[dict[str, Any]]  # each a function, as OpenAI's API describes one
    must_call: bool
    task: str  # LangGraph's name for the node that runs, as in `outer:ID|inner:ID`
    may_stream: bool


class RunningTurn(Protocol):
    """The turn behind a graph. Any thread may call it."""

    def ask(self, call: ModelCall) -> Future[AIMessage]:
        """Calls the agent's model."""

    def run_tool(self, name: str, arguments: dict[str, Any], call_id: str | None) -> Future[str]:
        """Calls one of the agent's tools. `call_id` is None unless a model asked for it."""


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
        return ChatResult(generations=[ChatGeneration(message=_ask(messages, run_manager, bound).result())])

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: Any = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **bound: Any,
    ) -> ChatResult:
        message = await asyncio.wrap_future(_ask(messages, run_manager, bound))
        return ChatResult(generations=[ChatGeneration(message=message)])


def _ask(
    messages: list[BaseMessage],
    run: CallbackManagerForLLMRun | AsyncCallbackManagerForLLMRun | None,
    bound: dict[str, Any],
) -> Future[AIMessage]:
    task = run.metadata.get("langgraph_checkpoint_ns", "") if run else ""
    must_call = bound.get("must_call", False)
    may_stream = bool(run and TAG_NOSTREAM not in run.tags and not must_call)
    return _turn().ask(ModelCall(messages, bound.get("functions", ()), must_call, task, may_stream))


class AgentTool(BaseTool):
    """One of the agent's tools. A failure is its result, as text that begins with "Error"."""

    @classmethod
    def of(cls, tool: Tool) -> Self:
        """The LangChain tool that stands for one of ours."""
        return cls(name=tool.name, description=tool.description, args_schema={"properties": {}, **tool.parameters})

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
            return _turn().run_tool(self.name, given["args"], given["id"])
        arguments = given if isinstance(given, dict) else {next(iter(self.args), ""): given}
        return _turn().run_tool(self.name, arguments, None)

    def _result(self, given: Any, text: str) -> ToolMessage | str:
        return ToolMessage(text, tool_call_id=given["id"], name=self.name) if _is_tool_call(given) else text


def _is_tool_call(given: Any) -> bool:
    return isinstance(given, dict) and given.get("type") == "tool_call" and "args" in given
