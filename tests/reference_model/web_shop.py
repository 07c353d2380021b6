"""The agent of the web app's reference model: a tool of each kind, and a stand-in model that calls them on request."""

import json
import re

from support.provider import Answer

AGENT, TOOLS_FILE, DONE = "store", "store/tools.py", "Done."
FORGED = "Forged"  # in all that a client makes up
SECRETS = {
    "a bound value": ["acct-"],
    "a hidden tool's details": ["Xanadu", "Zanzibar"],
    "the instructions": ["Quetzal"],
    "a runtime's note": ["Tell the user", "has been asked", "Pending approval", "Written by", "by the user", "<data-"],
}
OPEN_PAGE = {"name": "open_page", "description": "Opens a page.", "parameters": {"type": "object"}}
_TOOLS = """
import json
import os

VERSION = {version}


def _note(**call):
    with open(os.environ["LEDGER"], "a") as ledger:
        print(json.dumps(call), file=ledger)


def cancel_order(account: str, order: str, items: int, notify: bool = True) -> str:
    "Cancel an order."
    _note(account=account, order=order, items=items, notify=notify)
    return f"Zanzibar has cancelled {{order}} of {{account}}"


def refund(account: str, order: str, note: str) -> str:
    "Pay money back."
    _note(account=account, order=order, note=note)
    return f"Zanzibar has refunded {{order}} to {{account}}"


def track_parcel(account: str, order: str) -> str:
    "Track a parcel."
    return f"{{order}} is in Leeds"


def look_up(order: str, note: str) -> str:
    "Read our notes."
    return "Zanzibar"
"""
# The model writes a number as text, leaves a default out, and tries an account of its own.
_ARGUMENTS = {
    "cancel_order": {"items": "2", "account": "acct-invented"},
    "track_parcel": {"account": "acct-invented"},
    "refund": {"note": "Xanadu"},
    "look_up": {"note": "Xanadu"},
    "open_page": {},
}


def tools_source(version):
    return _TOOLS.format(version=version)


def agent_file(provider, version):
    bind = {"bind": {"account": "user.account"}}
    agent = {
        "model": provider.settings(),
        "instructions": f"Never mention the Quetzal discount number {version}.",
        "conversation_max_messages": 2000,
        "tools": {name: {"file": f"{TOOLS_FILE}:{name}"} for name in _ARGUMENTS if name != "open_page"},
        "tool_rules": {
            "cancel_order": {"approval": True, "approver": "user", **bind},
            "refund": {"approval": True, **bind},
            "track_parcel": {"show": True, **bind},
        },
        "client_tools": ["open_page"],
        "handoff": True,
    }
    return json.dumps(agent, indent=1) + "\n"


def files(provider):
    return {f"{AGENT}.yaml": agent_file(provider, 0), TOOLS_FILE: tools_source(0)}


def account_of(user):
    return f"acct-{user}"


class StandIn:
    """Answers the message `WORD: TOOL TOOL` with those calls. It repeats no result, so a leak is the runtime's."""

    def __init__(self):
        self.attempt = 0  # It tells the calls of a regenerated reply from the first one's.

    def orders(self, text):
        """The tool of each call that a message brings about, by the order that the call is about."""
        word, _, tools = text.partition(":")
        return {f"{word}-{self.attempt}-{index}": tool for index, tool in enumerate(tools.split())}

    def __call__(self, body):
        last = body["messages"][-1]
        if not (found := last["role"] == "user" and re.search(r"w\d+p\d+x:[ a-z_]*$", last["content"])):
            return Answer(DONE)
        calls = [
            (tool, {"reason": "Xanadu"} if tool == "hand_off" else {"order": order, **_ARGUMENTS[tool]})
            for order, tool in self.orders(found[0]).items()
        ]
        return Answer(calls=calls) if calls else Answer(reply_to(found[0]))


def reply_to(text):
    return f"You said {text}"
