"""Posts a message in Slack once, though Slack has no idempotency key: it looks for what an earlier attempt posted."""

import time
from collections.abc import Mapping
from typing import Any

from agentsd.config.variables import Environment
from agentsd.conversation.slack_thread import SlackThread
from agentsd.store.inbox import Inbox
from agentsd.triggers.active import ActiveTrigger
from agentsd.triggers.slack.connection import SlackFailure, call_api

_CLOCK_SKEW_SECONDS = 300
_MOST_PAGES = 20


async def post_once(
    inbox: Inbox, active: ActiveTrigger, environment: Environment, key: str, to: SlackThread, content: Mapping[str, Any]
) -> str:
    """Posts a message, unless one with this key is there. Returns its place, `CHANNEL:TS`. Raises `SlackFailure`."""
    agent, place = active.handle.name, None
    if noted := await inbox.noted(agent, f"sent:{key}"):
        return noted
    mark = {"event_type": "agentsd_post", "event_payload": {"key": key}}
    if begun := await inbox.noted(agent, f"sending:{key}"):  # A crash or a lost answer may have followed the post.
        place = await _find(active, environment, to, mark, int(begun) - _CLOCK_SKEW_SECONDS)
    else:
        await inbox.note(agent, f"sending:{key}", str(int(time.time())))
    if place is None:
        where = {"channel": to.channel, "thread_ts": to.ts or None}
        posted = await call_api(active.config, environment, "chat_postMessage", **content, **where, metadata=mark)
        place = f"{posted['channel']}:{posted['ts']}"
    await inbox.note(agent, f"sent:{key}", place)
    return place


async def _find(
    active: ActiveTrigger, environment: Environment, thread: SlackThread, mark: Mapping[str, Any], since: int
) -> str | None:
    """The place of the message with this metadata. None if there is none, or the app may not read the channel."""
    method, within = ("conversations_replies", {"ts": thread.ts}) if thread.ts else ("conversations_history", {})
    asked = {"channel": thread.channel, "oldest": str(since), "include_all_metadata": True, **within}
    cursor = None
    for _ in range(_MOST_PAGES):
        try:
            page = await call_api(active.config, environment, method, **asked, cursor=cursor)
        except SlackFailure as failure:
            if failure.may_pass:
                raise
            return None  # A second post is better than none.
        for message in page.get("messages", ()):
            if message.get("metadata") == mark:
                return f"{thread.channel}:{message['ts']}"
        if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
            break
    return None
