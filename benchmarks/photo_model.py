"""A model that reads a request of any size without keeping it, thinks, and streams the number of bytes that it got."""

import asyncio
import contextlib
import json
import subprocess
import sys

from wire_formats import format_at, streamed

THINKING_SECONDS = 1


@contextlib.contextmanager
def photo_model():
    """Its URL."""
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def events(path, text):
    if "streamgeneratecontent" not in path:
        return b"".join(event for part in streamed(format_at(path), {"model": "sees"}, [text]) for event in part)
    candidate = {"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP"}
    return f"data: {json.dumps({'candidates': [candidate]})}\n\n".encode()


async def converse(reader, writer):
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError), contextlib.closing(writer):
        while head := (await reader.readuntil(b"\r\n\r\n")).decode().lower():
            size = int(head.split("content-length: ")[1].split()[0])
            for start in range(0, size, 2**18):
                await reader.readexactly(min(2**18, size - start))
            await asyncio.sleep(THINKING_SECONDS)
            body = events(head.split()[1].partition("?")[0], str(size))
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n")
            writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))


async def main():
    server = await asyncio.start_server(converse, "127.0.0.1", 0, backlog=1024, limit=2**18)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
