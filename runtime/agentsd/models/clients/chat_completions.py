"""The client for the chat completions API, which OpenAI defined and most providers and local servers speak.

It sends and reads plain JSON, and exists because `langchain-openai` makes objects of each message. With that in its
place, a turn over HTTP takes the daemon 1.26 times the CPU time in a short conversation, and 1.9 times at 200 messages.
The fast path serves both alike, so a short conversation's turn of 200 streamed pieces takes only 1.07 times.
"""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import httpx2

from agentsd.conversation.message import Message
from agentsd.models.base import OnText
from agentsd.models.clients.callbacks import with_callbacks
from agentsd.models.clients.chat_parser import ChatParser, Json, server_sent_data
from agentsd.models.clients.endpoints import Endpoint
from agentsd.models.clients.interface import Client, Completion
from agentsd.models.clients.quirks import Quirk, quirks_in, refuses_field
from agentsd.models.failures.failure import Failed
from agentsd.models.failures.refused_parts import SAMPLING
from agentsd.models.output_format import response_format
from agentsd.models.request import Attachments, Request

_DONE = b"[DONE]"
_DRAIN_SECONDS = 0.2
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "channel")


@dataclass(frozen=True)
class ChatCompletionsClient:
    """Calls one model at one chat completions endpoint."""

    http: httpx2.AsyncClient
    endpoint: Endpoint
    quirks: frozenset[Quirk]
    responses_client: Callable[[], Client] | None = None  # for a model that turns out to need the Responses API
    refused_fields: frozenset[str] = frozenset()
    takes_images_in_results: bool = False

    @property
    def takes_own_ids(self) -> bool:
        """True if the server accepts the tool call ids that it made itself. Some refuse them."""
        return Quirk.SHORT_IDS not in self.quirks

    @property
    def sampling(self) -> frozenset[str]:
        """The names of the sampling parameters that it sends."""
        return frozenset(self.endpoint.parameters.keys() & SAMPLING)

    def without(self, parameters: Collection[str]) -> Client:
        """A client that leaves out these sampling parameters."""
        kept = {name: value for name, value in self.endpoint.parameters.items() if name not in parameters}
        return replace(self, endpoint=replace(self.endpoint, parameters=kept))

    async def complete(self, request: Request, on_text: OnText | None) -> Completion:
        """Calls the model, and streams to `on_text` if there is one."""
        body = self._body(request, self.endpoint.streams(wanted=bool(on_text), has_tools=bool(request.tools)))
        return await with_callbacks(self._post, body, on_text, request, self.endpoint)

    def adapted(self, refusal: str) -> Client | None:
        """A client that avoids what the provider has just refused, if the words of the refusal show how."""
        if self.responses_client and "v1/responses" in refusal:
            return self.responses_client()
        quirks = self.quirks | quirks_in(refusal)
        fields = self.refused_fields | {field for field in _REASONING_FIELDS if refuses_field(refusal, field)}
        if (quirks, fields) == (self.quirks, self.refused_fields):
            return None
        return replace(self, quirks=quirks, refused_fields=fields)

    def _body(self, request: Request, stream: bool) -> Json:
        body = {**self.endpoint.parameters, "stream": stream, "messages": self._messages(request)}
        if request.tools:
            body["tools"] = [tool.wire for tool in request.tools]
        if request.must_call:
            body["tool_choice"] = "required"
        if request.output_schema is not None:
            body["response_format"] = response_format(request.output_schema)
        if Quirk.MAX_TOKENS in self.quirks and "max_completion_tokens" in body:
            body["max_tokens"] = body.pop("max_completion_tokens")
        if not stream or Quirk.NO_STREAM_OPTIONS in self.quirks:
            body.pop("stream_options", None)
        return body

    def _messages(self, request: Request) -> list[Json]:
        messages = [
            self._reply(message, request.attachments.get(index, {})) if message.role == "assistant" else _input(message)
            for index, message in enumerate(request.messages)
        ]
        system: Json = {"role": "system", "content": request.system}
        if Quirk.CACHE_MARKS in self.quirks:
            system = _with_cache_mark(system)
            for index in request.cache_points():
                messages[index] = _with_cache_mark(messages[index])
        if request.system and Quirk.NO_SYSTEM_ROLE in self.quirks:
            first = request.messages[0]
            messages[0] = _input(replace(first, content=f"{request.system}\n\n{first.content}"))
        elif request.system:
            messages.insert(0, system)
        return messages

    def _reply(self, message: Message, attached: Attachments) -> Json:
        """A message of the model, with what this provider attached to it or needs in its place."""
        if not attached and not self.quirks:
            return message.wire
        sent = message.wire | attached.get("message", {})
        if Quirk.REASONING_CONTENT in self.quirks:
            sent.setdefault("reasoning_content", "")
        if message.tool_calls:
            extras = attached.get("calls") or [{}] * len(message.tool_calls)
            sent["tool_calls"] = [call | extra for call, extra in zip(sent["tool_calls"], extras, strict=True)]
            if Quirk.THOUGHT_SIGNATURE in self.quirks:
                sent["tool_calls"][0].setdefault("extra_content", _NO_SIGNATURE)
            if Quirk.NO_TEXT_WITH_CALLS in self.quirks:
                sent["content"] = None
        if thinking := attached.get("thinking"):
            said = [{"type": "text", "text": sent["content"]}] if sent["content"] else []
            sent["content"] = [{"type": "thinking", "thinking": [{"type": "text", "text": thinking}]}, *said]
        return {key: value for key, value in sent.items() if key not in self.refused_fields}

    async def _post(self, body: Json, on_text: OnText | None) -> Completion:
        endpoint = self.endpoint
        headers = await endpoint.current_headers()
        async with self.http.stream(
            "POST",
            endpoint.url,
            content=json.dumps(body, separators=(",", ":")),
            headers=headers,
            timeout=endpoint.timeout,
            follow_redirects="api-key" not in headers,  # httpx keeps only `Authorization` from another host.
        ) as response:
            parser = ChatParser(on_text)
            if body["stream"] and response.is_success and "json" not in response.headers.get("content-type", ""):
                await self._read_stream(response, parser)
            else:
                await _read_whole(response, parser)
            return parser.completion()

    async def _read_stream(self, response: httpx2.Response, parser: ChatParser) -> None:
        async with contextlib.aclosing(server_sent_data(response.aiter_bytes())) as batches:
            async for events in batches:
                for data in filter(None, takewhile(_DONE.__ne__, events)):
                    parser.feed(_unless_error(json.loads(data), response))
                if _DONE in events:
                    await _drain(batches)
                    break
        if parser.ending is None and self.endpoint.requires_ending:
            raise Failed("its stream ended before its reply did", headers=response.headers)


