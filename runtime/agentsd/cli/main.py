"""The `agentsd` entry point: registers the commands, and turns errors into exit codes."""

import sys
from typing import Annotated

import typer

from agentsd.cli import (
    backup,
    blame,
    changes,
    chat,
    checks,
    demo,
    governance,
    init,
    plan,
    proposals,
    reports,
    rollouts,
    run,
    status,
    wait,
)
from agentsd.cli.calls import calls
from agentsd.cli.conversations import conversations
from agentsd.cli.output import say, warn
from agentsd.cli.tokens import tokens
from agentsd.cli.users import users
from agentsd.errors import AgentsdError
from agentsd_watcher import GitError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_COMMANDS = {
    "Run": (init.init, demo.demo, run.run, run.console, chat.chat),
    "Look": (status.status, reports.show, reports.log, reports.diff, reports.check, reports.schema),
    "Change": (changes.rollback, changes.promote, changes.rename),
    "Review": (checks.test, proposals.proposals, proposals.approve, proposals.reject),
    "Trace": (blame.blame, blame.replay, blame.bisect),
    "Deploy": (plan.plan, wait.wait, rollouts.feedback, rollouts.stats),
    "Keep": (backup.backup, backup.restore, backup.migrate),
    "Govern": (governance.suspend, governance.resume, governance.events, governance.memory),
}
for _panel, _commands in _COMMANDS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)
_checks = typer.Typer(no_args_is_help=True, help="Write checks.")
_checks.command()(checks.add)
app.add_typer(_checks, name="checks", rich_help_panel="Review")
app.add_typer(conversations, name="conversations", rich_help_panel="Keep")
app.add_typer(rollouts.rollout, name="rollout", rich_help_panel="Deploy")
app.add_typer(calls, name="calls", rich_help_panel="Review")
app.add_typer(users, name="users", rich_help_panel="Keep")
app.add_typer(tokens, name="tokens", rich_help_panel="Govern")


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
    """Runs the command line. An expected error is printed without a traceback, and exits with 1."""
    try:
        app(prog_name="agentsd")
    except (AgentsdError, GitError, OSError) as error:
        warn(f"error: {error}", "red")
        sys.exit(1)
