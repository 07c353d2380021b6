"""The schemas of an agent's status, and of the configuration that serves."""

from datetime import date, datetime
from typing import Any, Literal

from agentsd.config.schema import ExecutionMode, ProcessConfig
from agentsd.config.schema.governance import DailyLimits, MissionConfig
from agentsd.server.schemas.common import FileProblem, Omittable, Schema
from agentsd.server.schemas.deployment import SyncStatus
from agentsd.server.schemas.rollouts import HeldEdit, RolloutStatus


class OverlayCommit(Schema):
    """The commit that set an entry of the overlay."""

    commit: str
    time: datetime


class McpServerStatus(Schema):
    """The connection to an MCP server."""

    state: Literal["up", "down", "connecting"]
    error: str | None
    tools: int
    """How many tools the server lists."""
    warnings: Omittable[list[str]]


class TriggerStatus(Schema):
    """The state of a trigger."""

    type: Literal["cron", "webhook", "file_watch", "event"]
    error: str | None
    next: Omittable[datetime | None]
    """When a cron trigger is next due."""


class Suspension(Schema):
    """Why an agent's turns are refused."""

    reason: str
    by: str
    since: datetime
    until: datetime | None
    """Null if it lasts until the agent is resumed."""
    outage: Omittable[bool]
    """True if an outage of the model caused it."""


class BudgetCounter(Schema):
    """A count for the day, and its limit."""

    used: int
    limit: int | None


class BudgetCost(Schema):
    """The day's cost and its limit, in the currency of the models' prices."""

    used: float | None
    """Null if a model's price is unknown."""
    limit: float | None


class BudgetStatus(Schema):
    """What an agent and its children have spent in this day of UTC."""

    day: date
    runs: BudgetCounter
    tool_calls: BudgetCounter
    tokens: BudgetCounter
    cost: BudgetCost
    max_tool_calls_per_run: int | None
    per_user: DailyLimits | None


class MissionStatus(MissionConfig):
    """A mission and its last judgement."""

    turns: int
    """The answered turns that have counted towards it."""
    met: bool
    reason: str | None
    """What the judge said."""


class AgentStatus(Schema):
    """What an agent runs, and what is wrong."""

    name: str
    state: Literal["running", "suspended", "stopped", "failed"]
    """`failed` if no revision can serve."""
    execution_mode: ExecutionMode | None
    model: str | None
    """The stable side's, as are `tools` and `mcp_servers`."""
    commit: str | None
    """The newest revision. With `rollout` or `held`, a stable one serves too."""
    error: FileProblem | None
    """Why the latest edit was rejected."""
    error_line: str | None
    """The text of the line in `error`, unless the file may hold a secret."""
    blocked: str | None
    """What keeps changes waiting, such as a merge in git."""
    pinned: str | None
    """The commit that a rollback holds it at."""
    sync: SyncStatus | None
    nodes: dict[str, str | None] | None
    """In a cluster, the commit that each node serves."""
    overlay: list[str]
    """The keys that the agent has changed."""
    overlay_commits: dict[str, OverlayCommit]
    """By key. It may take a moment to fill after a start or a rollback."""
    tools: list[str]
    mcp_servers: dict[str, McpServerStatus]
    triggers: dict[str, TriggerStatus]
    env: str | None
    """The environment that `--env` picked."""
    warnings: list[FileProblem]
    restart_needed: list[str]
    """The files of `import:` modules that have changed on disk."""
    models_down: list[str]
    """The models that a fallback stands in for."""
    model_errors: dict[str, str]
    """Why each of those is down."""
    stuck_calls: dict[str, int]
    """How many calls hang, by tool."""
    suspended: Suspension | None
    budget: BudgetStatus | None
    mission: MissionStatus | None
    proposals: list[str]
    """The ids of its self-changes that wait for approval."""
    calls: list[str]
    """The ids of its tool calls that wait for approval."""
    cost_today: float | None
    """Null if a model's price is unknown."""
    rollout: RolloutStatus | None
    held: HeldEdit | None
    """An edit whose rollout was aborted, and which is held back."""
    parent: str | None
    """Whose child it is."""
    rebuild_count: int
    """Its self-changes and rollbacks, which `max_rebuilds` caps."""
    max_rebuilds: int | None
    reload_count: int
    """People's edits since the start."""
    conversation_messages: int
    """The messages in the model's window, summed over conversations."""


class Side(Schema):
    """What some or all customers get."""

    commit: str | None
    """The commit that its replies name. In a preview, null for the one that is yet to be made."""
    config: ProcessConfig
    """Its effective configuration."""


class Sides(Schema):
    """What customers get."""

    stable: Side
    """For everyone outside a rollout's share."""
    candidate: Side | None
    """For that share, while a rollout is under way."""
    held: list[str]
    """The values and files of aborted edits, which keep their stable versions on both sides."""


class OverlayChange(Schema):
    """An entry of the overlay."""

    key: str
    base: str | None
    """The base file's value, for `instructions`."""
    live: Any


class OverlayDiff(Schema):
    """What an agent has changed about itself."""

    agent: str
    changes: list[OverlayChange]
    diff: str
    """A unified diff from the base file to what serves."""


class FieldSource(Schema):
    """A key that is set, and where."""

    field: str
    """Such as `instructions` or `tools.add`."""
    source: Literal["base", "overlay"]
    file: str


class ConfigField(FieldSource):
    """A key that is set, with its value and source."""

    line: int | None
    """Null if the value is not from a YAML file, or is a child's."""
    text: str
    """The value, as YAML unless it is a string."""
    commit: str | None
    """For a value that the newest files no longer have, the commit that `file` and `line` refer to."""


class KnowledgePage(Schema):
    """A page that the agent can search."""

    path: str
    characters: int
