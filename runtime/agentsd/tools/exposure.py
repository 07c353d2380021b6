"""Finds MCP servers that were handed the agent's own files or state. No promise binds such a server."""

import os
from collections.abc import Iterator
from pathlib import Path

from agentsd.config import layout
from agentsd.config.spec import Spec
from agentsd.config.variables import Environment
from agentsd.errors import FieldError


def exposures(spec: Spec, environment: Environment, directory: Path, state_dir: Path) -> Iterator[FieldError]:
    """Blocks."""
    places = {"the agents directory": directory, "the overlays": directory / layout.OVERLAYS, "the state": state_dir}
    for name, server in spec.base.mcp_servers.items():
        for index, written in enumerate(() if server.disabled else server.args):
            text = environment.expand(written)
            text = text.partition("=")[2] if text.startswith("-") else text
            if not text or not text.isprintable():
                continue
            start = directory / environment.expand(server.cwd or "")
            given = Path(os.path.realpath(start / os.path.expanduser(text)))  # noqa: PTH111 - Path's raises
            taken = [what for what, place in places.items() if place.is_relative_to(given)]
            if taken := taken or ["the state"] * given.is_relative_to(state_dir):
                message = f"{written} takes in {taken[0]}, so the agent can go around its permissions"
                yield FieldError(("mcp_servers", name, "args", index), f"mcp_servers.{name}: {message}")
