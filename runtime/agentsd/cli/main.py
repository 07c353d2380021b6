"""`agentsd`: the commands, and how a failure ends one."""

import sys
from typing import Annotated

import typer

from agentsd.cli import (
    approving,
    changing,
    chatting,
    checking,
    demo,
    deploying,
    governing,
    keeping,
    reporting,
    running,
    starting,
    tracing,
    waiting,
)
from agentsd.cli.output import say, warn
from agentsd.errors import AgentsdError
from agentsd_watcher import GitError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_COMMANDS = {
    "Run": (starting.init, demo.demo, running.run, running.console, chatting.chat),
    "Look": (reporting.status, reporting.show, reporting.log, reporting.diff, reporting.check, reporting.schema),
    "Change": (changing.rollback, changing.promote, changing.rename),
    "Review": (checking.test, approving.proposals, approving.approve, approving.reject),
    "Trace": (tracing.blame, tracing.replay, tracing.bisect),
    "Deploy": (deploying.plan, waiting.wait),
    "Keep": (keeping.backup, keeping.restore, keeping.migrate),
    "Govern": (governing.suspend, governing.resume, governing.events, governing.memory),
}
for _panel, _commands in _COMMANDS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)
_checks = typer.Typer(no_args_is_help=True, help="Write checks.")
_checks.command()(checking.add)
app.add_typer(_checks, name="checks", rich_help_panel="Review")
app.add_typer(keeping.conversations, name="conversations", rich_help_panel="Keep")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"agentsd {version('agentsd')}")
        raise typer.Exit


@app.callback()
def _agentsd(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Long-lived LLM agents whose configuration lives in git."""


def main() -> None:
    try:
        app(prog_name="agentsd")
    except (AgentsdError, GitError, OSError) as error:
        warn(f"error: {error}", "red")
        sys.exit(1)
