"""The client for any API but chat completions: a LangChain chat model does the talking."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.runnables import Runnable

from agentsd.models.base import OnText
from agentsd.models.clients.interface import Completion
from agentsd.models.clients.langchain_messages import to_completion, to_langchain
from agentsd.models.failures.failure import Failed
from agentsd.models.failures.refused_parts import SAMPLING
from agentsd.models.output_format import response_format
from agentsd.models.request import Request


@dataclass(frozen=True)
class LangChainClient:
    """Calls a model through its LangChain chat class."""

    chat: BaseChatModel
    signs_prefix: bool = True  # Claude does, on any platform, so it is assumed of a provider that we don't know.
    gives_ending: bool = False  # The provider always says why a reply ended, so a reply without that is cut short.
    cache_marks: bool = False
    takes_own_ids: bool = True
    takes_images_in_results: bool = False

    @property
    def sampling(self) -> frozenset[str]:
        """The names of the sampling parameters that it sends."""
        values = vars(self.chat) | (getattr(self.chat, "model_kwargs", None) or {})
        return frozenset(name for name in SAMPLING if values.get(name) is not None)

    def without(self, parameters: Collection[str]) -> "LangChainClient":
        """A client that leaves out these sampling parameters."""
        update: dict[str, Any] = dict.fromkeys(vars(self.chat).keys() & parameters)
        if further := getattr(self.chat, "model_kwargs", None):
            update["model_kwargs"] = {name: value for name, value in further.items() if name not in parameters}
        return replace(self, chat=self.chat.model_copy(update=update))

    async def complete(self, request: Request, on_text: OnText | None) -> Completion:
        """Calls the model, and streams to `on_text` if there is one."""
        messages = to_langchain(request, cache_marks=self.cache_marks)
        choice: dict[str, Any] = {"tool_choice": "any"} if request.must_call else {}
        model = self.chat.bind_tools([tool.wire for tool in request.tools], **choice) if request.tools else self.chat
        if request.output_schema is not None:
            model = model.bind(response_format=response_format(request.output_schema))
        reply = await _stream(model, messages, on_text) if on_text else await model.ainvoke(messages)
        completion = to_completion(reply, signs_prefix=self.signs_prefix)
        requires_ending = self.gives_ending and self.chat.require_finish_signal is not False
        if requires_ending and not completion.ending:
            raise Failed("its stream ended before its reply did")
        if on_text and (refusal := completion.text.removeprefix(str(reply.text))):
            on_text(refusal)
        return completion

    def adapted(self, refusal: str) -> None:
        """Never adapts, since LangChain's classes know their providers' rules themselves."""


async def _stream(model: Runnable[Any, AIMessage], messages: list[BaseMessage], on_text: OnText) -> AIMessage:
    chunks: list[Any] = []
    async for chunk in model.astream(messages):
        chunks.append(chunk)
        if text := str(chunk.text):
            on_text(text)
    reply: AIMessage = add_ai_message_chunks(*chunks) if len(chunks) > 1 else chunks[0]
    return reply
