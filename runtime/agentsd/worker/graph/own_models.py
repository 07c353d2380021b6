"""Lets the turn admit, pay for and stream each call of a LangChain model that a graph holds itself."""

from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from agentsd.tools.python.messages import from_langchain
from agentsd.tools.python.wire import OwnModelCall, OwnModelEnd
from agentsd.worker.graph.agent_model import LLM_TYPE
from agentsd.worker.graph.running import RunningTurn

T = TypeVar("T")
_TOKENS_FOR_A_MESSAGE = 5  # beside its text, as LangChain counts them

# LangChain adds these handlers to every call, also to one that a node gives callbacks of its own.
_CALLS: ContextVar[BaseCallbackHandler | None] = ContextVar("own_model_calls", default=None)
_TEXT: ContextVar[BaseCallbackHandler | None] = ContextVar("own_model_text", default=None)
register_configure_hook(_CALLS, inheritable=False)
register_configure_hook(_TEXT, inheritable=False)


def watch_own_models(turn: RunningTurn, *, streams: bool) -> None:
    """Reports to this turn the calls that are made from here on."""
    _CALLS.set(calls := _Calls(turn))
    _TEXT.set(_Text(turn, calls.streaming) if streams else None)


class _ModelsOnly(BaseCallbackHandler):
    """A handler that is spared all other events."""

    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True


class _Calls(_ModelsOnly):
    """It waits for the daemon, so LangChain runs it in a thread."""

    raise_error = True

    def __init__(self, turn: RunningTurn) -> None:
        self._turn = turn
        self._running: set[UUID] = set()
        self.streaming: set[UUID] = set()

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], *, run_id: UUID, **more: Any
    ) -> None:
        metadata, parameters = more.get("metadata") or {}, more.get("invocation_params") or {}
        if parameters.get("_type") == LLM_TYPE:
            return
        is_structured = parameters.get("response_format") or "ls_structured_output_format" in (
            more.get("options") or {}
        )
        is_plain_text = not is_structured and parameters.get("tool_choice") in (None, "auto", "none")
        name = metadata.get("ls_model_name") or parameters.get("model") or parameters.get("_type")
        call = OwnModelCall(
            **self._turn.site(metadata, more.get("tags") or (), is_plain_text=is_plain_text),
            id=run_id.hex,
            model=f"{metadata.get('ls_provider') or 'unknown'}:{name}",
            tokens=_tokens(messages[0]),
        )
        if self._turn.ask("own_model", call).result():
            self.streaming.add(run_id)
        self._running.add(run_id)

    def on_llm_start(self, serialized: dict[str, Any], prompts: list[str], *, run_id: UUID, **more: Any) -> None:
        self.on_chat_model_start(serialized, [[HumanMessage(prompts[0])]], run_id=run_id, **more)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if run_id in self._running:
            first = response.generations[0][0]
            message = getattr(first, "message", None) or AIMessage(first.text)
            self._end(run_id, OwnModelEnd(id=run_id.hex, message=from_langchain(message), usage=_usage(message)))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if run_id in self._running:
            status = getattr(error, "status_code", None)
            cause = f"{type(error).__name__}: {error}", status if isinstance(status, int) else None
            self._end(run_id, OwnModelEnd(id=run_id.hex, error=cause))

    def _end(self, run_id: UUID, end: OwnModelEnd) -> None:
        self._running.discard(run_id)
        self.streaming.discard(run_id)
        self._turn.ask("own_model_ended", end).result()


def _tokens(messages: list[BaseMessage]) -> int:
    """LangChain's estimate. It takes long over each message, so it gets the plain texts as one."""
    texts, others = [], []
    for message in messages:
        if type(message.content) is str and not vars(message).get("tool_calls"):
            texts.append(message.content)
        else:
            others.append(message)
    return count_tokens_approximately([HumanMessage("".join(texts)), *others]) + _TOKENS_FOR_A_MESSAGE * len(texts[1:])


def _usage(message: BaseMessage) -> dict[str, int]:
    usage = getattr(message, "usage_metadata", None) or {}
    details = usage.get("input_token_details") or {}
    return {
        "input_tokens": usage.get("input_tokens") or 0,
        "output_tokens": usage.get("output_tokens") or 0,
        "cache_read_tokens": details.get("cache_read") or 0,
        "cache_write_tokens": details.get("cache_creation") or 0,
    }


class _Text(_ModelsOnly):
    """Passes on the pieces of a reply. A handler with the two `tap_` methods makes LangChain's models stream."""

    run_inline = True

    def __init__(self, turn: RunningTurn, streaming: set[UUID]) -> None:
        self._turn, self._streaming = turn, streaming

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        return

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **_: Any) -> None:
        if run_id in self._streaming and (text := chunk.text if chunk else token):
            self._turn.tell("text", str(text))

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[T]) -> AsyncIterator[T]:
        return output

    def tap_output_iter(self, run_id: UUID, output: Iterator[T]) -> Iterator[T]:
        return output
