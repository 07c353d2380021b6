"""A streamed reply's pieces are sent at once, or wait for a client that is behind."""

import asyncio
import json
import socket

import uvicorn

from agentsd.conversation.events import Text, TurnEnded
from agentsd.conversation.message import Message
from agentsd.server.protocols.chat_reply import ChatEncoder
from agentsd.server.protocols.stream import TurnStream


async def test_a_client_that_falls_behind_gets_each_piece_once_and_in_order(monkeypatch):
    pieces = [f"{number} {'x' * 20_000}" for number in range(60)]
    half_is_written, at_once = asyncio.Event(), []
    send_at_once = TurnStream._send_at_once
    monkeypatch.setattr(TurnStream, "_send_at_once", lambda *both: at_once.append(send_at_once(*both)) or at_once[-1])

    async def run(events):
        for number, text in enumerate(pieces):
            events.emit(Text, "commit", text)
            await asyncio.sleep(0.002)
            if number == 30:
                half_is_written.set()
        return TurnEnded.of(Message("assistant", "", commit="commit"))

    async def app(scope, receive, send):
        stream = TurnStream(run, ChatEncoder({}, False, False))
        await stream.begin()
        await stream(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as client:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None))
        serving = asyncio.create_task(server.serve([listener]))
        client.connect(listener.getsockname())
        client.sendall(b"GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
        await half_is_written.wait()
        reader, writer = await asyncio.open_connection(sock=client)
        lines = (await reader.read()).splitlines()
        writer.close()
        server.should_exit = True
        await serving
    deltas = [json.loads(line[6:])["choices"][0]["delta"] for line in lines if line.startswith(b"data: {")]
    assert [delta["content"] for delta in deltas if delta.get("content")] == pieces
    assert set(at_once) == {True, False}
