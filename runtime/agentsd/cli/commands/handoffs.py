"""`handoffs`: the conversations that are left to a person."""

from typing import Annotated

import typer

from agentsd.cli.client import agent_path
from agentsd.cli.daemon_or_host import daemon_or_host, who
from agentsd.cli.options import Agent, Conversation, Dir, Json, Url
from agentsd.cli.output import print_json, print_outcome, say
from agentsd.cli.target import Target, group_target
from agentsd.util.text import one_line

handoffs = typer.Typer(invoke_without_command=True)
_Name = Annotated[str, typer.Option("--as", metavar="NAME", help="Your name, which the customer reads.")]


@handoffs.callback()
def _handoffs(context: typer.Context, directory: Dir = None, url: Url = None, as_json: Json = False) -> None:
    """List the conversations that wait for a person or that one has, and answer in them."""
    context.obj = directory, url
    if context.invoked_subcommand:
        return None
    found = daemon_or_host(
        Target(directory, url), lambda client: client.get("/api/handoffs"), lambda host: host.store.handoffs.all()
    )
    if as_json:
        return print_json(found)
    for each in found:
        state = f"with {each['person']}" if each["person"] else "waits"
        say(one_line(f"{each['agent']} {each['id']} ({state}, since {each['since']}) {each['reason']}", 900))
    return None if found else say("No conversation waits for a person.")


@handoffs.command()
def take(
    context: typer.Context,
    agent: Agent,
    conversation: Conversation,
    name: _Name = "Support",
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Take a conversation over. Its messages are then stored, and the model is not called."""
    outcome = daemon_or_host(
        group_target(context, directory, url),
        lambda client: client.post(
            agent_path(agent, "take_over"), {"conversation": conversation, "by": name, "recorded_as": who()}
        ),
        lambda host: host.handoffs.take_over(agent, conversation, name, who()),
    )
    print_outcome(outcome, as_json)


@handoffs.command()
def reply(
    context: typer.Context,
    agent: Agent,
    conversation: Conversation,
    text: Annotated[str, typer.Argument(help="What the customer reads.")],
    name: _Name = "Support",
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Answer the customer, which takes her conversation over."""
    body = {"conversation": conversation, "by": name, "recorded_as": who(), "text": text}
    outcome = daemon_or_host(
        group_target(context, directory, url),
        lambda client: client.post(agent_path(agent, "reply"), body),
        lambda host: host.handoffs.reply(agent, conversation, name, text, who()),
    )
    print_outcome(outcome, as_json)


@handoffs.command()
def back(
    context: typer.Context,
    agent: Agent,
    conversation: Conversation,
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Give a conversation back to its agent, with all that was said."""
    outcome = daemon_or_host(
        group_target(context, directory, url),
        lambda client: client.post(agent_path(agent, "hand_back"), {"conversation": conversation, "by": who()}),
        lambda host: host.handoffs.hand_back(agent, conversation, who()),
    )
    print_outcome(outcome, as_json)
