"""The three APIs that the benchmarks' models speak, with the events and the fields that the hosted services send."""

import json
import uuid

FORMATS = {"chat": "chat completions", "responses": "Responses", "anthropic": "Anthropic"}
PATHS = {"chat": "/chat/completions", "responses": "/responses", "anthropic": "/messages"}


def format_at(path):
    return next(name for name, end in PATHS.items() if path.endswith(end))


def model_settings(wire_format, name, url):
    """The `model` of a base file that reaches the server at `url`, which ends in /v1."""
    if wire_format == "anthropic":
        return {"name": f"anthropic:{name}", "base_url": url.removesuffix("/v1"), "api_key": "none"}
    options = {"options": {"use_responses_api": True}} if wire_format == "responses" else {}
    return {"name": f"openai:{name}", "base_url": url, **options}


def whole_response(request, text):
    """A reply of the Responses API, which repeats the request's tools."""
    content = [{"type": "output_text", "text": text, "annotations": [], "logprobs": []}]
    message = {"type": "message", "id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "status": "completed"}
    return {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": 0,
        "model": request["model"],
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        "output": [message | {"content": content}],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": request.get("tools", []),
        "usage": {
            "input_tokens": 1,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": 1,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 2,
        },
    }


def streamed(wire_format, request, pieces):
    """The server-sent events before a reply's pieces, those of the pieces, and those after them."""
    parts = {"chat": _chat, "responses": _responses, "anthropic": _anthropic}[wire_format](request, pieces)
    return [[_event(data) for data in part] for part in parts]


def _event(data):
    name = f"event: {data['type']}\n" if isinstance(data, dict) and "type" in data else ""
    return f"{name}data: {data if isinstance(data, str) else json.dumps(data, separators=(',', ':'))}\n\n".encode()


def _padding(number):
    """OpenAI pads each piece with other letters, to hide its length."""
    return {"obfuscation": f"{number * 7919:x}"}


def _chat(request, pieces):
    def chunk(delta, finish=None):
        head = {"id": "reply", "object": "chat.completion.chunk", "created": 0, "model": request["model"]}
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    usage = {"prompt_tokens": 1, "completion_tokens": len(pieces), "total_tokens": len(pieces) + 1}
    return (
        [chunk({"role": "assistant", "content": ""})],
        [chunk({"content": piece}) | _padding(number) for number, piece in enumerate(pieces)],
        [chunk({}, "stop"), chunk({}) | {"choices": [], "usage": usage}, "[DONE]"],
    )


def _responses(request, pieces):
    response = whole_response(request, "".join(pieces))
    begun = response | {"status": "in_progress", "output": [], "usage": None}
    [item] = response["output"]
    [part] = item["content"]
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    events = [
        {"type": "response.created", "response": begun},
        {"type": "response.in_progress", "response": begun},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        {"type": "response.content_part.added", **place, "part": part | {"text": ""}},
        *(
            {"type": "response.output_text.delta", **place, "delta": piece, "logprobs": [], **_padding(number)}
            for number, piece in enumerate(pieces)
        ),
        {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []},
        {"type": "response.content_part.done", **place, "part": part},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response},
    ]
    events = [event | {"sequence_number": number} for number, event in enumerate(events)]
    return events[:4], events[4:-4], events[-4:]


def _anthropic(request, pieces):
    usage = {"input_tokens": 1, "output_tokens": len(pieces)}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": request["model"], "content": []}
    return (
        [
            {"type": "message_start", "message": message | {"stop_reason": None, "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "ping"},
        ],
        [{"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": it}} for it in pieces],
        [
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn", "stop_sequence": None}, "usage": usage},
            {"type": "message_stop"},
        ],
    )
