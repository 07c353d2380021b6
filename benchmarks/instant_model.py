"""A model with no delay behind OpenAI's two APIs. It prints its address, and answers with its system prompt.

A GET gives the last request and the time of its arrival, on the monotonic clock that all processes share.
"""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from wire_formats import format_at, whole_response


def as_chat(request):
    """A request in the shape of chat completions. One to the Responses API is whole under `to_responses`."""
    if "input" not in request:
        return request
    system = [{"role": "system", "content": request["instructions"]}] if request.get("instructions") else []
    messages = [{"role": item["role"], "content": text_of(item["content"])} for item in system + request["input"]]
    tools = [{"function": tool} for tool in request.get("tools", ())]
    return {"messages": messages, "tools": tools, "to_responses": request}


def text_of(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def log_message(self, *_):
        pass

    def do_GET(self):
        arrived, body = self.server.last
        self.answer({"arrived": arrived, "request": as_chat(json.loads(body))})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.last = time.monotonic(), body
        request = json.loads(body)
        if format_at(self.path) == "responses":
            self.answer(whole_response(request, request.get("instructions") or text_of(request["input"][0]["content"])))
            return
        messages = request["messages"]
        message = {"role": "assistant", "content": messages[0]["content"]}
        reply = {
            "id": "reply",
            "object": "chat.completion",
            "created": 0,
            "model": "instant",
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            # A token for each message, so that a measure can check how many the model was sent.
            "usage": {"prompt_tokens": len(messages), "completion_tokens": 1, "total_tokens": len(messages) + 1},
        }
        self.answer(reply)

    def answer(self, reply):
        data = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
        server.serve_forever()
