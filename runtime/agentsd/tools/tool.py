"""The one type that the agent loop sees for every kind of tool, and how results and errors become text."""

import json
from asyncio import AbstractEventLoop
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from agentsd.config.validation_errors import describe
from agentsd.conversation.image import Image
from agentsd.errors import AgentsdError
from agentsd.tools.arguments import checked_by_schema, declared_only
from agentsd.tools.schemas import portable
from agentsd.util.text import estimate_tokens

CONFIGURABLE: ContextVar[Mapping[str, Any]] = ContextVar("configurable")
"""What a LangChain tool finds in `config["configurable"]` during the call that is running."""


@dataclass
class CallInGraph:
    """What passes between a graph and a tool in the same worker, beside the call that goes through the daemon."""

    configurable: Mapping[str, Any]
    runtime: Any  # LangChain's `ToolRuntime`, for a tool that takes any of it
    is_for_graph: Callable[[Exception], bool]  # True for an interrupt, which is no failure of the tool
    output: Any = None  # the message or command that the tool returned, or the interrupt that it raised


class Surroundings(NamedTuple):
    """How a tool with injected arguments reaches its turn. Any thread may use it."""

    call_id: str
    ask: Callable[[str, Any], Future[Any]]
    write_event: Callable[[Any], None]
    graph_call: CallInGraph | None = None
    key: str = ""  # by which a worker finds that
    loop: AbstractEventLoop | None = None  # that answers, if it is in this process; on it, nothing may block


SURROUNDINGS: ContextVar[Surroundings] = ContextVar("surroundings")
"""Those of the call that is running."""


class ToolError(AgentsdError):
    """A call failed in a way that the model should hear about, in these words."""


class OutcomeUnknown(ToolError):
    """A call was cut short, and may have taken effect."""


class Illustrated(str):
    """A tool's result that has images beside its text."""

    images: tuple[Image, ...]

    def __new__(cls, text: str, images: Iterable[Image]) -> Self:
        result = super().__new__(cls, text)
        result.images = tuple(images)
        return result


def images_of(result: object) -> tuple[Image, ...]:
    """The images of any tool's result."""
    return result.images if isinstance(result, Illustrated) else ()


@dataclass(frozen=True)
class Tool:
    """What the model is told of a tool, and the function that runs it."""

    name: str
    description: str
    parameters: dict[str, Any]
    run: Callable[[dict[str, Any]], Awaitable[Any]]
    timeout: float | None = None
    is_harmless: bool = False  # It changes nothing, so it may run in a rehearsal.
    version: str = ""  # changes with the code or the server behind it
    other_names: tuple[str, ...] = ()  # those that no tool has now, and that a clash of names could give it
    # Gives the arguments as the tool will see them, with its defaults. None where `parameters` says all that is known.
    convert: Callable[[dict[str, Any]], Awaitable[dict[str, Any]]] | None = None
    converts_itself: bool = False  # `run` does what `convert` does, and can tell an omitted field from its default.
    prepare: Callable[[], Awaitable[None]] | None = None  # comes before each call, and outside its timeout
    delegate: str = ""  # the agent that it asks, if it is an `ask_NAME`
    injected: tuple[str, ...] = ()  # what LangChain fills in for it: `runtime`, `store`, `state` or `state.KEY`
    is_graphs_own: bool = False  # The agent's graph holds it, whatever other tool has its name.
    is_clients: bool = False  # A request has brought it, and its client runs it.

    @classmethod
    def described(cls, name: str, description: str, parameters: dict[str, Any]) -> Self:
        """A tool that a model is told of, and that something else runs."""

        async def refuse(_: dict[str, Any]) -> None:
            raise ToolError(f"{name} can't be called here")

        return cls(name, description, parameters, refuse)

    async def converted(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments in their declared types, with the defaults filled in. Raises for those that do not fit."""
        if self.convert:
            return await self.convert(arguments)
        return checked_by_schema(declared_only(arguments, self.parameters), self.parameters)

    @cached_property
    def wire(self) -> dict[str, Any]:
        """The tool as OpenAI's chat API describes one."""
        function = {"name": self.name, "description": self.description, "parameters": portable(self.parameters)}
        return {"type": "function", "function": function}

    @cached_property
    def tokens(self) -> int:
        """About how many tokens its description takes in a prompt."""
        return estimate_tokens(json.dumps(self.wire["function"], ensure_ascii=False).replace('"', ""))


def as_text(result: Any) -> str:
    """A result as the model gets it: text as it is, and anything else as JSON."""
    if isinstance(result, str):
        return result
    try:
        return json.dumps(result, ensure_ascii=False, default=partial(to_jsonable_python, fallback=str))
    except (TypeError, ValueError):
        return str(result)  # The call worked, so the model must not be told that it failed.


def error_text(error: Exception) -> str:
    """A failure as the model, or a caller of a meta-tool, gets it."""
    if isinstance(error, ValidationError):
        return f"Error: invalid arguments: {'; '.join(describe(detail) for detail in error.errors()[:5])}"
    return f"Error: {error}" if isinstance(error, AgentsdError) else f"Error: {type(error).__name__}: {error}"
