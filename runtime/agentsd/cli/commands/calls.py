"""`calls`: the tool calls that wait for a person."""

import json
from typing import Annotated

import typer

from agentsd.cli.client import api_path
from agentsd.cli.daemon_or_host import daemon_or_host, who
from agentsd.cli.options import Dir, Json, Url
from agentsd.cli.output import decision_in_words, print_json, print_outcome, say
from agentsd.cli.target import group_target
from agentsd.util.text import one_line

calls = typer.Typer(invoke_without_command=True, help="List, approve and reject the tool calls that wait for a person.")
_Id = Annotated[str, typer.Argument(metavar="ID", help="From `agentsd calls`.")]


_Decided = Annotated[bool, typer.Option("--decided", help="Also list the latest calls that no longer wait.")]


@calls.callback()
def _calls(
    context: typer.Context, directory: Dir = None, url: Url = None, as_json: Json = False, decided: _Decided = False
) -> None:
    """List, approve and reject the tool calls that wait for a person."""
    context.obj = directory, url
    if not context.invoked_subcommand:
        list_(context, directory, url, as_json, decided)


@calls.command("list")
def list_(
    context: typer.Context, directory: Dir = None, url: Url = None, as_json: Json = False, decided: _Decided = False
) -> None:
    """List the calls that wait, as `calls` alone does."""
    from agentsd.store.calls import NEVER_RUNS

    found = daemon_or_host(
        group_target(context, directory, url),
        lambda client: client.get("/api/calls?decided=true"),
        lambda host: host.calls.report(decided=True),
    )
    if as_json:
        return print_json([each for each in found if each["waits"] or decided])
    found = [each for each in found if each["waits"] or decided or each["blocked"] not in (None, NEVER_RUNS)]
    for each in found:
        whom = f"for {each['user']}, " if each["user"] else ""
        place = f"{each['state']}; {whom}in {each['conversation'] or 'an erased conversation'}"
        say(one_line(f"{each['id']}  {each['agent']}: {each['tool']} ({place})", 600), bold=True)
        say(f"  {json.dumps(each['arguments'], ensure_ascii=False)}")
        if not each["waits"]:
            say(f"  {decision_in_words(each)}")
    return None if found else say("No call waits.")


@calls.command()
def approve(context: typer.Context, call: _Id, directory: Dir = None, url: Url = None, as_json: Json = False) -> None:
    """Run a call, once and exactly as it is listed. Its conversation is told the result."""
    outcome = daemon_or_host(
        group_target(context, directory, url),
        lambda client: client.post(api_path("calls", call, "approve"), {"by": who()}),
        lambda host: host.calls.decide(call, "approved", who()),
    )
    print_outcome(outcome, as_json)


@calls.command()
def reject(
    context: typer.Context,
    call: _Id,
    reason: Annotated[str, typer.Option(help="Why. The agent is told.")] = "",
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Turn a call down. Its conversation is told."""
    outcome = daemon_or_host(
        group_target(context, directory, url),
        lambda client: client.post(api_path("calls", call, "reject"), {"by": who(), "reason": reason}),
        lambda host: host.calls.decide(call, "rejected", who(), reason),
    )
    print_outcome(outcome, as_json)