async def _drain(rest: AsyncIterator[object]) -> None:
    """Reads a finished stream to its end, so that its connection can be used again. Nothing here spoils the reply."""
    with contextlib.suppress(TimeoutError, httpx2.TransportError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            async for _ in rest:
                pass


async def _read_whole(response: httpx2.Response, parser: ChatParser) -> None:
    await response.aread()
    status = response.status_code if response.is_error else 502
    try:
        reply = response.json()
    except ValueError:
        raise Failed(response.text or "its reply is empty", status, response.headers) from None
    if not _unless_error(reply, response).get("choices"):
        raise Failed("its reply has no choices", status, response.headers)
    parser.feed(reply)


def _unless_error(chunk: Any, response: httpx2.Response) -> Json:
    """Returns a reply or a chunk, or raises the error that it holds, whatever the response's status says."""
    if response.is_error or not isinstance(chunk, dict) or chunk.get("error") or chunk.get("object") == "error":
        raise Failed.from_body(chunk, response.status_code, response.headers)
    for choice in chunk.get("choices") or ():
        if choice.get("error"):
            raise Failed.from_body(choice, response.status_code, response.headers)
    return chunk


def _input(message: Message) -> Json:
    """A user's or a tool's message, with its images before its text."""
    if not message.images:
        return message.wire
    parts: list[Json] = [{"type": "image_url", "image_url": {"url": image.url}} for image in message.images]
    if message.shown.strip():
        parts.append({"type": "text", "text": message.shown})
    return message.wire | {"content": parts}


def _with_cache_mark(message: Json) -> Json:
    content = message["content"]
    *rest, last = content if isinstance(content, list) else [{"type": "text", "text": content}]
    if last["type"] != "text":  # OpenRouter takes a mark only on text.
        return message
    return message | {"content": [*rest, last | {"cache_control": {"type": "ephemeral"}}]}
