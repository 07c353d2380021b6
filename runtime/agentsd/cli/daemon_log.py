"""The daemon's log output: lines of text for a person, or one JSON object per line."""

import contextlib
import json
import logging
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from agentsd.cli.output import say, short
from agentsd.telemetry.events import ROUTINE, Event, Events
from agentsd.util.text import for_terminal, one_line

_ONLY_IN_JSON = (*ROUTINE, "feedback")
_ERRORS = ("rejected", "turn_failed", "suspended", "mcp_down", "sync_failed")
_WARNINGS = ("refused", "waiting", "ignored", "warning", "trigger_dropped", "notify_failed", "rotation_failed")


class Log:
    """Prints the daemon's log. A closed pipe or a full disk is ignored, so as not to fail the change being reported."""

    def __init__(self, events: Events, *, as_json: bool) -> None:
        self._events, self.as_json = events, as_json

    def format_logging(self) -> None:
        """Gives Python's logging our format, without secrets. `scrub` is set at start, so each record looks it up."""
        formatter = _Formatter(lambda text: self._events.scrub(text), self.as_json)
        for handler in logging.getLogger().handlers:
            handler.setFormatter(formatter)
        logging.captureWarnings(self.as_json)

    def line(self, text: str, *, bold: bool = False, **fields: Any) -> None:
        """Prints a message from the daemon itself. `fields` appear only in JSON."""
        with contextlib.suppress(OSError):
            if self.as_json:
                _write({"time": _now(), "level": "info", "kind": "daemon", "message": " ".join(text.split()), **fields})
            else:
                say(text, bold=bold)

    def failure(self, error: Exception) -> None:
        """Prints the error that ends the daemon, as JSON."""
        with contextlib.suppress(OSError):
            _write({"time": _now(), "level": "error", "kind": "daemon", "message": self._events.scrub(str(error))})

    def event(self, event: Event) -> None:
        """Prints an event. Routine ones, such as turns and tool calls, appear only in JSON."""
        level = "error" if event.kind in _ERRORS else "warning" if event.kind in _WARNINGS else "info"
        with contextlib.suppress(OSError):
            if self.as_json:
                _write({**event.as_dict(), "level": level})
            elif event.kind not in _ONLY_IN_JSON:
                color = "cyan" if event.kind == "self_change" else {"error": "red", "warning": "yellow"}.get(level)
                say(f"{event.time.astimezone():%H:%M:%S} {one_line(_sentence(event), 2000)}", color)


class _Formatter(logging.Formatter):
    """Formats log records and removes secrets from them, since libraries may quote anything."""

    def __init__(self, scrub: Callable[[str], str], as_json: bool) -> None:
        super().__init__()
        self._scrub, self._as_json = scrub, as_json

    def format(self, record: logging.LogRecord) -> str:
        message, level = self._scrub(super().format(record)), record.levelname
        if self._as_json:
            return json.dumps(
                {"time": _now(), "level": level.lower(), "kind": "log", "logger": record.name, "message": message}
            )
        return f"{self.formatTime(record, '%H:%M:%S')} {level} {for_terminal(message)}"


def _sentence(event: Event) -> str:
    commit = f"{'still ' * (event.kind == 'rejected')}serving {short(event.commit)}" if event.commit else ""
    remarks = "; ".join(filter(None, [commit, *event.data.get("notes", ())]))
    return f"{event.agent}: {event.kind.replace('_', '-')}: {event.message}" + (f" ({remarks})" if remarks else "")


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _write(entry: dict[str, Any]) -> None:
    print(json.dumps(entry), file=sys.stdout, flush=True)
