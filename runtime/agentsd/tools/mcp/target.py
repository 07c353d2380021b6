"""The address and settings that identify an MCP connection."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from agentsd.config.schema.mcp_servers import McpServerConfig
from agentsd.config.variables import Environment


@dataclass(frozen=True)
class Target:
    """An agent's MCP server, with its settings expanded.

    Equal targets share a connection across revisions. Agents never share one, since a server may hold state.
    """

    agent: str
    name: str
    transports: tuple[str, ...]  # Where the file names none for a URL, both, the likelier first.
    address: str = field(repr=False)  # the command or the URL
    args: tuple[str, ...] = field(repr=False)
    env: tuple[tuple[str, str], ...] = field(repr=False)
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    cwd: Path
    confined: bool  # The agent chose it, so it may lead nowhere else.

    @classmethod
    def of(cls, agent: str, name: str, config: McpServerConfig, directory: Path, variables: Environment | None) -> Self:
        """The target for a server's configuration. An overlay's server gets no `variables`."""
        expand = variables.expand if variables else str
        address = expand(config.command or config.url or "")
        return cls(
            agent,
            name,
            _transports(config, address),
            address,
            tuple(map(expand, config.args)),
            tuple(sorted((key, expand(value)) for key, value in config.env.items())),
            tuple(sorted((key, expand(value).strip()) for key, value in config.headers.items())),
            directory / expand(config.cwd or ""),
            confined=variables is None,
        )


def _transports(config: McpServerConfig, address: str) -> tuple[str, ...]:
    if config.command:
        return ("stdio",)
    if config.transport:
        return (config.transport,)
    ends_in_sse = address.partition("?")[0].rstrip("/").endswith("/sse")
    return ("sse", "http") if ends_in_sse else ("http", "sse")
