"""The errors that agentsd raises on purpose. Each message is written for the person, or the agent, who reads it."""

from enum import StrEnum

from typing_extensions import TypedDict


class AgentsdError(RuntimeError):
    """The base class of agentsd's errors."""

    ran_tools = False  # If it ended a turn: whether sending the same message again may repeat what a tool did.


class StrictModeError(AgentsdError):
    """An operation of open mode was asked of a strict agent."""


class InvalidInput(AgentsdError, ValueError):
    """A message, name or id can't be used."""


class AlreadyTried(AgentsdError):
    """A request repeats one whose tool may have run, and whose answer is not to be had."""


class NotFound(AgentsdError, KeyError):
    """There is no such agent, conversation or commit."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes.


class Unavailable(AgentsdError):
    """The agent or its store can't take this now."""


class Undecided(Unavailable):
    """The outcome of a request to a cluster is unknown: it may yet happen, on another node or later."""


class DatabaseAway(Undecided):
    """The cluster's database does not answer. A write that met this may or may not have landed."""


class Superseded(Unavailable):
    """Another node has taken this work over, and nothing more of it may be written here."""


class Overloaded(AgentsdError):
    """A queue is full, or a budget is spent."""


class TurnError(AgentsdError):
    """A turn ended without an answer. The conversation can go on."""


class Stopped(TurnError):
    """A person has stopped the turn, so nothing is to try it again."""

    ran_tools = True


class ProviderError(TurnError):
    """The model's provider failed or refused."""

    def __init__(self, message: str, status: int | None = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after  # seconds, where the provider said

    @property
    def is_outage(self) -> bool:
        """True for a lost connection, a timeout, a rate limit or a server's error: the request itself may be sound."""
        return self.status is None or self.status in (408, 429) or self.status >= 500


class ContextOverflow(ProviderError):
    """The prompt is larger than the model's context."""

    def __init__(self, message: str, limit: int | None = None, counted: int | None = None) -> None:
        super().__init__(message, 400)
        self.limit = limit  # the context's size in tokens, where the provider said
        self.counted = counted  # the prompt's size in tokens, where the provider said


class FileProblem(TypedDict):
    """A fault or a doubt in an agent's files."""

    file: str
    line: int | None
    message: str


class ConfigError(AgentsdError):
    """A configuration that can't be used, and where it goes wrong."""

    def __init__(self, file: str, line: int | None, message: str) -> None:
        super().__init__(f"{file}:{line}: {message}" if line else f"{file}: {message}")
        self.file, self.line, self.message = file, line, message

    def as_dict(self) -> FileProblem:
        """The file, line and message as JSON data."""
        return {"file": self.file, "line": self.line, "message": self.message}


class FieldError(AgentsdError):
    """A fault in one field, from code that does not know the file. `Spec.locate` makes it a `ConfigError`."""

    def __init__(self, path: tuple[str | int, ...], message: str, at: tuple[str, int] | None = None) -> None:
        super().__init__(message)
        self.path = path
        self.at = at  # the file and line, where the fault lies in code that the field names


class Unreachable(FieldError):
    """What a configuration field names, such as an MCP server or a check's model, does not answer now."""


class Reason(StrEnum):
    """Why a change was refused, as a code that programs can test."""

    NOT_ALLOWED = "not_allowed"
    INVALID = "invalid"
    STALE = "stale"
    CAPPED = "capped"
    UNDONE = "undone"
    GIT_BUSY = "git_busy"
    GIT_FAILED = "git_failed"
    NOTHING_TO_DO = "nothing_to_do"
    CONFLICT = "conflict"


class Refusal(AgentsdError):
    """A change was not made, and nothing has changed."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class InvalidOutput(TurnError):
    """The model's answer does not fit the output schema, even after a repair."""


class Forbidden(AgentsdError):
    """The caller's token does not allow this."""


def cut_short(why: str) -> TurnError:
    """The error for a turn that can't go on, and whose tools may have run."""
    error = TurnError(why)
    error.ran_tools = True
    return error
