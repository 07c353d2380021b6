"""A provider that signs its reasoning against the prompt, the tools and all that came before."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agent.sample_tools import section
from agentsd import Runtime
from support.directory import OPEN, call, modify
from support.waiting import until


def blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def signature(body, upto):
    before = [[block.get("text") or block["type"] for block in blocks(message)] for message in body["messages"][:upto]]
    return hashlib.sha256(json.dumps([body.get("system"), body.get("tools"), before]).encode()).hexdigest()


def thoughts(body):
    return [(i, block) for i, m in enumerate(body["messages"]) for block in blocks(m) if block["type"] == "thinking"]


def answer(body):
    last = blocks(body["messages"][-1])[-1].get("text", "")
    content = [{"type": "thinking", "thinking": "Hm.", "signature": signature(body, None)}]
    if last.startswith("/"):
        name, arguments = last[1:].split(" ", 1)
        use = {"type": "tool_use", "id": f"toolu_{len(body['messages'])}", "name": name, "input": json.loads(arguments)}
        content.append(use)
    else:
        content.append({"type": "text", "text": "Done."})
    why, usage = "tool_use" if last.startswith("/") else "end_turn", {"input_tokens": 7, "output_tokens": 3}
    head = {"id": "msg", "type": "message", "role": "assistant", "model": "stand-in"}
    return head | {"content": content, "stop_reason": why, "usage": usage}


def events(message):
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        parts = [key for key in ("thinking", "signature", "text") if key in block]
        empty, deltas = dict.fromkeys(parts, ""), [{"type": f"{key}_delta", key: block[key]} for key in parts]
        if "input" in block:
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]}
    yield {"type": "message_stop"}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.thoughts_seen.append(len(thoughts(body)))
        status, kind, text = 200, "application/json", json.dumps(answer(body))
        if any(block["signature"] != signature(body, index) for index, block in thoughts(body)):
            status, text = 400, json.dumps({"type": "error", "error": {"message": "invalid signature"}})
        elif body.get("stream"):
            kind = "text/event-stream"
            text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events(answer(body)))
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())


@pytest.fixture
def signer():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        model = {"name": "anthropic:stand-in", "base_url": f"http://127.0.0.1:{server.server_port}", "api_key": "k"}
        server.model, server.thoughts_seen = f"model: {json.dumps(model)}\n", []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("streaming", [False, True])
async def test_blocks_go_back_until_the_prompt_or_the_tools_change(agents, start, signer, streaming):
    agents.write("bot.yaml", signer.model + OPEN + section("add"))
    process = (await start())["bot"]

    async def thoughts_sent(text):
        signer.thoughts_seen.clear()
        reply = "".join([p async for p in process.stream(text)]) if streaming else (await process.send(text)).text
        assert reply == "Done."
        return signer.thoughts_seen

    assert await thoughts_sent(call("add", a=1, b=2)) == [0, 1]
    assert await thoughts_sent(modify("Be kind.")) == [2, 0]
    assert await thoughts_sent("Hello.") == [1]
    assert await process.rollback() == "Rebuild successful"
    assert await thoughts_sent("Hello.") == [0]
    agents.write("bot.yaml", signer.model + OPEN + section("add", "subtract"))
    await until(lambda: "subtract" in process.config.tools)
    assert await thoughts_sent("Hello.") == [0]
    process.context["shift"] = "night"
    assert await thoughts_sent("Hello.") == [0]
    assert await thoughts_sent("Hello.") == [1]


async def test_blocks_outlive_a_restart_but_not_a_move_of_the_window(agents, signer):
    agents.write("bot.yaml", signer.model + "conversation_max_messages: 4\n")
    for _ in range(2):
        async with Runtime(agents.path) as runtime:
            await runtime["bot"].send("Go on.")
            if len(signer.thoughts_seen) > 1:
                await runtime["bot"].send("Go on.")
    assert signer.thoughts_seen == [0, 1, 0]
