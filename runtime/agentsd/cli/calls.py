"""`calls`: the tool calls that wait for a person."""

import json
from typing import Annotated
from urllib.parse import quote

import typer

from agentsd.cli.changes import who
from agentsd.cli.daemon_or_host import daemon_or_host, print_outcome
from agentsd.cli.options import Dir, Json
from agentsd.cli.output import print_json, say
from agentsd.util.text import one_line

calls = typer.Typer(invoke_without_command=True, help="List, approve and reject the tool calls that wait for a person.")
_Id = Annotated[str, typer.Argument(metavar="ID", help="From `agentsd calls`.")]


@calls.callback()
def _calls(context: typer.Context, directory: Dir = None, as_json: Json = False) -> None:
    """List, approve and reject the tool calls that wait for a person."""
    context.obj = directory
    if not context.invoked_subcommand:
        list_(context, directory, as_json)


@calls.command("list")
def list_(context: typer.Context, directory: Dir = None, as_json: Json = False) -> None:
    """List the calls that wait, as `calls` alone does."""
    found = daemon_or_host(
        directory or context.obj, lambda client: client.get("/api/calls"), lambda host: host.calls.report()
    )
    if as_json:
        return print_json(found)
    for each in found:
        whom = f"for {each['user']}, " if each["user"] else ""
        say(
            one_line(
                f"{each['id']}  {each['agent']}: {each['tool']} ({each['state']}; {whom}in {each['conversation']})", 600
            ),
            bold=True,
        )
        say(f"  {json.dumps(each['arguments'], ensure_ascii=False)}")
    return None if found else say("No call waits.")


@calls.command()
def approve(context: typer.Context, call: _Id, directory: Dir = None, as_json: Json = False) -> None:
    """Run a call, once and exactly as it is listed. Its conversation is told the result."""
    outcome = daemon_or_host(
        directory or context.obj,
        lambda client: client.post(f"/api/calls/{quote(call, safe='')}/approve", {"by": who()}),
        lambda host: host.calls.decide(call, "approved", who()),
    )
    print_outcome(outcome, as_json)


@calls.command()
def reject(
    context: typer.Context,
    call: _Id,
    reason: Annotated[str, typer.Option(help="Why. The agent is told.")] = "",
    directory: Dir = None,
    as_json: Json = False,
) -> None:
    """Turn a call down. Its conversation is told."""
    outcome = daemon_or_host(
        directory or context.obj,
        lambda client: client.post(f"/api/calls/{quote(call, safe='')}/reject", {"by": who(), "reason": reason}),
        lambda host: host.calls.decide(call, "rejected", who(), reason),
    )
    print_outcome(outcome, as_json)
