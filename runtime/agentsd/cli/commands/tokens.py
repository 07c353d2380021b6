"""`tokens`: named tokens, each with a role."""

from typing import Annotated, Literal

import typer

from agentsd.cli.client import api_path
from agentsd.cli.daemon_or_host import daemon_or_host, who
from agentsd.cli.options import Dir, Json, Url
from agentsd.cli.output import local_time, print_json, print_outcome, say, table
from agentsd.cli.target import Target

tokens = typer.Typer(no_args_is_help=True, help="Create, list and revoke named tokens.")
_Name = Annotated[str, typer.Argument(metavar="NAME", help="Who holds it. The record names them so.")]


@tokens.command()
def create(
    name: _Name,
    role: Annotated[Literal["chat", "viewer", "editor", "approver", "admin"], typer.Option(help="What it may do.")],
    agents: Annotated[str | None, typer.Option(metavar="A,B", help="Limit it to these agents.")] = None,
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Make a token, and print it once, as the last line."""
    only = None if agents is None else [each.strip() for each in agents.split(",") if each.strip()]
    made = daemon_or_host(
        Target(directory, url),
        lambda client: client.post("/api/tokens", {"name": name, "role": role, "agents": only, "by": who()}),
        lambda host: host.tokens.create(name, role, only, who()),
    )
    if as_json:
        return print_json(made)
    say(f"The {role} token of {name}. Only its hash is stored, so copy it now:")
    return say(made["token"])


@tokens.command("list")
def list_(directory: Dir = None, url: Url = None, as_json: Json = False) -> None:
    """List the tokens' holders and roles."""
    found = daemon_or_host(
        Target(directory, url), lambda client: client.get("/api/tokens"), lambda host: host.tokens.report()
    )
    if as_json:
        return print_json(found)
    rows = (
        [each["name"], each["role"], ",".join(each["agents"] or ["all"]), local_time(each["created"])] for each in found
    )
    return table(("NAME", "ROLE", "AGENTS", "CREATED"), rows)


@tokens.command()
def revoke(name: _Name, directory: Dir = None, url: Url = None, as_json: Json = False) -> None:
    """End a token at once, on every node and in the console."""
    outcome = daemon_or_host(
        Target(directory, url),
        lambda client: client.delete(api_path("tokens", name), {"by": who()}),
        lambda host: host.tokens.revoke(name, who()),
    )
    print_outcome(outcome, as_json)
