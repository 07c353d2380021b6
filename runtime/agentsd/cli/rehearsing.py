"""How a command gets the events of a rehearsal, and shows its progress."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from agentsd.cli.client import agent_path
from agentsd.cli.output import warn
from agentsd.cli.target import Target

if TYPE_CHECKING:
    from agentsd.checks.service import Progress
    from agentsd.evals.service import EvalService

_LOG_SECONDS = 10


def progress(
    target: Target,
    agent: str,
    route: str,
    body: dict[str, Any],
    here: Callable[["EvalService"], "Progress"],
    *,
    keeps_results: bool = False,
) -> Iterator[dict[str, Any]]:
    """A rehearsal's events: from the daemon, which has the keys and the budget, or else from this process."""
    target.require(agent)
    if client := target.client():
        return client.events(agent_path(agent, route), body)
    from agentsd.cli.offline_checks import progress_here

    return progress_here(target.offline, agent, here, keeps_results=keeps_results)


@dataclass
class ProgressLine:
    """Shows ticks on standard error: in one line on a terminal, and now and then in a log."""

    _shown_at: float = field(default_factory=time.monotonic)
    _width: int = 0

    def without_ticks(self, events: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        """The other events."""
        try:
            for event in events:
                self._clear()
                if event["event"] == "progress":
                    self._show(event)
                else:
                    yield event
        except KeyboardInterrupt:
            self._clear()
            warn("Interrupted. Run it again, and it goes on from its cache.")
            raise

    def _show(self, tick: Mapping[str, Any]) -> None:
        text = f"  {tick['done']:,} of {tick['total']:,} runs"
        if sys.stderr.isatty():
            print(text, end="\r", file=sys.stderr, flush=True)
            self._width = len(text)
        elif time.monotonic() - self._shown_at >= _LOG_SECONDS:
            warn(text, "cyan")
            self._shown_at = time.monotonic()

    def _clear(self) -> None:
        if self._width:
            print(" " * self._width, end="\r", file=sys.stderr, flush=True)
            self._width = 0
