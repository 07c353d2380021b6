"""Shows how far the rewrite of a large database is, while an erasure waits for it."""

import contextlib
import threading
from collections.abc import Iterator

from agentsd.cli.client import Client
from agentsd.cli.output import warn
from agentsd.errors import AgentsdError
from agentsd.telemetry.events import DATABASE, Event

_EVENTS = f"/api/events?agent={DATABASE}"


def show_if_progress(event: Event) -> None:
    """Prints an event of this process, if it tells of a rewrite."""
    if event.kind == "wiping":
        warn(event.message)


@contextlib.contextmanager
def showing_progress(client: Client) -> Iterator[None]:
    """Prints what a daemon tells of a rewrite, until the block ends."""
    is_over = threading.Event()

    def follow(after: int) -> None:
        with contextlib.suppress(AgentsdError):  # The request in the block says what is wrong.
            while not is_over.is_set():
                for entry in client.get(f"{_EVENTS}&after={after}&wait=1"):
                    after = entry["id"]
                    if entry["kind"] == "wiping" and not is_over.is_set():
                        warn(entry["message"])

    latest = max((entry["id"] for entry in client.get("/api/events?limit=1")), default=0)
    threading.Thread(target=follow, args=[latest], daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
