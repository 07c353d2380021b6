"""What the daemon and a worker say to each other: one JSON array on each line.

Either side sends `[ID, REQUEST, BODY, WITHIN]`, and gets `[ID, "result", VALUE, null]` or `[ID, "failure", ...]`.
`WITHIN` is the daemon's request that a worker's own belongs to. A notice has no id, and gets no answer.
All is plain data, since the two sides may have different versions of any package.
"""

import json
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from pydantic_core import from_json, to_json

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
        try:
            return to_json(self, fallback=str) + b"\n"
        except ValueError:  # as in `read_json`
            return json.dumps(self, default=str).encode() + b"\n"


def read_json(text: str | bytes) -> Any:
    """What `json.loads` gives, in half its time."""
    try:
        return from_json(text, cache_strings="keys")
    except (ValueError, TypeError):  # pydantic refuses lone surrogates, and deep nesting.
        return json.loads(text)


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
    injected: list[str]  # what LangChain is to fill in: `state`, `state.KEY`, `store` or `runtime`


class GraphSource(TypedDict):
    """All that a graph is made from."""

    key: int  # under which the worker keeps it
    reference: str
    instructions: str
    tools: list[ToolDescription]
    context: dict[str, Any]
    context_tokens: int | None


class GraphFacts(TypedDict):
    """What a worker has found out about a graph."""

    takes_agent: bool  # It is made from the agent's model and tools, and not named directly.
    keeps_state: bool
    keeps_messages: bool  # What it does to its list of messages lasts.
    own_tools: list[str]  # as far as they show from outside
    first_items: list[tuple[list[str], str, str]]  # what its own store held: namespaces, keys and encoded values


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
    name: NotRequired[str]
    extra: NotRequired[str]  # LangChain's other fields, encoded
    call_id: NotRequired[str]  # This and the next are a tool result's.
    failed: NotRequired[bool]
    is_edit: NotRequired[bool]  # The log lacks it, or has it otherwise.


Reported = GraphMessage | str
"""A message from a graph. One that is just as the graph was given it goes by its id alone."""


class Answer(TypedDict):
    """What a paused run goes on with."""

    id: str | None  # of the question, and None for a breakpoint
    value: Any
    is_no: bool
    said: str  # a digest of the user and her message


class RunRequest(TypedDict):
    """Asks a worker to run a graph, from its start or from `checkpoints`."""

    id: str
    source: GraphSource
    turn: dict[str, Any]
    messages: list[GraphMessage]
    new_messages: int  # how many of the last have come since the run began
    values: Any  # `Values`
    code: str  # a digest
    suspects: list[str]  # the keys that it has just failed with, and that are to be kept aside
    checkpoints: str | None
    answer: Answer | None
    most_steps: int
    most_bytes: int
    wants_events: bool


class Progress(TypedDict):
    """How far a run has come."""

    messages: list[Reported]
    values: NotRequired[Any]  # the `Values` that differ from the request's
    checkpoints: NotRequired[str]


YES_OR_NO = {"type": "boolean"}
"""The schema of a question that asks for consent."""
NUMBER_OR_TEXT = {"type": ["number", "string"]}
"""The schema of a question whose code checks by itself that the answer is a number."""


class Pause(TypedDict):
    """Why a run has stopped before its end."""

    id: str | None
    value: Any
    schema: dict[str, Any] | None


class RunResult(Progress):
    """How a run has ended."""

    pause: NotRequired[Pause]
    structured: NotRequired[str]  # its structured response, as JSON
    last_words: NotRequired[str]  # the reply, where no node has added a message that the state did not have
    misfit: NotRequired[str]  # why the answer does not fit its question


class CallSite(TypedDict):
    """Where a graph calls a model."""

    task: str  # LangGraph's name for the node that runs, as in `outer:ID|inner:ID`
    is_last: bool  # After that node the graph can only end or run tools.
    may_stream: bool


class ModelCall(CallSite):
    """What a graph asks of the agent's model."""

    messages: list[Reported]
    tools: list[dict[str, Any]]  # each a function, as OpenAI's API describes one
    must_call: bool
    output_schema: dict[str, Any] | None


class OwnModelCall(CallSite):
    """A graph is about to call a model that it holds itself."""

    id: str
    model: str  # as `provider:NAME`
    tokens: int  # of the prompt, as an estimate


class OwnModelEnd(TypedDict):
    """How that call has ended."""

    id: str
    message: NotRequired[GraphMessage]
    usage: NotRequired[dict[str, int]]
    error: NotRequired[tuple[str, int | None]]  # with an HTTP status


class ToolRequest(TypedDict):
    """A graph calls one of the agent's tools, or is about to call one that it holds itself."""

    name: str
    arguments: str
    call_id: str | None  # None unless a model has asked for it
    asked_in: Reported | None  # the message that has the call
    key: str  # tells this call from all others; its result gets it as an id
    is_harmless: NotRequired[bool]  # It is the graph's own, and changes nothing but the graph's state and store.


WAITS = "This call has not finished: the agent has paused to ask a question. If it goes on, it is listed again."
"""The result that the log has for a call during which a graph paused."""


def node_of(task: str) -> tuple[str, ...]:
    """The path through the subgraphs to the node of a task."""
    return tuple(part.partition(":")[0] for part in task.split("|") if part and not part.isdigit())
