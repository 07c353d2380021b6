"""What is reported of a cluster's node. It lies here since a daemon without the `cluster` extra describes it too."""

from typing import NotRequired

from agentsd.util.shapes import Time, TypedDict


class NodeSettings(TypedDict):
    """What a node follows, on which all nodes must agree."""

    branch: str
    push_branch: str
    env: NotRequired[str]


class Serving(TypedDict):
    """What a node says of itself in its heartbeat."""

    commit: str | None
    """The tip of the shared history, as far as it has taken that in."""
    agents: dict[str, str | None]
    """The commit that it serves of each agent."""
    unbuilt: list[str]
    """The agents whose newest revision it can't build."""
    follows: NodeSettings
    stopping: bool


class NodeDict(Serving):
    """A node of the cluster, as of its last heartbeat."""

    node: str
    this: bool
    """True for the node that answers."""
    started: Time
    last_seen_age: float
    """Seconds since that heartbeat."""
