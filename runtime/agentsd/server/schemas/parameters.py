"""What each operation's path and query parameters mean, and which headers it reads."""

from typing import Any

from agentsd.triggers.notify import CHAIN_HEADER

_AGENT = "/api/agents/{name}"

_USUAL_MEANINGS = {
    "name": "The agent's name. A child's is PARENT.CHILD.",
    "agent": "Keeps to this agent.",
    "conversation": "The conversation's id as it is listed. A chat token's begin with `chat:`.",
    "user": "The user's id.",
    "revision": "A commit's id, whole or abbreviated, or another name that git knows it by.",
    "digest": "The image's `digest`, from a message's `images`.",
    "memory_id": "The memory's `id`.",
    "proposal": "The proposal's `id`.",
    "call": "The call's `id`.",
    "token": "The token's name, and not its secret.",
    "topic": "The topic: 1 to 100 letters, digits, `_`, `.`, `:` or `-`.",
    "limit": "The most entries to return.",
    "offset": "How many entries to skip.",
    "defaults": "`false` leaves out every value that is the default.",
    "side": "`stable` is what customers get outside a rollout's share. `files` includes what is held.",
    "decided": "Also lists the latest that were decided, before those that wait.",
}
_MEANINGS = {
    "POST /hooks/{agent}/{trigger}": {"agent": _USUAL_MEANINGS["name"], "trigger": "The name of its webhook trigger."},
    f"GET {_AGENT}/commits": {"since": "Keeps to the commits made at or after this Unix time."},
    f"GET {_AGENT}/activity": {"seconds": "How far to look back. That time is split into 60 equal spans."},
    f"GET {_AGENT}/conversations": {
        "query": "Words to find in the messages, best match first. Without any, the newest come first.",
        "prefix": "Searches as one types: the last word may be unfinished, and part of an id or a user's id matches.",
        "rated": "`bad` keeps to the conversations with a rating below 0.5.",
    },
    f"GET {_AGENT}/conversations/{{conversation}}": {
        "after": "Begins after the message with this `seq`. Send the last page's `next`.",
        "limit": "The most messages to return.",
        "allow_empty": "Answers with an empty page, and not 404, if the conversation is not stored.",
    },
    f"GET {_AGENT}/memories": {
        "query": "What to find, by words and with `embeddings` by meaning. Without it, the newest come first.",
        "prefix": "Searches as one types: the last word may be unfinished.",
    },
    "GET /api/events": {
        "agent": "Keeps to this agent and its children.",
        "after": "Begins after the entry with this `id`. Without it, the latest entries are returned.",
        "wait": "Seconds to wait for an entry, if there is none yet.",
    },
    "GET /api/users": {"query": "Keeps to the users whose id contains this, whatever its case."},
    "GET /api/users/{user}": {"brief": "Gives the memories and a preview of each conversation, and not the export."},
    "GET /api/sync": {"fetch": "Waits for a fetch of the followed remote first."},
    "GET /api/revisions/{revision}": {"fetch": "Starts a fetch of the followed remote if the commit is pending."},
}

_USER = {
    "X-User-Id": "The user that the caller vouches for. It must agree with the body's `user`.",
    "X-OpenWebUI-User-Id": "Open WebUI's name for `X-User-Id`.",
}
_DELIVERY = {
    "webhook-id": "The delivery's id, by which a repeat is dropped. A Standard Webhooks signature covers it.",
    "X-GitHub-Delivery": "The delivery's id, if there is no `webhook-id`.",
    "Idempotency-Key": "The delivery's id, if neither of those is given.",
}
_CHAIN = {CHAIN_HEADER: "The triggers that led here. A `notify` request sends it, so that a loop is noticed."}
_SIGNATURE = {
    "X-Hub-Signature-256": "GitHub's signature of the body with the secret. A bearer token can stand in for it.",
    "webhook-signature": "The Standard Webhooks signature of the body with the secret.",
    "webhook-timestamp": "The Unix time that `webhook-signature` covers.",
}
_HEADERS = {
    "POST /v1/chat/completions": {
        "X-Conversation-Id": "The conversation whose history the server holds. Without it, nothing is stored.",
        "Idempotency-Key": "A repeat with this key gets the first answer, or takes up the turn where it failed.",
        "X-Agentsd-Task": "Any value marks a request for a title or tags: nothing is stored, and no tool is offered.",
        "X-Agentsd-Revision": "`candidate` asks for the candidate of a rollout. It needs an operator's token.",
        **_USER,
        "X-OpenWebUI-Chat-Id": "Open WebUI's name for `X-Conversation-Id`. A temporary chat's id is ignored.",
        "X-OpenWebUI-Task": "Open WebUI's name for `X-Agentsd-Task`.",
        "X-OpenWebUI-User-Name": "The user's attribute `name`, percent-encoded.",
        "X-OpenWebUI-User-Email": "The user's attribute `email`, percent-encoded.",
        "X-OpenWebUI-User-Role": "The user's attribute `role`, percent-encoded.",
    },
    "POST /v1/feedback": _USER,
    "POST /api/events/{topic}": _DELIVERY | _CHAIN,
    "POST /hooks/{agent}/{trigger}": {
        **_SIGNATURE,
        **_DELIVERY,
        **_CHAIN,
        "X-GitHub-Event": "The kind of event, which the agent is told. `ping` starts no turn.",
    },
    "POST /hooks/git": {
        **_SIGNATURE,
        "webhook-id": "The id that `webhook-signature` covers.",
        "X-Gitlab-Token": "The secret itself, as GitLab sends it.",
    },
}

RAW_BODIES = {
    "POST /hooks/{agent}/{trigger}": "The payload, which the agent reads as text. A form becomes JSON.",
    "POST /api/events/{topic}": "The payload, which the agents read as text.",
}
"""The operations that take a body of any media type."""


def describe_parameters(operation: str, declared: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The parameters that FastAPI found for an operation, each with its meaning, and then its headers."""
    meanings = _USUAL_MEANINGS | _MEANINGS.get(operation, {})
    explained = [{"description": meanings.get(each["name"], "")} | each for each in declared]
    return explained + [
        {"name": name, "in": "header", "required": False, "description": meaning, "schema": {"type": "string"}}
        for name, meaning in _HEADERS.get(operation, {}).items()
    ]
