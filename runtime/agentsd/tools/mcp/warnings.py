"""Warns of MCP servers in a base file that may not do what its author means."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from agentsd.config import layout
from agentsd.config.spec import Spec
from agentsd.config.variables import Environment
from agentsd.errors import FieldError


def server_warnings(spec: Spec, environment: Environment, directory: Path, state_dir: Path) -> Iterator[FieldError]:
    """Yields the warnings about an agent's MCP servers that need no connection. Blocks."""
    for name, server in spec.base.mcp_servers.items():
        for key, doubt in () if server.disabled else dict.fromkeys(server.doubts()):
            yield FieldError(("mcp_servers", name, key), f"mcp_servers.{name}: {doubt}")
    yield from _exposures(spec, environment, directory, state_dir)


def _exposures(spec: Spec, environment: Environment, directory: Path, state_dir: Path) -> Iterator[FieldError]:
    """Warns of servers whose arguments give them the agent's own files or state, a way around its permissions."""
    overlays, state = _real(directory / layout.OVERLAYS), _real(state_dir)
    places = {"the agents directory": _real(directory), "the overlays": overlays, "the state": state}
    for name, server in spec.base.mcp_servers.items():
        start = directory / environment.expand(server.cwd or "")
        for index, written in enumerate(() if server.disabled else server.args):
            paths = [] if environment.unset(written) else _paths(environment.expand(written), start)
            taken = [what for what, place in places.items() if any(map(place.is_relative_to, paths))]
            taken += [what for what in ("the overlays", "the state") for it in paths if it.is_relative_to(places[what])]
            if taken:
                message = f"{written} takes in {taken[0]}, so the agent can go around its permissions"
                yield FieldError(("mcp_servers", name, "args", index), f"mcp_servers.{name}: {message}")


def _paths(argument: str, start: Path) -> list[Path]:
    """The paths that an argument may name: all of it, or a part as in `--root=PATH`, `PATH:/data` and `src=PATH`."""
    texts = (text for text in (argument, *re.split("[=,:]", argument)) if text and not text.startswith("-"))
    paths = (start / os.path.expanduser(text) for text in texts)  # noqa: PTH111 - Path's raises
    return [_real(path) for path in paths if str(path).isprintable()]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
