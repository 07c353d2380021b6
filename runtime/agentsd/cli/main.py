"""The `agentsd` entry point: registers the commands, and turns errors into exit codes."""

import sys
from collections.abc import Container, Sequence
from importlib import import_module
from typing import Annotated

import typer

from agentsd.cli.output import say, warn
from agentsd.errors import AgentsdError
from agentsd_watcher import GitError

_COMMANDS = {
    "Start here": {"demo": "demo", "init": "init", "run": "run", "chat": "chat", "status": "status", "console": "run"},
    "Test a change": {
        "check": "reports",
        **dict.fromkeys(("test", "improve"), "testing"),
        "schema": "reports",
        "checks": "checks",
    },
    "Release or undo a change": {
        "plan": "plan",
        "wait": "wait",
        **dict.fromkeys(("propose", "proposals", "approve", "reject"), "proposals"),
        **dict.fromkeys(("rollback", "promote", "rename"), "changes"),
        "rollout": "rollouts",
    },
    "Find out what happened": {
        **dict.fromkeys(("show", "diff", "log"), "reports"),
        "events": "events",
        "stats": "rollouts",
        **dict.fromkeys(("blame", "replay", "bisect"), "blame"),
    },
    "Look after customers": {
        "feedback": "rollouts",
        "memory": "governance",
        **{name: name for name in ("conversations", "calls", "handoffs", "users")},
    },
    "Operate the daemon": {
        **dict.fromkeys(("suspend", "resume"), "governance"),
        **dict.fromkeys(("backup", "restore", "migrate"), "backup"),
        "tokens": "tokens",
    },
}
"""By panel of the help: each command, and the module in `commands/` that defines it under that name."""

_ONLY_LOOK = ("status", "show", "log", "diff", "check", "schema")


def make_app(only: Container[str] | None = None) -> typer.Typer:
    """The command line, with all commands or `only` some. The modules of the others are not imported."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_agentsd)
    for panel, commands in _COMMANDS.items():
        for name, module in commands.items():
            if only is None or name in only:
                command = getattr(import_module(f"agentsd.cli.commands.{module}"), name)
                if isinstance(command, typer.Typer):
                    app.add_typer(command, name=name, rich_help_panel=panel)
                else:
                    app.command(rich_help_panel=panel)(command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"agentsd {version('agentsd')}")
        raise typer.Exit


def _agentsd(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Long-lived LLM agents whose configuration lives in git.

    To begin: `agentsd init`, then `agentsd chat support-bot`.
    For a daemon elsewhere, set AGENTSD_URL and AGENTSD_TOKEN.
    """


def app_for(arguments: Sequence[str]) -> typer.Typer:
    """As much of the command line as these arguments need."""
    first = "".join(arguments[:1])
    needs_no_other = first == "--version" or any(first in commands for commands in _COMMANDS.values())
    return make_app([first] if needs_no_other else None)


def only_looks(arguments: Sequence[str]) -> bool:
    """True for a command that runs nobody's code and writes nothing, so that it has nothing to tidy up."""
    return "".join(arguments[:1]) in _ONLY_LOOK


def run(app: typer.Typer) -> None:
    """Runs the command line. An expected error is printed without a traceback, and exits with 1."""
    try:
        app(prog_name="agentsd")
    except (AgentsdError, GitError, OSError) as error:
        warn(f"error: {error}", "red")
        sys.exit(1)
