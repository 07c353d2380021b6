"""The least that a Python service can do for a streamed reply: FastAPI and uvicorn in, aiohttp out, nothing stored.

`relay.py URL FORMAT` speaks that wire format to the model, and chat completions to its caller, as the daemon does.
It parses each event, and prints its address. uvicorn takes uvloop and httptools by itself, as the daemon does.
"""

import contextlib
import json
import socket
import sys

import aiohttp
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse
from wire_formats import PATHS

HEAD = {"id": "reply", "object": "chat.completion.chunk", "created": 0, "model": "slow"}


def chunk(text):
    return {**HEAD, "choices": [{"index": 0, "delta": {"content": text}, "finish_reason": None}]}


AS_CHUNK = {
    "chat": lambda event: event,
    "responses": lambda event: event["type"] == "response.output_text.delta" and chunk(event["delta"]),
    "anthropic": lambda event: event["type"] == "content_block_delta" and chunk(event["delta"]["text"]),
}


@contextlib.asynccontextmanager
async def lifespan(_):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield {"session": session}


app = FastAPI(lifespan=lifespan)


@app.post("/v1/chat/completions")
async def complete(request: Request):
    body = await request.json()
    url, as_chunk = sys.argv[1] + PATHS[sys.argv[2]], AS_CHUNK[sys.argv[2]]

    async def events():
        async with request.state.session.post(url, json=body) as response:
            async for line in response.content:
                if line.startswith(b"data: {") and (data := as_chunk(json.loads(line[6:]))):
                    yield f"data: {json.dumps(data)}\n\n"
        yield "data: [DONE]\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
