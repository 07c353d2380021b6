"""`demo`: the whole loop, shown on a real daemon and a scratch copy of a directory."""

import asyncio
import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Literal

import typer

from agentsd.cli.commands.init import STARTER
from agentsd.cli.demo.cart import show_the_cart
from agentsd.cli.demo.loop import AGENT, FILE, show_the_loop
from agentsd.cli.demo.stage import staged
from agentsd.cli.output import say
from agentsd.errors import InvalidInput
from agentsd_watcher.location import create


def demo(
    topic: Annotated[
        Literal["rollout", "improve"] | None,
        typer.Argument(help="`rollout` shows two changes being judged, and `improve` an agent that learns."),
    ] = None,
    directory: Annotated[Path | None, typer.Option("--dir", help="Copy this directory, and not the starter.")] = None,
) -> None:
    """Show the whole loop on a scratch copy: edit, self-change, broken file, tool, rollback, graph. It needs no key."""
    if topic:
        _demo_topic(topic)
    else:
        _demo_loop(directory or STARTER)


def _demo_loop(source: Path) -> None:
    if not (source / FILE).is_file():
        raise InvalidInput(f"the demo needs {FILE} in {source}; without --dir it uses the starter directory")
    with tempfile.TemporaryDirectory(prefix="agentsd-demo-") as folder:
        scratch = Path(folder, "agents.d")
        shutil.copytree(source, scratch, ignore=shutil.ignore_patterns(".*", "overlays"))
        create(scratch)
        say(f"Starting the daemon on a scratch copy, {scratch}, with echo, the offline stand-in for a model.")
        with staged(scratch, AGENT) as stage:
            show_the_loop(stage)
            show_the_cart(stage)
    say("\nBoth conversations came through all of it. To go on by yourself: agentsd init && agentsd run", bold=True)


def _demo_topic(topic: str) -> None:
    from agentsd.cli.demo.improve import show_improve
    from agentsd.cli.demo.rollout import show_rollouts

    for name in [name for name in os.environ if name.startswith("AGENTSD_")]:
        del os.environ[name]  # The demo must not reach the user's state or model, nor read their `.env`.
    os.environ["no_proxy"] = "127.0.0.1"
    with tempfile.TemporaryDirectory(prefix="agentsd-demo-") as folder, contextlib.chdir(folder):
        create(Path(folder))
        asyncio.run((show_rollouts if topic == "rollout" else show_improve)(Path(folder)))
