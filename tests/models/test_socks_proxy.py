"""`ALL_PROXY` may name a SOCKS proxy."""

import asyncio
import contextlib
import socket

import pytest

from agentsd.conversation.message import Message
from agentsd.errors import FieldError
from agentsd.models.base import Prompt
from agentsd.triggers.notify import Notifier

PROMPT = Prompt("Be terse.", (), [Message("user", "Hello.")], ())


@pytest.fixture
def name_proxy(monkeypatch):
    for name in ("no", "http", "https", "all"):
        monkeypatch.delenv(f"{name}_proxy", raising=False)
        monkeypatch.delenv(f"{name.upper()}_PROXY", raising=False)
    return lambda url: monkeypatch.setenv("ALL_PROXY", url)


@pytest.fixture
async def proxied(name_proxy):
    """The ports on this machine to which a SOCKS 5 proxy, named in `ALL_PROXY`, has connected."""
    ports = []

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(65_536):
                writer.write(data)

    async def serve(reader, writer):
        await reader.readexactly(3)
        writer.write(b"\x05\x00")
        request = await reader.readexactly(10)
        assert request[:8] == b"\x05\x01\x00\x01" + socket.inet_aton("127.0.0.1")
        ports.append(int.from_bytes(request[8:]))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", ports[-1])
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as server:
        name_proxy(f"socks5://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        yield ports


@pytest.mark.parametrize("dialect", ["openai", "responses", "anthropic", "gemini", "ollama"])
async def test_a_model_streams_through_it(proxied, reach, dialect):
    provider, chain = reach(dialect)
    pieces = []
    await chain.ask(PROMPT, pieces.append)
    assert pieces == ["[Be", " terse.]", " Hello."] and f":{proxied[0]}" in provider.url


async def test_a_notification_goes_through_it(proxied, provider):
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((notifier := Notifier()).close)
        body = {"model": "a", "messages": [{"role": "user", "content": "Hello."}]}
        assert await notifier.post(f"{provider.url}/chat/completions", body, {}) is None
    assert proxied


async def test_a_kind_of_proxy_that_is_not_known_is_named_without_its_password(name_proxy, chain_of, provider):
    name_proxy("socks4://user:hunter2@127.0.0.1:1080")
    with pytest.raises(FieldError, match=r"proxy.*socks4") as failure:
        chain_of(**provider.settings())
    problem = await Notifier().post(provider.url, {}, {})
    assert "socks4" in problem and "hunter2" not in f"{failure.value} {problem}"
