"""The `mcp_servers` section."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from agentsd.config.section import Section, fault
from agentsd.config.variables import Setting, is_credential_name, settings_in

# `--token=VALUE`, `API_KEY=VALUE`, or a header as in `--header "Authorization: VALUE"`
_ASSIGNMENT = re.compile(r"(?:--header=)?([\w.-]+)(?:=|: *)(.*)", re.DOTALL)


class McpServerConfig(Section):
    command: str | None = Field(None, min_length=1)
    """The program of a server that speaks over standard input and output."""
    args: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    """Its variables. Beyond these it gets only HOME, PATH and the like."""
    cwd: str | None = None
    """Where it runs. By default, the agents directory."""
    url: str | None = Field(None, min_length=1)
    """The address of a server that speaks HTTP."""
    headers: dict[str, str] = Field(default_factory=dict)
    transport: Literal["stdio", "http", "sse"] | None = None
    """By default `stdio` for a command, `sse` for a URL that ends in /sse, and otherwise streamable `http`."""
    tools: list[str] | None = None
    """The only tools to offer, by the server's names for them. By default, all."""
    prefix: bool = False
    """Name each tool SERVER_TOOL, even if its own name is free."""
    timeout: PositiveFloat | None = None
    """Seconds for one call."""
    disabled: bool = False
    description: str | None = None
    """For people."""
    auto_approve: list[str] = Field(default_factory=list, alias="autoApprove")
    """Other clients' key. It has no effect, since no call waits for approval: limit a server with `tools`."""
    always_allow: list[str] = Field(default_factory=list, alias="alwaysAllow")
    """The same."""

    ALIASES: ClassVar = {"type": "transport", "serverUrl": "url", "httpUrl": "url"}

    @field_validator("transport", mode="before")
    @classmethod
    def _usual_spellings(cls, value: Any) -> Any:
        return "http" if value in ("streamable-http", "streamable_http", "streamableHttp") else value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise fault("a server needs either command or url")
        kind, foreign = ("url", ("args", "env", "cwd")) if self.url else ("command", ("headers",))
        for key in foreign:
            if getattr(self, key):
                raise fault(f"{key} does not go with {kind}", key)
        if self.transport and (self.transport == "stdio") == bool(self.url):
            raise fault(f"the transport {self.transport} does not go with {kind}", "transport")
        if self.url and not self.url.startswith(("http://", "https://", "${")):
            raise fault("url must begin with http:// or https://", "url")
        return self

    def connection_settings(self, *path: str) -> Iterator[Setting]:
        for key in ("command", "cwd", "url", "env", "headers"):
            yield from settings_in((*path, key), getattr(self, key))
        for index, (before, argument) in enumerate(zip(["", *self.args], self.args, strict=False)):
            if (assigned := _ASSIGNMENT.fullmatch(argument)) and is_credential_name(assigned[1]):
                yield Setting((*path, "args", index), assigned[2], credential=True)
            after_flag = before.startswith("-") and "=" not in before and not argument.startswith("-")
            yield Setting((*path, "args", index), argument, after_flag and is_credential_name(before))
