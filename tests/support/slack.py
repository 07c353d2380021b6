"""A stand-in for Slack on loopback, which holds an app to the rules that Slack documents."""

import asyncio
import hmac
import itertools
import json
import re
import threading
import time
from urllib.parse import urlencode

import httpx2
from aiohttp import WSMsgType, web

from support.waiting import wait_for

BOT, BOT_TOKEN, APP_TOKEN, SIGNING_SECRET = "UBOT", "xoxb-1-for-tests", "xapp-1-for-tests", "signing-secret-for-tests"
CHANNELS = ("C1", "C2", "D1")
ACK_SECONDS = 3


def signed(body, secret=SIGNING_SECRET, age=0):
    now = str(int(time.time()) - age)
    signature = hmac.new(secret.encode(), f"v0:{now}:{body}".encode(), "sha256").hexdigest()
    return {"X-Slack-Request-Timestamp": now, "X-Slack-Signature": f"v0={signature}"}


class Slack:
    """`posts` are the app's messages, `pings` whom they notified, and `failures` the statuses for its next posts."""

    def __init__(self):
        self.posts, self.ephemeral, self.pings, self.failures, self.sockets = [], [], [], [], []
        self.app_token, self.opened = APP_TOKEN, 0
        self._known, self._tickets, self._acks, self._numbers = set(), set(), set(), itertools.count(1)
        self.may_read, self.answering = True, threading.Event()  # While that is clear, no post is confirmed.
        self.answering.set()
        self._not_before, self._turns = 0, itertools.count()
        self._loop = asyncio.new_event_loop()

    def __enter__(self):
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *_):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(30)

    async def _start(self):
        app = web.Application()
        app.add_routes([web.route("*", "/api/{method}", self._api), web.get("/link", self._link)])
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self._host = f"127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"http://{self._host}/api/"

    def _ts(self):
        return f"{int(time.time())}.{next(self._numbers):06}"

    async def _api(self, request):
        method = request.match_info["method"]
        given = await request.json() if request.content_type == "application/json" else dict(await request.post())
        given |= request.query
        token = self.app_token if method == "apps.connections.open" else BOT_TOKEN
        if request.headers.get("Authorization") != f"Bearer {token}":
            return web.json_response({"ok": False, "error": "invalid_auth"})
        if method == "chat.postMessage" and (self.failures or time.monotonic() < self._not_before):
            status = self.failures.pop(0) if self.failures else 429
            if status != 429:
                return web.Response(status=status, text="<html>")
            self._not_before = time.monotonic() + 1
            return web.json_response({"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": "1"})
        answer = self._answer(method, given)
        if method == "chat.postMessage" and not self.answering.is_set():
            await asyncio.to_thread(self.answering.wait, 60)
        return web.json_response({"ok": False, "error": answer} if isinstance(answer, str) else {"ok": True, **answer})

    def _answer(self, method, given):
        if method == "auth.test":
            return {"user_id": BOT}
        if method == "apps.connections.open":
            self._tickets.add(ticket := self._ts())
            return {"url": f"ws://{self._host}/link?ticket={ticket}"}
        if method in ("conversations.history", "conversations.replies"):
            return self._read(given) if self.may_read else "missing_scope"
        if problem := self._problem(given):
            return problem
        self.pings += re.findall(r"<[!@][^>]+>", given["text"])
        self.pings += (
            re.findall(r"@\w+", given["text"]) if given.get("link_names") or given.get("parse") == "full" else []
        )
        if method == "chat.postMessage":
            self._known.add((given["channel"], ts := self._ts()))
            self.posts.append({**given, "ts": ts})
            return {"channel": given["channel"], "ts": ts}
        if method == "chat.postEphemeral":
            self.ephemeral.append(given)
            return {}
        if method != "chat.update":
            return "unknown_method"
        for post in self.posts:
            if (post["channel"], post["ts"]) == (given["channel"], given["ts"]):
                post.update(given)
                return {}
        return "message_not_found"

    def _read(self, given):
        """One message at a time, since Slack may give fewer than were asked for."""
        here = (
            each
            for each in self.posts
            if (each["channel"], each.get("thread_ts")) == (given["channel"], given.get("ts"))
        )
        later = [each for each in here if float(each["ts"]) > float(given.get("oldest", 0))]
        keys = ("ts", "text", "metadata") if given.get("include_all_metadata") == "1" else ("ts", "text")
        at = int(given.get("cursor", 0))
        page = [{key: each[key] for key in keys if key in each} for each in later[at : at + 1]]
        return {"messages": page, "response_metadata": {"next_cursor": str(at + 1) if later[at + 1 :] else ""}}

    def _problem(self, given):
        if given.get("channel") not in CHANNELS:
            return "channel_not_found"
        if not given.get("text", "").strip():
            return "no_text"
        if len(given["text"]) > 40_000:
            return "msg_too_long"
        if "thread_ts" in given and (given["channel"], given["thread_ts"]) not in self._known:
            return "thread_not_found"
        sections = [block["text"]["text"] for block in given.get("blocks", ()) if block["type"] == "section"]
        return None if all(0 < len(each) <= 3000 for each in sections) else "invalid_blocks"

    async def _link(self, request):
        self._tickets.remove(request.query["ticket"])  # Each is good once.
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello"})
        self.sockets.append(socket)
        self.opened += 1
        try:
            async for message in socket:
                if message.type == WSMsgType.TEXT:
                    self._acks.add(message.json()["envelope_id"])
        finally:
            self.sockets.remove(socket)
        return socket

    def ask_to_reconnect(self):
        self._run(self.sockets[0].send_json({"type": "disconnect", "reason": "refresh_requested"}))

    def send(self, payload, url=None):
        """Sends to a URL, or over each socket in turn. True if it is acknowledged in time."""
        is_click = payload["type"] == "block_actions"
        if url:
            body = urlencode({"payload": json.dumps(payload)}) if is_click else json.dumps(payload)
            answer = httpx2.post(url, content=body, headers=signed(body), timeout=ACK_SECONDS, trust_env=False)
            return answer.status_code == 200
        sockets, id = wait_for(lambda: [*self.sockets]), self._ts()
        envelope = {"type": "interactive" if is_click else "events_api", "envelope_id": id, "payload": payload}
        self._run(sockets[next(self._turns) % len(sockets)].send_json(envelope))
        deadline = time.monotonic() + ACK_SECONDS
        wait_for(lambda: id in self._acks or time.monotonic() > deadline)
        return id in self._acks

    def event(self, **event):
        own = [{"user_id": BOT, "is_bot": True}]
        return {"type": "event_callback", "event_id": f"Ev{next(self._numbers)}", "authorizations": own, "event": event}

    def message(self, text, user="UANN", thread=None, channel="C1", **more):
        """A mention, or in `D1` a direct message."""
        self._known.add((channel, ts := self._ts()))
        kind = {"type": "app_mention", "text": f"<@{BOT}> {text}"}
        kind = {"type": "message", "channel_type": "im", "text": text} if channel == "D1" else kind
        return self.event(
            **kind, user=user, channel=channel, ts=ts, **more, **({"thread_ts": thread} if thread else {})
        )

    def reaction(self, post, name, user):
        item = {"type": "message", "channel": post["channel"], "ts": post["ts"]}
        return self.event(type="reaction_added", user=user, reaction=name, item=item)

    def click(self, post, label, user):
        [button] = [each for each in post["blocks"][-1]["elements"] if each["text"]["text"] == label]
        container = {"type": "message", "channel_id": post["channel"], "message_ts": post["ts"]}
        actions = [{**button, "action_ts": self._ts()}]
        return {"type": "block_actions", "user": {"id": user}, "container": container, "actions": actions}

    def posted(self, count):
        """The last of exactly so many posts."""
        wait_for(lambda: len(self.posts) >= count)
        assert len(self.posts) == count, self.posts
        return self.posts[-1]
