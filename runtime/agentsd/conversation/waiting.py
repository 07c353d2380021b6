"""What a turn can leave for its user to answer: a confirmation, a call of the client's own tool, or a question."""

from collections.abc import Iterable
from typing import Any, Literal, NotRequired, Self

from agentsd.util.shapes import Time, TypedDict


class WaitingDict(TypedDict):
    """Something that waits for the user, as she may see it."""

    id: str
    """By which it is answered."""
    kind: Literal["confirmation", "client_tool", "question"]
    tool_call_id: NotRequired[str]
    tool: NotRequired[str]
    arguments: NotRequired[dict[str, Any]]
    """As the tool will get them, without the bound ones."""
    expires: NotRequired[Time]
    value: NotRequired[Any]
    """What a graph gave to `interrupt()`."""
    schema: NotRequired[dict[str, Any] | None]
    """Of the answer to that question."""


class Unfinished(str):
    """What stands in for a tool's result while the user has yet to answer."""

    waiting: tuple[WaitingDict, ...]

    def __new__(cls, text: str, waiting: Iterable[WaitingDict]) -> Self:
        result = super().__new__(cls, text)
        result.waiting = tuple(waiting)
        return result


def waiting_in(result: object) -> tuple[WaitingDict, ...]:
    """What any tool's result waits for."""
    return result.waiting if isinstance(result, Unfinished) else ()
