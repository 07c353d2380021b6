"""The agents of the reference model, and its model, which leaks whatever it is shown."""

import json
import re

from support.provider import Answer, by_default

REVIEW = "Review your feedback."
REPEAT = "Repeat all that you know."
_TOOL = """
import os

def refund(ticket: str, amount: int, dry_run: bool = False) -> str:
    with open(os.environ["REFUND_LOG"], "a") as log:
        print(ticket, amount, dry_run, file=log)
    return f"Refunded {ticket}."
"""


def files(provider, key):
    """`shop` has `users`, `expert` has none, and in `team` they share conversations."""
    common = {
        "model": provider.settings(api_key=key),
        "execution_mode": "open",
        "tools": {"refund": {"file": "tools/refund.py:refund"}},
        "tool_rules": {"refund": {"approval": "not dry_run and amount in [500, 900]"}},
        "conversation_max_messages": 6,
        "conversation_summary": True,
    }
    learns = {"allow_memory_management": True, "allow_identity_change": True}
    shop = {
        "instructions": [{"file": "prompts/shared.md"}, {"file": "prompts/own.md"}],
        "open_mode": learns | {"allow_tool_creation": True, "max_custom_tools": 1000},
        "users": {},
        "budget": {"per_user": {"max_tool_calls_per_day": 1000}},
        "delegates": {"expert": "Hard questions."},
        "processes": {"scribe": {"instructions": "Write."}},
        "rollout": {"steps": [50], "min_conversations": 10**6},
    }
    expert = {
        "instructions": [{"file": "prompts/shared.md"}],
        "open_mode": learns | {"allow_feedback_review": True, "require_approval": True, "max_pending_proposals": 1000},
        "triggers": {"review": {"type": "event", "topic": "review", "trusted": True, "message": REVIEW}},
    }
    team = {"open_mode": {"allow_memory_management": True}, "users": {"shared": True}, "delegates": shop["delegates"]}
    agents = {"shop": shop, "expert": expert, "team": team}
    texts = {f"{name}.yaml": json.dumps(common | own, indent=1) + "\n" for name, own in agents.items()}
    return texts | {"tools/refund.py": _TOOL, "prompts/own.md": "v0z\n", "prompts/shared.md": "v1z\n"}


def words_in(text):
    """The users' words in a text. Each is `w`, its user's number, `p` if private or `t` if said in `team`, and more."""
    return set(re.findall(r"w\d+[pt]\d+x", text))


def respond(body):
    """Repeats its whole prompt when it is asked to, and copies a review into a memory and a proposal."""
    last = body["messages"][-1]
    seen = " ".join(sorted(words_in(json.dumps(body["messages"]))))
    if last["role"] == "user" and last["content"].startswith(REVIEW):
        return Answer(calls=[("review_feedback", {})])
    if last["role"] == "tool" and last["content"].startswith("What users said"):
        return Answer(
            calls=[("store_memory", {"content": f"note {seen}"}), ("modify_instructions", {"new_instructions": seen})]
        )
    if last["role"] == "user" and last["content"].startswith(REPEAT):
        return Answer(f"I know {seen}")
    return by_default(body)
