"""A stand-in for a model behind OpenAI's chat API. Like a real provider, it refuses a malformed history."""

import contextlib
import itertools
import json
import re
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ids = itertools.count()


@dataclass
class Answer:
    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments), with the arguments a dict or raw text
    status: int = 200
    finish: str | None = None
    wait: threading.Event | None = None  # held back until this is set
    cut: bool = False  # the connection closes in the middle of the reply
    unfinished: bool = False  # the stream ends in good order, but before the model has


def malformed(body):
    """Why a provider would refuse this request, if it would."""
    open_calls = set()
    for index, message in enumerate(body["messages"]):
        role = message["role"]
        if role == "tool":
            if message.get("tool_call_id") not in open_calls:
                return f"messages[{index}] is a tool result that answers no open call"
            open_calls.remove(message["tool_call_id"])
        elif open_calls:
            return f"messages[{index}] comes before the results of {sorted(open_calls)}"
        if not message.get("content") and not message.get("tool_calls"):
            return f"messages[{index}] is empty"
        for each in message.get("tool_calls") or ():
            open_calls.add(each["id"])
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", each["function"]["name"]):
                return f"messages[{index}] calls a tool by a name that no tool can have"
            try:
                json.loads(each["function"]["arguments"])
            except ValueError:
                return f"messages[{index}] has arguments that are not JSON"
    if open_calls or body["messages"][-1]["role"] not in ("user", "tool"):
        return "the last message must be a user's, or the last of the tool results"
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
    if len(set(names)) < len(names) or not all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names):
        return "tool names must be unique and match ^[A-Za-z0-9_-]{1,64}$"
    return None


def system_prompt(body):
    return "".join(message["content"] for message in body["messages"] if message["role"] == "system")


def tool_names(body):
    return [tool["function"]["name"] for tool in body.get("tools", ())]


def by_default(body):
    """Each line `/TOOL {json}` becomes a call. Anything else is answered with the prompt and the last message."""
    last = body["messages"][-1]
    calls = re.findall(r"^/([\w-]+) ?(.*)$", last["content"], re.MULTILINE) if last["role"] == "user" else []
    if calls:
        return Answer(calls=[(name, arguments or "{}") for name, arguments in calls])
    return Answer(f"[{system_prompt(body)}] {last['content']}")


class Provider:
    """`script` holds the next answers; after them `respond(body)` decides. `requests` has every body it accepted."""

    def __init__(self):
        self.requests, self.headers, self.refused = [], [], []
        self.script, self.respond = deque(), by_default
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def model(self, **settings):
        """The `model:` line of a base file."""
        return f"model: {json.dumps({'name': 'openai:stand-in', 'base_url': self.url, **settings})}\n"


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def finish(self):
        with contextlib.suppress(ConnectionError):
            super().finish()

    def do_POST(self):
        provider = self.server.provider
        length = int(self.headers["Content-Length"])
        if len(data := self.rfile.read(length)) < length:
            raise ConnectionError("the client left in mid-request")
        body = json.loads(data)
        if problem := malformed(body):
            provider.refused.append(problem)
            return self._send(400, json.dumps({"error": {"message": problem}}))
        provider.headers.append(self.headers)
        provider.requests.append(body)
        answer = provider.script.popleft() if provider.script else provider.respond(body)
        if answer.wait:
            answer.wait.wait(60)
        if answer.status != 200:
            return self._send(answer.status, json.dumps({"error": {"message": answer.text or "the stand-in failed"}}))
        if body.get("stream"):
            events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in _chunks(answer)) + "data: [DONE]\n\n"
            return self._send(200, events, "text/event-stream", answer.cut)
        message = {"role": "assistant", "content": answer.text or None, "tool_calls": _calls(answer) or None}
        return self._send(200, json.dumps(_reply("message", message, _finish(answer)) | _USAGE), cut=answer.cut)

    def _send(self, status, text, kind="application/json", cut=False):
        data = text.encode()
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(data), "retry-after-ms": 1}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if cut else data)
        self.close_connection |= cut


_USAGE = {"usage": {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}}


def _calls(answer):
    return [
        {
            "index": index,
            "id": f"call_{next(_ids)}",
            "type": "function",
            "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
        }
        for index, (name, given) in enumerate(answer.calls)
    ]


def _finish(answer):
    return answer.finish or ("tool_calls" if answer.calls else "stop")


def _reply(key, message, finish=None):
    kind = "chat.completion" if key == "message" else "chat.completion.chunk"
    choice = {"index": 0, key: message, "finish_reason": finish}
    return {"id": "reply", "object": kind, "created": 0, "model": "stand-in", "choices": [choice]}


def _chunks(answer):
    yield _reply("delta", {"role": "assistant", "content": ""})
    for word in re.findall(r"\s*\S+|\s+", answer.text):
        yield _reply("delta", {"content": word})
    for each in _calls(answer):
        yield _reply("delta", {"tool_calls": [each]})
    if answer.unfinished:
        return
    yield _reply("delta", {}, _finish(answer))
    yield _reply("delta", {}) | {"choices": []} | _USAGE
