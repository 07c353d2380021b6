"""What each operation answers when it succeeds."""

from dataclasses import dataclass, field
from typing import Any

from agentsd.changes.change import Outcome
from agentsd.config.schema import ProcessConfig
from agentsd.server.schemas import (
    agents,
    approvals,
    chat,
    checks,
    conversations,
    deployment,
    history,
    journal,
    rollouts,
    users,
)
from agentsd.server.schemas.common import Error

JSON, EVENTS = "application/json", "text/event-stream"
_AGENT = "/api/agents/{name}"
_STREAM = "Events whose `data` each fit the schema, and then `data: [DONE]`. An `Error` event ends the work."
_TOTAL = {"X-Total-Count": {"description": "How many entries there are on all pages.", "schema": {"type": "integer"}}}


@dataclass(frozen=True)
class Success:
    """An operation's successful response."""

    content: dict[str, Any]  # by media type: the type of the body or of each event, or None for raw bytes
    description: str
    status: int = 200
    headers: dict[str, Any] = field(default_factory=dict)


def _json(body: Any, description: str = "Success.", status: int = 200) -> Success:
    return Success({JSON: body}, description, status)


def _page(body: Any) -> Success:
    return Success({JSON: body}, "One page of the list.", headers=_TOTAL)


def _stream(event: Any) -> Success:
    return Success({EVENTS: event | Error}, _STREAM)


RESPONSES: dict[str, Success] = {
    "GET /healthz": _json(deployment.Probe),
    "GET /readyz": _json(deployment.Probe),
    "GET /metrics": Success({"text/plain": str}, "Prometheus's text format, version 0.0.4."),
    "POST /hooks/git": _json(deployment.PushReceipt, status=202),
    "POST /hooks/{agent}/{trigger}": _json(deployment.DeliveryReceipt, status=202),
    "GET /v1/models": _json(chat.ModelList),
    "GET /v1/models/{name}": _json(chat.Model),
    "POST /v1/chat/completions": Success(
        {JSON: chat.ChatCompletion, EVENTS: chat.ChatChunk | Error}, f"The whole reply. With `stream`: {_STREAM}"
    ),
    "POST /v1/feedback": _json(rollouts.RatingReceipt),
    "POST /api/session": _json(deployment.BrowserPass),
    "GET /api/me": _json(deployment.Identity),
    "GET /api/openapi.json": _json(dict[str, Any], "An OpenAPI 3.1 document."),
    "GET /api/agents": _json(list[agents.AgentStatus]),
    f"GET {_AGENT}": _json(agents.AgentStatus),
    f"GET {_AGENT}/sides": _json(agents.Sides),
    f"GET {_AGENT}/config": _json(
        ProcessConfig, "Every key, with defaults filled in unless they are left out. `${VAR}` stays as it is written."
    ),
    f"GET {_AGENT}/diff": _json(agents.OverlayDiff),
    f"GET {_AGENT}/fields": _json(list[agents.ConfigField]),
    f"GET {_AGENT}/knowledge": _json(list[agents.KnowledgePage]),
    f"POST {_AGENT}/suspend": _json(Outcome),
    f"POST {_AGENT}/resume": _json(Outcome),
    f"POST {_AGENT}/reload": _json(agents.AgentStatus),
    f"POST {_AGENT}/rollback": _json(Outcome | history.RollbackPreview, "The outcome, or with `dry_run` a preview."),
    f"POST {_AGENT}/promote": _json(Outcome | history.Preview, "The outcome, or with `dry_run` a preview."),
    f"POST {_AGENT}/rename": _json(Outcome),
    f"GET {_AGENT}/log": _json(list[history.LogEntry]),
    f"GET {_AGENT}/commits": _json(history.CommitPage),
    f"GET {_AGENT}/commits/{{revision}}": _json(history.CommitDetails),
    f"GET {_AGENT}/blame": _json(list[history.BlameEntry]),
    f"GET {_AGENT}/stats": _json(list[rollouts.CommitStats]),
    f"GET {_AGENT}/stats/by-change": _json(list[rollouts.ChangeStats]),
    f"GET {_AGENT}/activity": _json(journal.Activity),
    f"GET {_AGENT}/rollout": _json(rollouts.RunningRollout | rollouts.HeldRollout),
    f"POST {_AGENT}/rollout/finish": _json(Outcome),
    f"POST {_AGENT}/rollout/abort": _json(Outcome),
    f"GET {_AGENT}/conversations": _page(list[conversations.Conversation]),
    f"GET {_AGENT}/conversations/{{conversation}}": _json(conversations.MessagePage),
    f"DELETE {_AGENT}/conversations/{{conversation}}": _json(Outcome),
    f"POST {_AGENT}/stop": _json(conversations.StopReceipt),
    f"GET {_AGENT}/images/{{digest}}": Success(
        dict.fromkeys(("image/png", "image/jpeg", "image/gif", "image/webp")), "The image's bytes."
    ),
    f"GET {_AGENT}/memories": _page(list[conversations.Memory]),
    f"DELETE {_AGENT}/memories/{{memory_id}}": _json(conversations.ForgottenMemory),
    f"POST {_AGENT}/test": _stream(checks.ChecksBegin | checks.CheckResult),
    f"POST {_AGENT}/replay": _stream(checks.ReplayBegin | checks.ReplayTurn),
    f"POST {_AGENT}/bisect": _stream(checks.BisectBegin | checks.BisectStep | checks.BisectEnd),
    "GET /api/events": _json(list[journal.JournalEntry], "Oldest first."),
    "POST /api/events/{topic}": _json(deployment.EventReceipt, status=202),
    "GET /api/failing": _json(list[journal.FailingAgent]),
    "GET /api/proposals": _json(list[approvals.Proposal]),
    "POST /api/proposals/{proposal}/approve": _json(Outcome),
    "POST /api/proposals/{proposal}/reject": _json(Outcome),
    "GET /api/calls": _json(list[approvals.ListedCall]),
    "POST /api/calls/{call}/approve": _json(Outcome),
    "POST /api/calls/{call}/reject": _json(Outcome),
    "GET /api/users": _page(list[users.User]),
    "GET /api/users/{user}": _json(users.UserExport | users.UserOverview, "The export, or with `brief` an overview."),
    "DELETE /api/users/{user}": _json(Outcome),
    "GET /api/ignored": _json(list[deployment.IgnoredFile]),
    "GET /api/sync": _json(deployment.SyncStatus),
    "POST /api/sync": _json(deployment.SyncStatus),
    "GET /api/nodes": _json(list[deployment.Node]),
    "GET /api/revisions/{revision}": _json(deployment.RevisionState),
    "GET /api/tokens": _json(list[deployment.NamedToken]),
    "POST /api/tokens": _json(deployment.NewToken),
    "DELETE /api/tokens/{token}": _json(Outcome),
}
