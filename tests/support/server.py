"""The HTTP server in the test's own process."""

import openai

from support.daemon import TOKEN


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
