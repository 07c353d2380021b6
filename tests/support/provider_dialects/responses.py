"""OpenAI's Responses API."""

import json
from typing import ClassVar

from support.provider_dialects.base import (
    Dialect,
    Response,
    chat_assistant,
    chat_body,
    chat_call,
    chat_images,
    chat_options,
    event,
    halves,
    parts_of,
    require,
    text_of,
    words,
)
from support.provider_dialects.chat_completions import require_openai_format

_INCOMPLETE = {"length": "max_output_tokens", "context": "max_output_tokens", "content_filter": "content_filter"}
_OVERFLOW = "Your input exceeds the context window of this model. Please adjust your input and try again."


class Responses(Dialect):
    """A reasoning model that takes tools only on `/v1/responses`. An item with an id needs the reasoning before it.

    An overflow has no numbers, and in a stream it comes inside the 200.
    Sources: the types of the `openai` package; langchain-openai (what may go back when `store` is false, and the
    overflow's words); the refusal quoted in BerriAI/litellm#34569; public reports of the one for a missing item.
    """

    settings: ClassVar = {"name": "openai:reasoner", "options": {"use_responses_api": True}}

    def read(self, request):
        body = request.body
        require(
            not request.path.endswith("/chat/completions"),
            f"Function tools with reasoning_effort are not supported for {body['model']} in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
        )
        require(request.path == "/v1/responses", f"no route {request.path}", 404)
        self._check_items(body)
        messages = []
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind == "function_call_output":
                result = {"role": "tool", "content": text_of(item["output"]), "tool_call_id": item["call_id"]}
                messages.append(result | _images(item["output"]))
            elif kind == "function_call":
                if messages[-1]["role"] != "assistant":
                    messages.append(chat_assistant("", []))
                call = chat_call(item["call_id"], item["name"], item["arguments"])
                messages[-1].setdefault("tool_calls", []).append(call)
            elif kind == "message":
                parts = item["content"] if isinstance(item["content"], list) else [{"text": item["content"]}]
                text = "".join(part.get("text") or part.get("refusal", "") for part in parts)
                messages.append({"role": item["role"], "content": text} | _images(item["content"]))
        spoken = [each for each in messages if each["role"] != "assistant" or each["content"] or "tool_calls" in each]
        tools = [(tool["name"], tool.get("description", ""), tool["parameters"]) for tool in body.get("tools", ())]
        options = chat_options(forced=body.get("tool_choice") == "required")
        if wanted := body.get("text", {}).get("format"):
            json_schema = {"json_schema": wanted} if wanted["type"] == "json_schema" else {}
            options["response_format"] = {"type": wanted["type"], **json_schema}
        return chat_body(body["model"], spoken, tools, body.get("stream", False)) | options

    def check_format(self, body, json_schema):
        require_openai_format(body, json_schema)

    def _check_items(self, body):
        reasoned = set()
        items = body["input"]
        for item, following in zip(items, [*items[1:], {"role": "user"}], strict=True):
            kind, name = item.get("type", "message"), item.get("id", "")
            require(kind in ("message", "reasoning", "function_call", "function_call_output"), f"Invalid type {kind}")
            require(len(item.get("call_id", "")) <= 64, "Invalid 'call_id': string too long.")
            if kind == "reasoning":
                if "encrypted_content" in item:
                    require(
                        item["encrypted_content"] == self.sign(name), "The encrypted content could not be verified."
                    )
                else:
                    stored = body.get("store", True) and self.secret in name
                    require(stored, f"Item with id '{name}' not found.", 404)
                require(
                    following.get("role") != "user",
                    f"Item '{name}' of type 'reasoning' was provided without its required following item.",
                )
                reasoned.add(name.split("_")[1])
            elif name:
                require(
                    name.split("_")[1] in reasoned,
                    f"Item '{name}' of type '{kind}' was provided without its required 'reasoning' item.",
                )

    def error(self, status, message):
        return {"error": {"message": message, "type": "invalid_request_error" if status < 500 else "server_error"}}

    def overflow(self, request, limit, tokens):
        error = {"message": _OVERFLOW, "type": "invalid_request_error", "code": "context_length_exceeded"}
        if request.body.get("stream"):
            return Response(event({"type": "error", "error": error}, named=True), kind=self.stream_kind)
        return Response(json.dumps({"error": error}), 400)

    def whole(self, reply):
        reason = _INCOMPLETE.get(reply.ending)
        return {
            "id": f"resp_{reply.number}",
            "object": "response",
            "created_at": 0,
            "model": reply.body["model"],
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
            "output": list(self._output(reply)),
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": reply.input_tokens,
                "input_tokens_details": {"cached_tokens": reply.cache_read},
                "output_tokens": reply.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": reply.input_tokens + reply.output_tokens,
            },
        }

    def _output(self, reply):
        key, text = f"{self.secret}{reply.number}", reply.answer.text
        summary = [{"type": "summary_text", "text": reply.answer.reasoning}]
        reasoning = {"type": "reasoning", "id": f"rs_{key}", "summary": summary}
        if "reasoning.encrypted_content" in reply.request.body.get("include", ()):
            reasoning["encrypted_content"] = self.sign(reasoning["id"])
        yield reasoning
        if text:
            part = {"type": "output_text", "text": text, "annotations": []}
            content = [{"type": "refusal", "refusal": text} if reply.ending == "refusal" else part]
            yield {
                "type": "message",
                "id": f"msg_{key}",
                "role": "assistant",
                "status": "completed",
                "content": content,
            }
        for index, call in enumerate(reply.calls):
            function = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
            yield {"type": "function_call", "id": f"fc_{key}_{index}", **function}

    def events(self, reply):
        return (event(data | {"sequence_number": n}, named=True) for n, data in enumerate(self._events(reply)))

    def _events(self, reply):
        response = self.whole(reply)
        begun = response | {"status": "in_progress", "output": [], "usage": None}
        yield from ({"type": f"response.{step}", "response": begun} for step in ("created", "in_progress"))
        for index, item in enumerate(response["output"]):
            empty, deltas = _in_pieces(item)
            yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
            yield from (delta | {"item_id": item["id"], "output_index": index} for delta in deltas)
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        if reply.answer.late_status:
            error = {"code": "rate_limit_exceeded" if reply.answer.late_status == 429 else "server_error"}
            failed = response | {"status": "failed", "error": error | {"message": "the stand-in failed"}}
            yield {"type": "response.failed", "response": failed}
        elif not reply.answer.unfinished:
            yield {"type": f"response.{response['status']}", "response": response}


def _images(content):
    return chat_images([part["image_url"] for part in parts_of(content, "input_image")])


def _in_pieces(item):
    """What an item's first event leaves empty, and the events that fill it."""
    if item["type"] == "reasoning":
        added = {"type": "response.reasoning_summary_part.added", "part": {"type": "summary_text", "text": ""}}
        delta = {"type": "response.reasoning_summary_text.delta", "delta": item["summary"][0]["text"]}
        return {"summary": []}, [each | {"summary_index": 0} for each in (added, delta)]
    if item["type"] == "function_call":
        kind = "response.function_call_arguments.delta"
        return {"arguments": ""}, [{"type": kind, "delta": half} for half in halves(item["arguments"])]
    [part] = item["content"]
    field = "refusal" if part["type"] == "refusal" else "text"
    deltas = [{"type": f"response.{part['type']}.delta", "delta": word} for word in words(part[field])]
    done = {"type": f"response.{part['type']}.done", field: part[field]}
    return {"content": []}, [each | {"content_index": 0} for each in (*deltas, done)]
