"""Tells LangChain's callbacks, such as a tracer, of a call that goes through no LangChain class."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from langchain_core.callbacks import AsyncCallbackManager, AsyncCallbackManagerForLLMRun
from langchain_core.messages import AIMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.output_parsers.openai_tools import make_invalid_tool_call
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import ensure_config

from agentsd.conversation.message import ToolCall
from agentsd.models.base import OnText
from agentsd.models.clients.chat_parser import Json
from agentsd.models.clients.endpoints import Endpoint
from agentsd.models.clients.interface import Completion
from agentsd.models.clients.langchain_messages import to_langchain
from agentsd.models.request import Request

Post = Callable[[Json, OnText | None], Awaitable[Completion]]


def has_listeners() -> bool:
    """True if one of LangChain's callbacks, such as a tracer, would hear of a call that is made now."""
    return bool(AsyncCallbackManager.configure(ensure_config().get("callbacks")).handlers)


async def with_callbacks(
    post: Post, body: Json, on_text: OnText | None, request: Request, endpoint: Endpoint
) -> Completion:
    """Calls `post`, and reports the call to LangChain's callbacks. With none listening, no LangChain object is made."""
    config = ensure_config()
    manager = AsyncCallbackManager.configure(
        config.get("callbacks"),
        inheritable_tags=config.get("tags"),
        local_tags=endpoint.chat.tags,
        inheritable_metadata=config.get("metadata"),
        local_metadata=endpoint.chat.metadata,
        verbose=endpoint.chat.verbose,
    )
    if not manager.handlers:
        return await post(body, on_text)
    name = type(endpoint.chat).__name__
    about = {"ls_provider": endpoint.provider, "ls_model_name": body["model"], "ls_model_type": "chat"}
    manager.add_metadata(about, inherit=False)
    parameters = {key: value for key, value in body.items() if key != "messages"}
    messages = to_langchain(request, attach=False)
    [run] = await manager.on_chat_model_start({"name": name}, [messages], invocation_params=parameters, name=name)
    try:
        async with _telling_of_pieces(run, on_text) as tell:
            completion = await post(body, tell)
    except (Exception, asyncio.CancelledError) as error:
        await run.on_llm_error(error)
        raise
    message = _as_message(completion, body["model"])
    await run.on_llm_end(LLMResult(generations=[[ChatGeneration(message=message)]]))
    return completion


@contextlib.asynccontextmanager
async def _telling_of_pieces(
    run: AsyncCallbackManagerForLLMRun, on_text: OnText | None
) -> AsyncIterator[OnText | None]:
    """An `on_text` that also gives each piece to the callbacks, which have to be awaited."""
    if on_text is None:
        yield None
        return
    pieces: asyncio.Queue[str | None] = asyncio.Queue()

    def tell(piece: str) -> None:
        on_text(piece)
        pieces.put_nowait(piece)

    async def pass_on() -> None:
        while (piece := await pieces.get()) is not None:
            await run.on_llm_new_token(piece)

    task = asyncio.create_task(pass_on())
    try:
        yield tell
        pieces.put_nowait(None)
        await task
    finally:
        task.cancel()


def _as_message(completion: Completion, model: str) -> AIMessage:
    usage = completion.usage
    message = AIMessage(
        completion.text,
        response_metadata={"model_name": model, "finish_reason": completion.ending},
        usage_metadata=UsageMetadata(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            total_tokens=usage.total_tokens,
            input_token_details={"cache_read": usage.cache_read_tokens, "cache_creation": usage.cache_write_tokens},
        ),
    )
    for call_id, name, arguments in completion.calls:
        parsed = ToolCall("", "", arguments or "").parsed
        if parsed is None:
            raw = {"id": call_id, "function": {"name": name, "arguments": arguments}}
            message.invalid_tool_calls.append(make_invalid_tool_call(raw, None))
        else:
            message.tool_calls.append({"type": "tool_call", "id": call_id, "name": name or "", "args": parsed})
    return message
