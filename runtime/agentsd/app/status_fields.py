"""The fields of an agent's status. It imports every service, so a command without a daemon must not load it."""

from typing import Annotated, Literal

from agentsd.config.schema import ExecutionMode
from agentsd.errors import FileProblem
from agentsd.gitops.syncer import SyncStatus
from agentsd.governance.budget import BudgetStatus
from agentsd.governance.mission import MissionStatus
from agentsd.governance.suspensions import Suspension
from agentsd.history.blame import OverlayCommit
from agentsd.rollouts.running_rollout import RolloutStatus
from agentsd.rollouts.status import HeldEdit
from agentsd.tools.mcp.connection import McpServerStatus
from agentsd.tools.python.workers.pool import WorkerStatus
from agentsd.triggers.active import TriggerStatus
from agentsd.util.shapes import TypedDict, shaped_like

RunState = Literal["running", "suspended", "stopped", "failed"]


class AgentStatus(TypedDict):
    """What an agent runs, and what is wrong."""

    name: str
    state: RunState
    """`failed` if no revision can serve."""
    serving: str
    """One sentence for people: who gets which version, and why."""
    execution_mode: Annotated[str, shaped_like(ExecutionMode)] | None
    model: str | None
    """The stable side's, as are `tools` and `mcp_servers`."""
    commit: str | None
    """The newest revision. With `rollout` or `held`, a stable one serves too."""
    error: FileProblem | None
    """Why the latest edit was rejected."""
    error_line: str | None
    """The text of the line in `error`, unless the file may hold a secret."""
    installing: bool
    """Whether it has yet to start because its packages are being installed. `error` then says so."""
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
    """The files of `import:` modules that have changed on disk, and the `AGENTSD_*` settings that have in `.env`."""
    rotation_errors: list[str]
    """Why it goes on with the old value of a variable or a `${file:PATH}`."""
    models_down: list[str]
    """The models that a fallback stands in for."""
    model_errors: dict[str, str]
    """Why each of those is down."""
    worker: WorkerStatus | None
    """Null for an agent without Python of its own."""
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
