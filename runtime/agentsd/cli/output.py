"""Terminal output for all commands, with control characters escaped."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import typer

from agentsd.util.text import few, for_terminal


def say(text: str = "", color: str | None = None, *, end: str = "\n", bold: bool = False) -> None:
    """Prints text to standard output, with control characters escaped."""
    typer.secho(for_terminal(text) + end, fg=color, bold=bold or None, nl=False)


def warn(text: str, color: str = "yellow") -> None:
    """Prints text to standard error, with control characters escaped."""
    typer.secho(for_terminal(text), fg=color, err=True)


def print_json(data: Any) -> None:
    """Prints data as indented JSON."""
    sys.stdout.write(json.dumps(data, indent=2) + "\n")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints rows in aligned columns. They are never cut or wrapped, so that a pipe sees what a terminal does."""
    lines = [header, *([" ".join(for_terminal(str(cell)).split()) for cell in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    for line in lines:
        cells = (cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        say("  ".join(cells).rstrip(), bold=line is header)


def print_diff(diff: str) -> None:
    """Prints a unified diff in color."""
    for line in diff.split("\n"):
        say(line, {"+": "green", "-": "red", "@": "cyan"}.get(line[:1]))


def print_notes(notes: Iterable[str]) -> None:
    """Prints what a command did besides, or what is left to do."""
    for note in notes:
        say(f"note: {note}", "yellow")


def print_outcome(outcome: Mapping[str, Any], as_json: bool, message: str | None = None) -> None:
    """Prints what a change answered: its own message or `message`, and its notes."""
    if as_json:
        print_json(outcome)
    else:
        say(message or outcome["message"])
        print_notes(outcome["notes"])


def short(commit: str | None) -> str:
    """A commit id's first seven characters, or `-` for no commit."""
    return commit[:7] if commit else "-"


def local_time(iso: str) -> str:
    """Formats an ISO timestamp in the local time zone."""
    return f"{datetime.fromisoformat(iso).astimezone():%Y-%m-%d %H:%M:%S}"


def located(error: Mapping[str, Any]) -> str:
    """Formats a configuration error as `file:line: message`."""
    place = error["file"] + (f":{error['line']}" if error["line"] else "")
    return f"{place}: {error['message']}"


_OUTCOMES = {"ok": "it ran", "error": "it failed", "unknown": "its outcome is unknown"}


def decision_in_words(call: dict[str, Any]) -> str:
    """Who decided a tool call and when, and what came of it."""
    words: str = call["state"] + (f" by {call['by']}" if call["by"] and call["state"] != "stale" else "")
    words += f" at {local_time(call['decided'])}" if call["decided"] else ""
    words += f": {call['reason']}" if call["reason"] else ""
    if call["state"] != "approved":
        return words
    not_run = "it has not run" + (f": {call['blocked']}" if call.get("blocked") else " yet")
    return f"{words}; {_OUTCOMES.get(call['outcome'], not_run)}"


def rollout_line(status: Mapping[str, Any]) -> str | None:
    """An agent's rollout and what is held, in one line."""
    name, parts = status["name"], []
    if found := status["rollout"]:
        share = "some" if found["percent"] is None else f"{found['percent']:g}%"
        parts.append(
            f"{short(found['candidate'])} serves {share}, and {short(found['stable'])} the rest; {found['summary']}"
        )
    if held := status["held"]:
        stable = short(held["stable"])
        parts.append(f"{few(held['values'])}: held as {stable} serves it since an abort, until you change that")
        if not found:
            # The stable commit may itself have the edit in its files, so it is no place to go back to.
            parts.append(f"undo the edit in the files, by hand or with `agentsd rollback {name} --to COMMIT-BEFORE-IT`")
    return f"{name}: {'; '.join(parts)}" if parts else None
