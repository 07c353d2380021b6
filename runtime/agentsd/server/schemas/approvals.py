"""The schemas of what waits for a person: self-changes and tool calls."""

from datetime import datetime
from typing import Any, Literal

from agentsd.conversation.message import CallState as State
from agentsd.conversation.message import ToolOutcome
from agentsd.server.schemas.common import Omittable, Schema


class Proposal(Schema):
    """A self-change that needs approval. Only a decided one has `by`, `reason` and `decided`."""

    id: str
    agent: str
    key: str
    """The overlay entry that it sets."""
    summary: str
    branch: str
    state: Literal["pending", "stale", "approved", "rejected"]
    """`stale` if its entry has changed since."""
    commit: str
    time: datetime
    action: str | None
    """The meta-tool that made it."""
    conversation: str | None
    turn: str | None
    change: str | None
    """The id of the entry with this value."""
    diff: str
    """A unified diff against what serves. Empty once it is decided."""
    by: Omittable[str]
    reason: Omittable[str]
    decided: Omittable[datetime]


class StoredCall(Schema):
    """A tool call that needs approval."""

    id: str
    agent: str
    conversation: str
    user: str | None
    tool: str
    arguments: dict[str, Any]
    """As the tool gets them. Empty once its conversation is deleted."""
    arguments_text: str
    """The arguments as JSON text, for readers that would round a long number."""
    state: State
    """`stale` if its tool has changed since."""
    commit: str
    by: str | None
    """Who decided it."""
    reason: str
    result: str | None
    """What the tool returned, once it has run."""
    outcome: ToolOutcome | None
    """How it ended, once it has run. `unknown` if it was cut short."""
    blocked: str | None
    """Why it has not run, although it is approved."""
    created: datetime
    expires: datetime
    decided: datetime | None


class ListedCall(StoredCall):
    """A tool call that waits for a person, or did."""

    waits: bool
    """True while its conversation waits, even if it can no longer be approved."""
