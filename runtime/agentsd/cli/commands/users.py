"""`users`: export and erase what is stored of one user."""

import contextlib
import threading
from collections.abc import Awaitable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentsd.changes.change import Outcome
from agentsd.cli.client import Client, user_path
from agentsd.cli.daemon_or_host import daemon_or_host, who
from agentsd.cli.options import Dir, Json, Url
from agentsd.cli.output import print_json, print_outcome, warn
from agentsd.cli.target import Target
from agentsd.errors import AgentsdError
from agentsd.telemetry.events import DATABASE, Event

if TYPE_CHECKING:
    from agentsd.app.host import Host

users = typer.Typer(no_args_is_help=True, help="Export or erase what is stored of a user.")
_Id = Annotated[str, typer.Argument(metavar="ID", help="The user's id.")]


@users.command()
def export(user: _Id, directory: Dir = None, url: Url = None, as_json: Json = True) -> None:
    """Print a user's conversations, memories, calls, events and images, as JSON."""
    target, path = Target(directory, url), user_path(user, by=who())
    print_json(daemon_or_host(target, lambda client: client.get(path), lambda host: host.user_data.export(user, who())))


@users.command()
def delete(user: _Id, directory: Dir = None, url: Url = None, as_json: Json = False) -> None:
    """End a user's turns, and erase all that is stored of the user, for good."""

    def there(client: Client) -> Any:
        with _showing_progress(client):
            return client.delete(user_path(user), {"by": who()})

    def here(host: "Host") -> Awaitable[Outcome]:
        host.events.subscribe(_show_if_progress)
        return host.user_data.erase(user, who())

    print_outcome(daemon_or_host(Target(directory, url), there, here), as_json)


def _show_if_progress(event: Event) -> None:
    """Prints an event of this process, if it says how far the rewrite of the database has come."""
    if event.kind == "wiping":
        warn(event.message)


@contextlib.contextmanager
def _showing_progress(client: Client) -> Iterator[None]:
    """Prints how far the daemon's rewrite of the database has come, until the block ends."""
    is_over = threading.Event()

    def follow(after: int) -> None:
        with contextlib.suppress(AgentsdError):  # The request in the block says what is wrong.
            while not is_over.is_set():
                for entry in client.get(f"/api/events?agent={DATABASE}&after={after}&wait=1"):
                    after = entry["id"]
                    if entry["kind"] == "wiping" and not is_over.is_set():
                        warn(entry["message"])

    latest = max((entry["id"] for entry in client.get("/api/events?limit=1")), default=0)
    threading.Thread(target=follow, args=[latest], daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
