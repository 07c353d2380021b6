import contextlib

import httpx2
import openai
import pytest

from agentsd.server.listener import bind, serving
from support.daemon import CHAT_TOKEN, TOKEN


class Server:
    def __init__(self, runtime, url, http):
        self.runtime, self.url, self.http = runtime, url, http

    def sdk(self, token=TOKEN, **options):
        return openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key=token, http_client=self.http, **options)

    async def chat(self, text, conversation="default", token=TOKEN, headers=None, model="bot", **body):
        messages = [{"role": "user", "content": text}] if isinstance(text, str) else text
        sent = {"Authorization": f"Bearer {token}", **({"X-Conversation-Id": conversation} if conversation else {})}
        body = {"model": model, "messages": messages, **body}
        return await self.http.post("/v1/chat/completions", json=body, headers=sent | (headers or {}))

    async def stored(self, conversation="default"):
        return [message["content"] for message in await self.runtime["bot"].messages(conversation)]


@pytest.fixture
async def serve(start):
    """`await serve()` gives the real HTTP server, in this process, on a free port."""
    async with contextlib.AsyncExitStack() as stack:

        async def serve(**settings):
            runtime = await start(**{"port": 0, "token": TOKEN, "chat_token": CHAT_TOKEN} | settings)
            listener = stack.enter_context(bind(runtime.host.settings))
            url = await stack.enter_async_context(serving(runtime.host, listener))
            headers = {"Authorization": f"Bearer {TOKEN}"}
            http = httpx2.AsyncClient(base_url=url, headers=headers, timeout=60, verify=False, trust_env=False)
            return Server(runtime, url, await stack.enter_async_context(http))

        yield serve
