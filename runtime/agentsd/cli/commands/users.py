"""`users`: export and erase what is stored of one user."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from agentsd.changes.change import Outcome
from agentsd.cli.client import Client
from agentsd.cli.commands.changes import who
from agentsd.cli.daemon_or_host import daemon_or_host, print_outcome
from agentsd.cli.options import Dir, Json
from agentsd.cli.output import print_json
from agentsd.cli.wipe_progress import show_if_progress, showing_progress

if TYPE_CHECKING:
    from agentsd.app.host import Host

users = typer.Typer(no_args_is_help=True, help="Export or erase what is stored of a user.")
_Id = Annotated[str, typer.Argument(metavar="ID", help="The user's id.")]


@users.command()
def export(user: _Id, directory: Dir = None, as_json: Json = True) -> None:
    """Print a user's conversations, memories, calls, events and images, as JSON."""
    print_json(
        daemon_or_host(directory, lambda client: client.get(_path(user)), lambda host: host.user_data.export(user))
    )


@users.command()
def delete(user: _Id, directory: Dir = None, as_json: Json = False) -> None:
    """End a user's turns, and erase all that is stored of the user, for good."""

    def there(client: Client) -> Any:
        with showing_progress(client):
            return client.delete(_path(user), {"by": who()})

    def here(host: "Host") -> Awaitable[Outcome]:
        host.events.subscribe(show_if_progress)
        return host.user_data.erase(user, who())

    print_outcome(daemon_or_host(directory, there, here), as_json)


def _path(user: str) -> str:
    return f"/api/users/{quote(user, safe='', errors='replace')}"
