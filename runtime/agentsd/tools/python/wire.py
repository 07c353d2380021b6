"""What the daemon and a worker say to each other: one JSON array on each line.

Either side sends `[ID, REQUEST, BODY, WITHIN]`, and gets `[ID, "result", VALUE, null]` or `[ID, "failure", ...]`.
`WITHIN` is the daemon's request that a worker's own belongs to. A notice has no id, and gets no answer.
All is plain data, since the two sides may have different versions of any package.
"""

import json
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

Place = tuple[str, int]
"""One of an agent's files, and a line."""

Preload = Literal["code", "tools", "graph"]
"""The module of `agentsd.worker` that a new worker will need, and that is imported before the fork."""

RESULT, FAILURE, CANCEL = "result", "failure", "cancel"
LONGEST_LINE = 256 * 2**20


class Frame(NamedTuple):
    """One line of the conversation between the daemon and a worker."""

    id: int | None
    kind: str
    body: Any = None
    within: int | None = None

    def encoded(self) -> bytes:
        """The line to send."""
        return json.dumps(self, default=str).encode() + b"\n"


class Start(TypedDict):
    """The first request: what makes a fork the worker of one version of the code."""

    directory: str
    roots: list[str]
    sources: dict[str, str]
    variables: dict[str, str]
    cwd: str
    path: list[str]
    log_levels: dict[str, int]
    most_threads: int
    most_chars: int


class Failure(TypedDict):
    """An error in a worker."""

    text: str  # as a model gets it
    cause: str  # as a person gets it
    at: Place | None
    traceback: str
    origin: int | None  # the worker's own request, if the error came from the daemon in answer to that


class ToolDescription(TypedDict):
    """What a model is told of a tool."""

    name: str
    description: str
    parameters: dict[str, Any]


class GraphSource(TypedDict):
    """All that a graph is made from."""

    key: int  # under which the worker keeps it
    reference: str
    instructions: str
    tools: list[ToolDescription]


class GraphCall(TypedDict):
    """A tool call in a graph's message."""

    id: str | None
    name: str
    arguments: str
    is_valid: bool


class GraphMessage(TypedDict):
    """A message that a graph is given, or that it has made."""

    id: str | None
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    calls: NotRequired[list[GraphCall]]
    images: NotRequired[list[tuple[str, str]]]  # each a media type and base64
    call_id: NotRequired[str]  # This and the rest are a tool result's.
    name: NotRequired[str | None]
    failed: NotRequired[bool]


class ModelCall(TypedDict):
    """What a graph asks of the model."""

    messages: list[GraphMessage]
    tools: list[dict[str, Any]]  # each a function, as OpenAI's API describes one
    must_call: bool
    task: str  # LangGraph's name for the node that runs, as in `outer:ID|inner:ID`
    is_last: bool  # After that node the graph can only end or run tools.
    may_stream: bool


def node_of(task: str) -> tuple[str, ...]:
    """The path through the subgraphs to the node of a task."""
    return tuple(part.partition(":")[0] for part in task.split("|") if ":" in part)
