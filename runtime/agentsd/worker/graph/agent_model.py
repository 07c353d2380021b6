"""`agent.model`: a LangChain chat model that hands each call to the turn that is running."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, Self

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool

from agentsd.tools.python.messages import to_langchain
from agentsd.tools.python.wire import GraphMessage, ModelCall
from agentsd.util.text import estimate_tokens
from agentsd.worker.graph.running import running_turn

LLM_TYPE = "agentsd"
_USUAL_CONTEXT_TOKENS = 128_000


class AgentModel(BaseChatModel):
    """The agent's model, with its fallbacks, window, budget and notices."""

    @classmethod
    def of(cls, context_tokens: int | None) -> Self:
        """The model, with the size of its context as far as that is known."""
        return cls(profile={"max_input_tokens": context_tokens or _USUAL_CONTEXT_TOKENS, "tool_calling": True})

    @property
    def _llm_type(self) -> str:
        return LLM_TYPE

    def get_num_tokens(self, text: str) -> int:
        """An estimate. LangChain's own count would download a tokenizer."""
        return estimate_tokens(text)

    def get_num_tokens_from_messages(self, messages: list[BaseMessage], tools: Sequence[Any] | None = None) -> int:
        """An estimate, as `get_num_tokens` gives."""
        described = "".join(str(convert_to_openai_tool(tool)) for tool in tools or ())
        return count_tokens_approximately(messages) + (estimate_tokens(described) if described else 0)

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, response_format: Any = None, **_: Any
    ) -> Runnable[Any, AIMessage]:
        """The model with these tools on offer."""
        functions = [convert_to_openai_tool(tool)["function"] for tool in tools] if tool_choice != "none" else []
        chosen = tool_choice.get("function", tool_choice).get("name") if isinstance(tool_choice, dict) else tool_choice
        functions = [each for each in functions if each["name"] == chosen] or functions
        must_call = tool_choice not in (None, False, "auto", "none")
        return self.bind(functions=functions, must_call=must_call, response_format=response_format)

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
    turn, must_call = running_turn(), bound.get("must_call", False)
    site = turn.site(run.metadata if run else {}, run.tags if run else (), is_plain_text=bool(run and not must_call))
    known = turn.memo.call(site["task"], "model", [each.text for each in messages[-1:]])
    if known.output:
        earlier = Future[Any]()
        earlier.set_result(known.output[0])
        return earlier
    call = ModelCall(
        **site,
        messages=[turn.progress.given.reported(each, for_model=True) for each in messages],
        tools=bound.get("functions", []),
        must_call=must_call,
        output_schema=_schema_of(bound.get("response_format")),
    )

    def remember(done: Future[Any]) -> None:
        if not (done.cancelled() or done.exception()):
            known.ended(done.result())

    answer = turn.ask("model", call)
    answer.add_done_callback(remember)
    return answer


def _schema_of(response_format: Any) -> dict[str, Any] | None:
    """The JSON Schema of a `response_format`: a class, a schema, or one of the forms of OpenAI's API."""
    if not isinstance(response_format, dict):
        return response_format and convert_to_openai_tool(response_format)["function"]["parameters"]  # type: ignore[no-any-return]
    known = {"text": None, "json_object": {"type": "object"}}
    if response_format.get("type") == "json_schema":
        return dict(response_format["json_schema"]["schema"])
    return known.get(response_format.get("type", ""), response_format)
