"""A shop's page on each real client. After each command it gives what it shows, in one form for all."""

import json
import shutil
import subprocess
import threading
from pathlib import Path

import httpx2
import openai
import pytest

from web.shop import FUNCTIONS

NPM = Path(__file__).parents[1] / "npm"


class NodePage:
    """`page.mjs`, on `Chat` from `@ai-sdk/react` or on `@ag-ui/client`."""

    def __init__(self, protocol):
        if not (shutil.which("node") and (NPM / "node_modules/@ag-ui").exists()):
            pytest.skip("needs npm's clients")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._node = subprocess.Popen(["node", NPM / "page.mjs", protocol], text=True, **pipes)

    def __call__(self, command, argument=None):
        print(json.dumps([command, argument]), file=self._node.stdin, flush=True)
        return json.loads(self._node.stdout.readline())

    def close(self):
        self._node.kill()
        self._node.communicate()


class OpenAiPage:
    """Python's `openai`, which keeps the history and sends all of it. It learns of tools from the conversation."""

    def __init__(self):
        self.place, self.history, self.opened, self.waiting = {}, [], [], []
        self.http, self.failed, self.last_event, self.id = (
            httpx2.Client(verify=False, trust_env=False),
            False,
            None,
            None,
        )

    def __call__(self, command, argument=None):
        getattr(self, f"_{command}")(*[] if argument is None else [argument])
        texts = [[each["role"], each["content"]] for each in self.history if each["role"] != "tool" and each["content"]]
        parts = (part for each in self._stored()["messages"] for part in each["parts"] if part["type"] == "tool")
        tools = [
            [it["name"], it.get("arguments", {}), it.get("result", ""), it["state"] not in ("running", "waiting")]
            for it in parts
        ]
        shown = {"texts": texts, "tools": tools, "asked": [each["arguments"] for each in self.waiting]}
        return shown | {"id": self.id, "failed": self.failed, "opened": self.opened, "last_event": self.last_event}

    def close(self):
        self.http.close()

    def _move(self, place):
        self.place |= place
        self.sdk = openai.OpenAI(
            base_url=f"{self.place['url']}/v1", api_key=self.place["token"], http_client=self.http, max_retries=0
        )

    def _stored(self):
        try:
            return self.sdk.get("/agents/bot/conversations/chat-1", cast_to=object)
        except openai.NotFoundError:
            return {"messages": []}

    def _complete(self):
        options = {"stream": True, "tools": FUNCTIONS, "extra_headers": {"X-Conversation-Id": "chat-1"}}
        self._read(lambda: self.sdk.chat.completions.create(model="bot", messages=self.history, **options))

    def _read(self, send):
        reply, self.failed = {"role": "assistant", "content": "", "tool_calls": []}, False
        try:
            for chunk in send():
                [choice] = chunk.choices
                reply["content"] += choice.delta.content or ""
                reply["tool_calls"] += [each.model_dump() for each in choice.delta.tool_calls or ()]
                self.last_event, self.id, self.waiting = choice.finish_reason, chunk.id, getattr(chunk, "waiting", [])
        except openai.APIError:
            self.failed, self.last_event = True, "error"
            return
        self.history.append(reply)
        for call in reply["tool_calls"]:
            self.opened.append(json.loads(call["function"]["arguments"])["path"])
            self.history.append({"role": "tool", "tool_call_id": call["id"], "content": "it is open"})
        if reply["tool_calls"]:
            self._complete()

    def _say(self, text):
        self.history.append({"role": "user", "content": text})
        self._complete()

    def _back(self):
        while (last := self.history.pop())["role"] != "user":
            pass
        return last["content"]

    def _regenerate(self):
        self._say(self._back())

    def _edit(self, text):
        self._back()
        self._say(text)

    def _confirm(self, approved):
        chunk, body = openai.types.chat.ChatCompletionChunk, {"approved": approved, "stream": True}
        options = {"cast_to": chunk, "stream": True, "stream_cls": openai.Stream[chunk]}
        self._read(lambda: self.sdk.post(f"/calls/{self.waiting[0]['id']}", body=body, **options))

    def _reload(self):
        stored = self._stored()
        self.history = [{"role": each["role"], "content": each["content"]} for each in stored["messages"]]
        self.waiting = stored["waiting"]

    def _begin(self, text):
        self._running = threading.Thread(target=self._say, args=(text,))
        self._running.start()

    def _finish(self):
        self._running.join()

    def _look(self):
        pass

    def _stop(self):
        self.sdk.post("/agents/bot/stop", body={"conversation": "chat-1"}, cast_to=object)
        self._finish()


def page_on(client):
    return OpenAiPage() if client == "openai" else NodePage(client)
