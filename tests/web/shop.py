"""A shop's agent with a confirmation, a tool that is shown, one that is not, and one of the page's."""

import json

from support.daemon import CHAT_TOKEN
from support.provider import Answer, by_default

INSTRUCTIONS = "Never mention the Quetzal discount."
OPEN_PAGE = {"name": "open_page", "description": "Opens a page.", "parameters": {"type": "object"}}
FUNCTIONS = [{"type": "function", "function": OPEN_PAGE}]
CANCEL, TRACK, OPEN = '/cancel_order {"order": 7}', '/track_parcel {"order": 7}', '/open_page {"path": "/cart"}'
LOOK_UP = '/look_up {"reason": "Xanadu"}'
FILE = """\
tools:
  cancel_order: {file: "shop/tools.py:cancel_order"}
  track_parcel: {file: "shop/tools.py:track_parcel"}
  look_up: {file: "shop/tools.py:look_up"}
  refund: {file: "shop/tools.py:refund"}
tool_rules:
  cancel_order: {approval: true, approver: user, bind: {account: user.account}}
  track_parcel: {show: true, bind: {account: user.account}}
  refund: {approval: true}
client_tools: [open_page]
handoff: true
"""
_TOOLS = """
import os, time

def cancel_order(account: str, order: int) -> str:
    "Cancel an order."
    with open(LEDGER, "a") as ledger:
        print(account, order, file=ledger)
    return f"order {order} is cancelled"

def track_parcel(account: str, order: int) -> str:
    "Track a parcel."
    while os.path.exists(LEDGER + ".slow"):
        time.sleep(0.02)
    if order < 0:
        raise ValueError(f"no parcel of {account}")
    return "in Leeds"

def look_up(reason: str) -> str:
    "Read our notes."
    return "Zanzibar"

def refund(euros: int) -> str:
    "Pay money back."
    return "refunded"
"""
HIDDEN = ("Quetzal", "Xanadu", "Zanzibar", "acct-", "Tell the user", "has been asked", "Pending approval")


def discreet(body):
    """A model that calls what `/TOOL` names, and repeats no secret."""
    last = body["messages"][-1]
    if (usual := by_default(body)).calls:
        return usual
    if last["role"] == "tool" or "Tell the user" in last["content"]:
        known = ("is cancelled", "declined", "in Leeds", "it is open", "not decided", "changed since", "refunded")
        return Answer(f"Done: {next((each for each in known if each in last['content']), 'that')}.")
    return Answer(f"You said {last['content']}")


class Shop:
    def __init__(self, provider, ledger):
        self.provider, self.ledger = provider, ledger
        provider.respond = discreet

    def files(self, more="", file=FILE, instructions=INSTRUCTIONS):
        base = f"{self.provider.model(max_retries=0)}instructions: {instructions}\n{file}{more}"
        return {"bot.yaml": base, "shop/tools.py": f"LEDGER = {str(self.ledger)!r}\n{_TOOLS}"}

    def write(self, agents, *arguments, **options):
        for path, text in self.files(*arguments, **options).items():
            agents.write(path, text)

    def write_as_a_delegate(self, agents):
        self.write(agents)
        agents.write("orders.yaml", agents.read("bot.yaml"))
        self.write(agents, file="delegates: {orders: Orders.}\n")

    @property
    def cancelled(self):
        return self.ledger.read_text().splitlines() if self.ledger.exists() else []

    @property
    def prompt(self):
        """What the model has seen last, as roles and texts."""
        return [(each["role"], each["content"]) for each in self.provider.requests[-1]["messages"][1:]]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def token_request(user, **more):
    return {"user": user, "metadata": {"account": f"acct-{user}"}, **more}


def events_in(response):
    assert response.status_code == 200, response.text
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]


class Customer:
    """A browser with a user's token, which sends raw requests."""

    def __init__(self, server, token):
        self.server, self.token, self.headers = server, token, bearer(token)

    @classmethod
    async def named(cls, server, user, maker=CHAT_TOKEN, **more):
        made = await server.http.post("/v1/user_tokens", json=token_request(user, **more), headers=bearer(maker))
        return cls(server, made.raise_for_status().json()["token"])

    def post(self, path, headers=None, **body):
        return self.server.http.post(path, json=body, headers=self.headers | (headers or {}))

    def get(self, path="/c", **query):
        return self.server.http.get(f"/v1/agents/bot/conversations{path}", params=query, headers=self.headers)

    async def say(self, text, conversation="c", **body):
        return (await self.server.chat(text, conversation, self.token, **body)).raise_for_status().json()

    async def asked(self, text=CANCEL, conversation="c", **body):
        return (await self.say(text, conversation, **body))["waiting"][0]["id"]

    def confirm(self, call, approved=True, **more):
        return self.post(f"/v1/calls/{call}", approved=approved, **more)

    async def seen(self, path="/c", **query):
        return (await self.get(path, **query)).raise_for_status().json()

    def ai_sdk(self, *messages, **more):
        return self.post("/v1/agents/bot/ai-sdk", id="c", messages=messages, **more)

    def ag_ui(self, *messages, run="run-1", **more):
        return self.post("/v1/agents/bot/ag-ui", threadId="c", runId=run, messages=messages, **more)


def said(text, message_id="m1"):
    """A user's message in the form of both protocols."""
    return {"id": message_id, "role": "user", "parts": [{"type": "text", "text": text}], "content": text}


def text_of(completion):
    completion = completion if isinstance(completion, dict) else completion.raise_for_status().json()
    return completion["choices"][0]["message"]["content"]
