"""A stored message as JSON, for readers of the log, and the words that its fields take."""

from typing import Literal, NotRequired

from agentsd.conversation.waiting import WaitingDict
from agentsd.util.shapes import Time, TypedDict

ModelFinish = Literal["stop", "length", "content_filter"]
"""Why a model's reply ended, in the words of OpenAI's chat API. A refusal is `content_filter`."""
Finish = Literal[ModelFinish, "paused", "waiting", "handed_off"]
"""Why a reply ended. One that is `paused` is a graph's question, and the next message answers it. The last two mark
an empty reply: the turn waits for the user's confirmation or her client's tool, or a person has the conversation."""
Side = Literal["stable", "candidate", "held"]
Source = Literal["runtime", "client", "graph", "person"]
ToolOutcome = Literal["ok", "error", "unknown"]
"""How a tool call ended. `unknown` is for one that was cut short, and may have taken effect."""
CallState = Literal["pending", "approved", "rejected", "expired", "stale"]
"""Where a tool call that needs approval stands."""


class FunctionCall(TypedDict):
    """A tool's name and arguments."""

    name: str
    arguments: str
    """As the model wrote them, which may not be JSON."""


class ToolCallDict(TypedDict):
    """A model's request to call a tool."""

    id: str
    type: Literal["function"]
    function: FunctionCall


class ImageLink(TypedDict):
    """An image, whose bytes are at `/api/agents/{name}/images/{digest}`."""

    digest: str
    media_type: str


class DecisionDict(TypedDict):
    """What became of a tool call that waited for a person."""

    call: str
    agent: str
    """The agent that made the call, which may be a delegate."""
    tool: str
    state: CallState
    by: str | None
    reason: str
    decided: Time | None
    outcome: ToolOutcome | None


class MessageDict(TypedDict):
    """A stored message."""

    role: Literal["user", "assistant", "tool"]
    content: str
    commit: str | None
    """The revision that served."""
    side: NotRequired[Side]
    """On a reply during a rollout, or while an aborted edit was held: the side that wrote it."""
    turn: str | None
    created: Time
    tool_calls: NotRequired[list[ToolCallDict]]
    tool_call_id: NotRequired[str]
    """The call that a tool's message answers."""
    model: NotRequired[str]
    finish: NotRequired[Finish]
    """Why the reply ended. Left out for `stop`."""
    reasoning: NotRequired[str]
    source: NotRequired[Source]
    """Set if a trigger, a client's own history, the agent's graph or a person of the team brought it."""
    author: NotRequired[str]
    """That person's name."""
    waiting: NotRequired[list[WaitingDict]]
    """What it has left for the user to answer."""
    images: NotRequired[list[ImageLink]]
    retracted: NotRequired[bool]
    """True if a client has taken it back, so that the model no longer sees it."""
    user: NotRequired[str]
    """In a shared conversation, whose turn it belongs to."""
    decision: NotRequired[DecisionDict]
    """Set if it is the runtime's notice of a decided call."""
    erased: NotRequired[bool]
    """True if it held the words of a user who has been erased."""
