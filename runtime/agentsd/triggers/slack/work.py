"""`SlackWork`: what a Slack trigger stores in the inbox, and how it is read from Slack's payloads."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from agentsd.errors import InvalidInput
from agentsd.store.inbox import LANE

APPROVE, REJECT = "agentsd_approve", "agentsd_reject"
_SCORES = {"+1": 1.0, "thumbsup": 1.0, "-1": 0.0, "thumbsdown": 0.0}
_WRITTEN_BY_A_PERSON = (None, "file_share", "thread_broadcast")
_ID, _TS, _WORD = r"[A-Z0-9]{1,40}", r"[0-9]{1,20}\.[0-9]{1,20}", r"[A-Za-z0-9]{1,60}"


@dataclass(frozen=True)
class SlackWork:
    """One thing to do. Its fields are a stored format."""

    kind: Literal["message", "click", "reaction", "post"]
    channel: str
    ts: str  # of the thread, or of the message that was clicked or rated; empty for a post that begins a thread
    user: str | None = None  # whose erasure drops it
    call: str | None = None  # that is decided, or that a post asks about
    approved: bool = False
    has_buttons: bool = False
    score: float = 0
    reply: str | None = None  # the id of the reply that is posted
    commit: str | None = None  # that wrote it
    source: str | None = None  # the conversation whose waiting calls follow it into the thread

    def lane(self, trigger: str) -> str:
        """Its queue in the inbox. No thread waits for another, and no click or post for a turn."""
        return LANE.join([trigger, self.kind, self.channel, self.ts])


Arrival = tuple[SlackWork, str, str]
"""The work, the key that tells it from a duplicate, and its text."""


def read_payload(payload: Any) -> Arrival | None:
    """What an event or a click asks for, or None if it asks for nothing. Raises `InvalidInput`."""
    try:
        if payload["type"] == "block_actions":
            return _click(payload)
        if payload["type"] != "event_callback":
            return None
        return _reaction(payload) if payload["event"]["type"] == "reaction_added" else _message(payload)
    except (LookupError, TypeError, AttributeError):
        raise InvalidInput("this is not an event or a click as Slack sends them") from None


def _message(payload: Mapping[str, Any]) -> Arrival | None:
    event = payload["event"]
    is_for_us = event["type"] == "app_mention" or (event["type"], event.get("channel_type")) == ("message", "im")
    if not is_for_us or event.get("bot_id") or event.get("subtype") not in _WRITTEN_BY_A_PERSON:
        return None
    text = event.get("text") or ""
    for own in (each["user_id"] for each in payload.get("authorizations", ()) if each.get("is_bot")):
        if event["user"] == own:
            return None
        text = text.strip().removeprefix(f"<@{own}>")
    text = text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()
    if event.get("files"):
        text += "\n\n(Files are attached in Slack, which you can't read.)"
    ts = _checked(_TS, event["ts"])
    thread = _checked(_TS, event.get("thread_ts") or ts)
    work = SlackWork("message", _checked(_ID, event["channel"]), thread, _checked(_ID, event["user"]))
    # One message can come under two event ids, but has one `ts`.
    return work, ts, text.strip() or "(A mention, with no words.)"


def _reaction(payload: Mapping[str, Any]) -> Arrival | None:
    event, item = payload["event"], payload["event"]["item"]
    score = _SCORES.get(event["reaction"].partition("::")[0])  # A skin tone may follow.
    if score is None or item["type"] != "message":
        return None
    where = _checked(_ID, item["channel"]), _checked(_TS, item["ts"])
    work = SlackWork("reaction", *where, _checked(_ID, event["user"]), score=score)
    return work, _checked(_WORD, payload["event_id"]), ""


def _click(payload: Mapping[str, Any]) -> Arrival | None:
    action, container = payload["actions"][0], payload["container"]
    if action["action_id"] not in (APPROVE, REJECT):
        return None
    where = _checked(_ID, container["channel_id"]), _checked(_TS, container["message_ts"])
    user, call = _checked(_ID, payload["user"]["id"]), _checked(_WORD, action["value"])
    work = SlackWork("click", *where, user, call, approved=action["action_id"] == APPROVE)
    return work, _checked(_TS, action["action_ts"]), ""


def _checked(pattern: str, value: str) -> str:
    if not re.fullmatch(pattern, value):
        raise InvalidInput("an id in this payload is not as Slack writes them")
    return value
