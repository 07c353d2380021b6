"""The schemas of what concerns the whole daemon: probes, the sync, nodes, deliveries and tokens."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from agentsd.server.schemas.common import Omittable, Schema
from agentsd.store.named_tokens import ROLES


class Probe(Schema):
    """A probe that has passed."""

    status: Literal["ok"]


class SyncStatus(Schema):
    """The state of the followed remote."""

    url: str
    branch: str
    push_branch: str | None
    """Where self-changes are pushed. Null if they are not."""
    attempted: str | None
    """The newest upstream commit that was tried."""
    applied: str | None
    """The last upstream commit that no agent rejected."""
    last_sync_age: float | None
    """Seconds since the last successful fetch."""
    unpushed: int
    """How many commits the remote lacks."""
    error: str | None


class RevisionState(Schema):
    """Whether a commit serves. One that a later good commit has replaced counts as serving."""

    state: Literal["serving", "rejected", "pending"]
    commit: str | None
    """Null if the revision is not known here."""
    problems: list[str]
    """Why it was rejected, or what it waits for."""
    serves: list[str]
    """The agents that have taken it."""
    rolling_out: Omittable[list[str]]
    """The agents that roll it out, if their verdicts are all that it waits for."""
    notes: Omittable[list[str]]


class NodeSettings(Schema):
    """What a node follows, on which all nodes must agree."""

    branch: str
    push_branch: str
    env: Omittable[str]


class Node(Schema):
    """A node of the cluster, as of its last heartbeat."""

    node: str
    this: bool
    """True for the node that answers."""
    started: datetime
    last_seen_age: float
    """Seconds since that heartbeat."""
    commit: str | None
    """The tip of the shared history, as far as it has taken that in."""
    agents: dict[str, str | None]
    """The commit that it serves of each agent."""
    unbuilt: list[str]
    """The agents whose newest revision it can't build."""
    follows: NodeSettings
    stopping: bool


class IgnoredFile(Schema):
    """A YAML file that is no agent because of its name."""

    file: str
    reason: str


class PushReceipt(Schema):
    """A fetch will start."""

    accepted: Literal[True]


class DeliveryReceipt(Schema):
    """What became of a webhook's delivery."""

    accepted: bool
    """True if it was stored, and a turn will follow."""
    duplicate: bool
    """True if a delivery with this id came before."""
    ping: Omittable[bool]
    """True if the sender only tested the address."""


class EventReceipt(Schema):
    """What became of a published event."""

    triggers: list[str]
    """The triggers that took it, each as AGENT/TRIGGER."""


class _Rights(Schema):
    role: Annotated[str, Field(json_schema_extra={"enum": [*ROLES]})]
    agents: list[str] | None
    """The agents that the token is limited to. Null for all."""


class NamedToken(_Rights):
    """Who holds a token, and what it opens."""

    name: str
    created: datetime


class NewToken(_Rights):
    """A token that was just created."""

    name: str
    token: str
    """The secret, which is shown this once."""


class Identity(_Rights):
    """Whose token a request has."""

    name: str | None
    """Null unless it is a named token."""
    routes: list[str]
    """The routes that it opens, such as `GET /api/agents`."""


class BrowserPass(Schema):
    """An expiring pass."""

    token: str
    """Send it as a bearer token."""
