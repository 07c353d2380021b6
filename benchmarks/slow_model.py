"""A model that takes a given time to answer, for many callers at once. `/TOOL {json}` becomes that call.

Asked for a stream, it sends `PIECES` pieces, `PAUSE` seconds apart, in the wire format of the request's path.
"""

import asyncio
import contextlib
import json
import subprocess
import sys
import uuid

from wire_formats import format_at, streamed

PIECES, PAUSE, WORD = 200, 0.015, "word "


@contextlib.contextmanager
def slow_model(seconds):
    """The `model` of a base file."""
    with subprocess.Popen([sys.executable, __file__, str(seconds)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield {"name": "openai:slow", "base_url": process.stdout.readline().strip()}
        finally:
            process.terminate()


def answer(messages):
    message, last = {"role": "assistant", "content": messages[0]["content"]}, messages[-1]["content"]
    if last.startswith("/"):
        name, _, arguments = last[1:].partition(" ")
        call = {"id": uuid.uuid4().hex, "type": "function", "function": {"name": name, "arguments": arguments}}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return json.dumps({"id": "reply", "object": "chat.completion", "created": 0, "model": "slow", "choices": [choice]})


async def stream(writer, wire_format, request):
    def send(*events):
        writer.write(b"".join(b"%x\r\n%b\r\n" % (len(event), event) for event in events))

    before, pieces, after = streamed(wire_format, request, [WORD] * PIECES)
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
    send(*before)
    for piece in pieces:
        send(piece)
        await asyncio.sleep(PAUSE)
    send(*after, b"")


async def converse(reader, writer):
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError), contextlib.closing(writer):
        while head := (await reader.readuntil(b"\r\n\r\n")).decode().lower():
            body = json.loads(await reader.readexactly(int(head.split("content-length: ")[1].split()[0])))
            await asyncio.sleep(float(sys.argv[1]))
            if body.get("stream"):
                await stream(writer, format_at(head.split()[1]), body)
                continue
            text = answer(body["messages"])
            head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(text)}"
            writer.write(f"{head}\r\n\r\n{text}".encode())


async def main():
    server = await asyncio.start_server(converse, "127.0.0.1", 0, backlog=1024)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
