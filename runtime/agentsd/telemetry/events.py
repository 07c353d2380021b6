"""Events, and the bus that passes them to listeners."""

import logging
import traceback
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

log = logging.getLogger(__name__)

ROUTINE = ("turn", "turn_refused", "tool_call", "tool_failed", "mission_judged", "handoff_message")
"""The kinds of event that only the journal shows."""

KINDS = (
    *("start", "reload", "remove", "self_change", "rollback", "promote", "rename", "record"),
    *("rejected", "refused", "waiting", "ignored", "warning", "mcp_down", "mcp_up", "sync_failed", "synced"),
    *("node_lost", "worker_failed", "indexing", "wiping", "summary_failed", "feedback"),
    *("rollout_began", "rollout_step", "rollout_finished", "rollout_aborted"),
    *("call_pending", "call_approved", "call_rejected", "call_expired", "call_stale", "call_blocked"),
    *("confirmation_asked", "handed_off", "taken_over", "handed_back"),
    *("state_set_aside", "question_withdrawn"),
    *("exported", "backup", "memory_deleted"),
    *("erased", "token", "rotated", "rotation_failed"),
    *("proposed", "proposal_approved", "proposal_rejected", "deleted"),
    *("turn_failed", "suspended", "resumed", "mission_met", "trigger_dropped", "notify_failed", "sign_in"),
    *ROUTINE,
)

DATABASE = "(database)"
"""It stands in the place of an agent's name, in the events of the database itself."""

ADOPTED = "adopted"
"""A kind for a node's log alone. The node that made the change has told the journal and the triggers."""

CHAIN: ContextVar[tuple[str, ...]] = ContextVar("chain", default=())
"""The triggers, as agent/trigger, that led to what is running."""

OWNER: ContextVar[str | None] = ContextVar("owner", default=None)
"""The user whose turn is running. An event that names a conversation names that user too, so that it can be erased."""

ABOUT_A_USER = "(about a user)"
"""What is left of a message that may have quoted a user."""

_FREE_OF_USERS = (
    *("turn", "tool_call", "feedback", "exported"),
    *("call_pending", "call_approved", "call_expired", "call_stale"),
)


@dataclass(frozen=True)
class Event:
    """Something that happened to an agent, such as a reload, a turn or a failure."""

    agent: str
    kind: str
    message: str
    commit: str | None = None
    data: Mapping[str, Any] = field(default_factory=dict)
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
    chain: tuple[str, ...] = field(default_factory=CHAIN.get)

    def as_dict(self) -> dict[str, Any]:
        """The event as JSON data, without its chain of triggers."""
        plain = {name: getattr(self, name) for name in ("agent", "kind", "message", "commit")}
        return {"time": self.time.isoformat(timespec="milliseconds"), **plain, "data": dict(self.data)}


Listener = Callable[[Event], None]


class Events:
    """The event bus. Listeners are called on the event loop and must return at once."""

    def __init__(self) -> None:
        self._listeners: list[Listener] = []
        self.scrub: Callable[[str], str] = str  # takes the known secrets out of a text

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Adds a listener, and returns the function that removes it."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def publish(self, event: Event) -> None:
        """Passes an event to every listener, with the known secrets removed. A listener's error is only logged."""
        data = {key: self._scrubbed(value) for key, value in event.data.items()}
        if "conversation" in data and (user := OWNER.get()):
            data.setdefault("user", user)
        event = replace(event, message=self.scrub(event.message), data=data)
        for listener in list(self._listeners):
            try:
                listener(event)
            except (Exception, SystemExit):  # noqa: BLE001 - what has happened must not be reported as failed
                trace = self.scrub(traceback.format_exc().rstrip())
                log.error("a listener failed on a %s event\n%s", event.kind, trace)

    def _scrubbed(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._scrubbed(each) for each in value]
        return self.scrub(value) if isinstance(value, str) else value


def without_user(kind: str, message: str, data: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """An event's message and data, less the ids of its user and conversation, and any words that may be the user's."""
    if "user" not in data:
        return message, dict(data)
    kept = {key: value for key, value in data.items() if key not in ("user", "conversation")}
    return message if kind in _FREE_OF_USERS else ABOUT_A_USER, kept
