"""The schemas of commits, of blame, and of changes that are only previewed."""

from datetime import datetime
from typing import Any, Literal

from agentsd.server.schemas.agents import FieldSource, Sides
from agentsd.server.schemas.common import FileDiffs, FileProblem, Schema


class Commit(Schema):
    """A commit, with who made it and why."""

    commit: str
    time: datetime
    author: str
    email: str
    by: Literal["person", "agent", "runtime"]
    subject: str
    body: str
    agent: str | None
    action: str | None
    """Such as `edit`, `rollback` or a meta-tool's name. Null if agentsd did not make the commit."""
    conversation: str | None
    """Where a self-change came from."""
    turn: str | None
    requested_by: str | None
    approved_by: str | None
    verdict: str | None
    """`finished` or `aborted`, if it ends a rollout."""
    snapshot: bool
    """True if it is not on the branch."""


class LogEntry(Commit):
    """A commit in an agent's log."""

    serving: bool
    serves: list[str]
    """The agents that serve from it."""
    side: Literal["stable", "candidate"] | None
    """The side that customers get from it. Without a rollout, all are on the stable one."""


class CommitPage(Schema):
    """A page of an agent's commits, newest first."""

    commits: list[LogEntry]
    total: int
    """How many there are on all pages."""
    has_older: bool
    """True if the history goes back further than the pages reach."""


class CommitDetails(FileDiffs, Commit):
    """A commit, with its effect on the agent."""

    error: FileProblem | None
    """Why the agent's files do not load at this commit."""
    side: Literal["stable", "candidate"] | None
    """The side that customers get from it now."""
    serving: bool
    """True for the agent's newest good revision."""
    held: list[str]
    """The values and files that were held at this commit, and so are no part of `diff`."""


class BlameEntry(Commit, FieldSource):
    """A key that is set, with the commit that gave it its value."""

    value: Any
    """For a Python file, a digest."""
    promoted_in: str | None
    """The commit that moved this self-change into the base file."""
    said: str | None
    """What the user said in the turn of a self-change."""


class Preview(Schema):
    """What a change would do."""

    changed: Literal[False]
    message: str
    commit: str | None
    """What serves now. Send it as `expect` to make just this change."""
    notes: list[str]
    diff: str
    """A unified diff. Where the sides of a rollout change differently, each has a part whose header names it."""
    sides: Sides
    """What customers get afterwards."""


class RollbackPreview(Preview):
    """What a rollback would do."""

    files: list[str]
    """People's files that it would overwrite."""
    files_diff: str
    """What `diff` hides of that: comments and drafts."""
