"""One revision's tools from all their sources, each under a name that every provider takes."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from agentsd.config.overlay import digest
from agentsd.config.spec import Spec
from agentsd.config.tool_schema import META_TOOL_NAMES
from agentsd.tools.mcp_pool import Connection, Pool
from agentsd.tools.secrets import with_secrets
from agentsd.tools.tool import Tool

_LONGEST = 64
_INVALID = re.compile(r"[^A-Za-z0-9_-]")


@dataclass(frozen=True)
class _Claim:
    owner: str
    name: str
    tool: Tool | None  # None for one that the file lists, and that its server has yet to show
    prefixed: bool = False


class Toolbox:
    """A server's tools are those that it last listed, so they can change within a revision."""

    def __init__(
        self,
        spec: Spec,
        own: Mapping[str, Tool],
        servers: Mapping[str, Connection],
        secrets: Mapping[str, str],
        pool: Pool,
    ) -> None:
        self._spec, self._own, self.servers, self._secrets, self._pool = spec, own, servers, secrets, pool
        self._listings: list[object] | None = None
        self._tools: dict[str, Tool] = {}

    def hold(self) -> None:
        for connection in self.servers.values():
            connection.holders += 1

    def release(self) -> None:
        for connection in self.servers.values():
            self._pool.release(connection)

    @property
    def tools(self) -> Mapping[str, Tool]:
        listings: list[object] = [connection.listed for connection in self.servers.values()]
        if listings != self._listings:
            self._listings, self._tools = listings, self._named()
        return self._tools

    def _named(self) -> dict[str, Tool]:
        """A name goes to the highest rank that claims it, and within a rank to nobody if two do."""
        base, overlay = self._spec.base, self._spec.overlay
        ranks = (
            (True, [_Claim("own", name, self._own[name]) for name in base.tools]),
            (True, [*self._served(base.mcp_servers)]),
            (False, [_Claim("own", name, self._own[name]) for name in overlay.tools]),
            (False, [*self._served(overlay.mcp_servers)]),
        )
        tools, taken = {}, set(META_TOOL_NAMES)
        for from_base, claims in ranks:
            wanted = Counter(claim.name for claim in claims if not claim.prefixed)
            plain = {name for name, count in wanted.items() if count == 1 and name not in taken and _is_valid(name)}
            taken |= plain
            for claim in sorted(claims, key=lambda claim: (claim.owner, claim.name)):
                name = claim.name if claim.name in plain and not claim.prefixed else _qualified(claim, taken)
                taken.add(name)
                if claim.tool:
                    granted = {key: value for key, value in self._secrets.items() if name in base.secrets[key].tools}
                    tools[name] = with_secrets(replace(claim.tool, name=name), granted if from_base else {})
        return tools

    def _served(self, names: Mapping[str, object]) -> Iterator[_Claim]:
        for server in (name for name in names if name in self.servers):
            config, connection = self._spec.config.mcp_servers[server], self.servers[server]
            listed = {each.name: each for each in connection.listed}
            for name in listed if config.tools is None else dict.fromkeys(config.tools):
                tool = None
                if found := listed.get(name):
                    description, parameters = self._scrubbed([found.description, found.parameters])
                    tool = Tool(name, description, parameters, partial(connection.call, name), config.timeout)
                yield _Claim(server, name, tool, config.prefix)

    def _scrubbed(self, data: Any) -> Any:
        """A server may quote its own settings where it describes a tool."""
        if isinstance(data, dict):
            return {key: self._scrubbed(item) for key, item in data.items()}
        if isinstance(data, list):
            return [self._scrubbed(item) for item in data]
        return self._pool.scrub(data) if isinstance(data, str) else data


def _is_valid(name: str) -> bool:
    return 0 < len(name) <= _LONGEST and not _INVALID.search(name)


def _qualified(claim: _Claim, taken: set[str]) -> str:
    name = f"{claim.owner}_{claim.name}"
    if _is_valid(name) and name not in taken:
        return name
    return f"{_INVALID.sub('_', name)[: _LONGEST - 9]}_{digest([claim.owner, claim.name])[:8]}"
