"""One revision's tools from all their sources, each under a name that every provider takes."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from agentsd.config.overlay import digest
from agentsd.config.schema.tools import META_TOOL_NAMES
from agentsd.config.spec import Spec
from agentsd.tools.mcp.connection import Connection, McpServerStatus
from agentsd.tools.mcp.pool import Pool
from agentsd.tools.secrets import with_secrets
from agentsd.tools.tool import Tool
from agentsd.util.text import cut, did_you_mean, each_text, one_line

_LONGEST = 64
_INSTRUCTIONS_CHARS = 4000  # of one server
_ALL_INSTRUCTIONS_CHARS = 12_000
_MAX_WARNINGS = 20
_INVALID = re.compile(r"[^A-Za-z0-9_-]")


@dataclass(frozen=True)
class _Claim:
    """A tool's request for a name, which it gets unless another tool wants it too."""

    owner: str
    name: str
    tool: Tool | None  # None for one that the file lists, and that its server has yet to show
    prefixed: bool = False


@dataclass(eq=False, repr=False)
class Toolbox:
    """The tools of one revision. A server's are those that it last listed, so they can change within the revision.

    Whoever makes it holds it, and must `release` it.
    """

    _spec: Spec
    _own: Mapping[str, Tool]
    servers: Mapping[str, Connection]
    _secrets: Mapping[str, str]
    _pool: Pool
    _built_in: Mapping[str, Tool] = field(default_factory=dict)  # those of its skills and delegates

    def __post_init__(self) -> None:
        self._references = 1
        for connection in self.servers.values():
            connection.on_listing.add(self._refresh)
        self._refresh()

    def acquire(self) -> None:
        """Keeps its connections open until `release`."""
        self._references += 1
        for connection in self.servers.values():
            connection.references += 1

    def release(self) -> None:
        """Undoes one `acquire`. A connection closes when nothing holds it."""
        self._references -= 1
        for connection in self.servers.values():
            if not self._references:
                connection.on_listing.discard(self._refresh)
            self._pool.release(connection)

    def server_status(self) -> dict[str, McpServerStatus]:
        """The `mcp_servers` of an agent's status."""
        statuses = {name: connection.status() for name, connection in self.servers.items()}
        for name, warnings in self._warnings.items():
            if warnings:
                statuses[name]["warnings"] = warnings
        return statuses

    def _refresh(self) -> None:
        self.tools: Mapping[str, Tool] = self._named()  # by the names that the model sees
        self.instructions = self._server_instructions()
        self._warnings = {name: self._warnings_of(name) for name in self.servers}
        for name, connection in self.servers.items():
            connection.warn(self._warnings[name])

    def _server_instructions(self) -> list[str]:
        """Notes for the system prompt: what each server says of the use of its tools. They outlast an outage."""
        texts = {
            name: self._pool.scrub(connection.listing.instructions).strip()
            for name, connection in self.servers.items()
            if connection.listing and connection.listing.instructions.strip() and self._offers_tools(name)
        }
        limit = min(_INSTRUCTIONS_CHARS, _ALL_INSTRUCTIONS_CHARS // max(1, len(texts)))
        return [f"The MCP server {name} says of its tools:\n{cut(text, limit)}" for name, text in texts.items()]

    def _offers_tools(self, server: str) -> bool:
        config = self._spec.config.mcp_servers[server]
        return any(config.allows(tool.name) for tool in self.servers[server].listed)

    def _warnings_of(self, server: str) -> list[str]:
        """Why the agent lacks tools that a person would expect of this server, or has some that it should not."""
        config = self._spec.config.mcp_servers[server]
        listing = self.servers[server].listing
        if listing is None:
            return []
        known = [*(tool.name for tool in listing.tools), *listing.left_out]
        found = [listing.cut_short] if listing.cut_short else []
        expected = () if config.only_tools else listing.for_apps
        missing = {name: why for name, why in listing.left_out.items() if config.allows(name) and name not in expected}
        found += [f"the tool '{name}' is left out: {why}" for name, why in missing.items()]
        for name in (*(config.only_tools or ()), *config.exclude_tools):
            if name not in known:
                found.append(f"the server has no tool '{name}'{did_you_mean(name, known)}")
        if not found and not self._offers_tools(server):
            found.append("tools and exclude_tools leave none of its tools" if known else "the server lists no tools")
        if len(found) > _MAX_WARNINGS:
            found[_MAX_WARNINGS:] = [f"there are {len(found) - _MAX_WARNINGS:,} more warnings"]
        return [one_line(self._pool.scrub(warning)) for warning in found]

    def _named(self) -> dict[str, Tool]:
        """Names the tools. A name goes to the highest rank that claims it, and within a rank to nobody if two do."""
        base, overlay = self._spec.base, self._spec.overlay
        ranks = (
            (False, [_Claim("own", name, tool) for name, tool in self._built_in.items()]),
            (True, [_Claim("own", name, self._own[name]) for name in base.tools]),
            (True, [*self._served(base.mcp_servers)]),
            (False, [_Claim("own", name, self._own[name]) for name in overlay.tools]),
            (False, [*self._served(overlay.mcp_servers)]),
        )
        tools, taken = {}, {*META_TOOL_NAMES, *(["save_skill"] if base.allows("allow_skill_creation") else [])}
        possible: dict[str, tuple[str, str]] = {}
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
                    possible[name] = (claim.name, _qualified(claim, set()))
        return {
            name: replace(tool, other_names=tuple(each for each in possible[name] if each not in tools))
            for name, tool in tools.items()
        }

    def _served(self, names: Mapping[str, object]) -> Iterator[_Claim]:
        for server in (name for name in names if name in self.servers):
            config, connection = self._spec.config.mcp_servers[server], self.servers[server]
            listed = {each.name: each for each in connection.listed}
            for name in filter(config.allows, dict.fromkeys(config.only_tools or listed)):
                tool = None
                if found := listed.get(name):
                    # A server may quote its own settings where it describes a tool.
                    description, parameters = each_text([found.description, found.parameters], self._pool.scrub)
                    tool = Tool(name, description, parameters, partial(connection.call, found), config.timeout_seconds)
                    tool = replace(tool, version=digest([name, config.url, config.command, config.args]))
                yield _Claim(server, name, tool, config.prefix)


def _is_valid(name: str) -> bool:
    return 0 < len(name) <= _LONGEST and not _INVALID.search(name)


def _qualified(claim: _Claim, taken: set[str]) -> str:
    name = f"{claim.owner}_{claim.name}"
    if _is_valid(name) and name not in taken:
        return name
    return f"{_INVALID.sub('_', name)[: _LONGEST - 9]}_{digest([claim.owner, claim.name])[:8]}"
