"""The `mcp_servers` section."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from agentsd.config.schema.section import Section, fault
from agentsd.config.variables import Setting, is_credential_name, settings_in, without_references

# `--token=VALUE`, `API_KEY=VALUE`, or a header as in `--header "Authorization: VALUE"`
_ASSIGNMENT = re.compile(r"(?:--header=)?([\w.-]+)(?:=|: *)(.*)", re.DOTALL)
# `{env:NAME}`, `%NAME%` and `$NAME`, which other clients expand. The last may also be meant for a shell.
_FOREIGN_VARIABLE = re.compile(r"\{(?:env|file):[^{}]*\}|%[A-Z_][A-Z0-9_]{2,}%")
_SHELL_VARIABLE = re.compile(r"\$[A-Z_][A-Z0-9_]+")
_SHELL_FLAG = re.compile(r"-[a-z]*c")
_LEAST_MILLISECONDS = 5000  # Clients that count in seconds allow an hour at most.

TRANSPORT_SPELLINGS = {
    **dict.fromkeys(("streamable-http", "streamable_http", "streamableHttp", "streamable"), "http"),
    "local": "stdio",
    "remote": None,
}
_UNSUPPORTED = {
    **dict.fromkeys(
        ("oauth", "auth", "authProviderType", "headersHelper", "bearer_token_env_var", "env_http_headers"),
        "put a token in headers, as in `Authorization: Bearer ${TOKEN}`",
    ),
    **dict.fromkeys(("envFile", "env_vars"), "name each variable under env, as in `API_KEY: ${API_KEY}`"),
    **dict.fromkeys(("startup_timeout_sec", "startup_timeout_ms"), "set AGENTSD_MCP_CONNECT_SECONDS"),
}


class McpServerConfig(Section):
    """One MCP server. It takes the spellings of other clients too."""

    command: str | None = Field(None, min_length=1)
    """The program of a server that speaks over standard input and output. No shell runs it."""
    args: list[str] = Field(default_factory=list)
    """The program's arguments."""
    env: dict[str, str] = Field(default_factory=dict)
    """Its variables. Beyond these it gets only `HOME`, `LOGNAME`, `PATH`, `SHELL`, `TERM` and `USER`."""
    cwd: str | None = None
    """Where it runs. By default, the agents directory."""
    url: str | None = Field(None, min_length=1)
    """In place of `command`: the address of a server that speaks HTTP."""
    headers: dict[str, str] = Field(default_factory=dict)
    """Sent with every request to that address."""
    transport: Literal["stdio", "http", "sse"] | None = None
    """By default `stdio` for a command, and for a URL whichever of streamable `http` and `sse` the server speaks."""
    tools: list[str] | None = None
    """The only tools to offer, by the server's names for them. By default, or with `*`, all. Adding a name that a
    running server lacks is an error."""
    exclude_tools: list[str] = Field(default_factory=list)
    """Tools not to offer."""
    prefix: bool = False
    """Name each tool SERVER_TOOL, even if its own name is free."""
    timeout: PositiveFloat | None = None
    """Seconds for one call; by default, `AGENTSD_TOOL_TIMEOUT`. A multiple of 500 from 5000 up is read as milliseconds,
    as other clients write it."""
    tool_timeout_sec: PositiveFloat | None = None
    """In place of `timeout`: seconds, however many."""
    disabled: bool = False
    """Keep the entry, but do not connect."""
    enabled: bool = True
    """Other clients' key. False means `disabled: true`."""
    description: str | None = None
    """A note for people."""
    auto_approve: list[str] = Field(default_factory=list, alias="autoApprove")
    """Other clients' key. It has no effect: limit a server with `tools`, and ask for approval with `tool_rules`."""
    always_allow: list[str] = Field(default_factory=list, alias="alwaysAllow")
    """Other clients' key. Like `autoApprove`, it has no effect."""
    trust: bool = False
    """Other clients' key. Like `autoApprove`, it has no effect."""

    ALIASES: ClassVar = {
        **dict.fromkeys(("type", "transportType"), "transport"),
        **dict.fromkeys(("serverUrl", "httpUrl"), "url"),
        **dict.fromkeys(("includeTools", "enabledTools", "enabled_tools"), "tools"),
        **dict.fromkeys(("excludeTools", "disabledTools", "disabled_tools"), "exclude_tools"),
        "http_headers": "headers",
    }

    @classmethod
    def respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Renames other clients' keys to ours. One that we don't support is refused, with what to write instead."""
        for key in data:
            if key in _UNSUPPORTED:
                raise fault(f"{key} is not supported; {_UNSUPPORTED[key]}", key)
        if isinstance(data.get("command"), list):
            raise fault("command is the program alone; put its arguments in args, and variables in env", "command")
        for key, value in data.items():
            if key not in (*cls.keys(), *cls.ALIASES) and isinstance(value, dict) and value.keys() & {"command", "url"}:
                raise fault("this holds servers itself; each server goes directly under mcp_servers")
        for key in ("tools", "exclude_tools"):
            if len(spellings := [each for each in data if cls.ALIASES.get(each) == key]) > 1:
                raise fault(f"give either {spellings[0]} or {spellings[1]}, not both", spellings[1])
        return super().respell(data) | ({"disabled": True} if data.get("enabled") is False else {})

    @field_validator("transport", mode="before")
    @classmethod
    def _usual_spellings(cls, value: Any) -> Any:
        return TRANSPORT_SPELLINGS.get(value, value) if isinstance(value, str) else value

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
        if self.timeout and self.tool_timeout_sec:
            raise fault("give either timeout or tool_timeout_sec, not both", "timeout")
        if not self.enabled and not self.disabled:
            raise fault("enabled must be true or false, without quotes", "enabled")
        return self

    @property
    def only_tools(self) -> list[str] | None:
        """The names in `tools`, or None if it does not limit the server."""
        return None if self.tools is None or "*" in self.tools else self.tools

    def allows(self, tool: str) -> bool:
        """Whether the tool of that name is offered to the model."""
        return tool not in self.exclude_tools and (self.only_tools is None or tool in self.only_tools)

    @property
    def timeout_seconds(self) -> float | None:
        """The limit for one call, if the file sets one."""
        if self.timeout and self.timeout >= _LEAST_MILLISECONDS and self._timeout_is_ambiguous:
            return self.timeout / 1000
        return self.timeout or self.tool_timeout_sec

    @property
    def _timeout_is_ambiguous(self) -> bool:
        return self.timeout is not None and self.timeout >= 1000 and self.timeout % 500 == 0

    def doubts(self) -> Iterator[tuple[str, str]]:
        """Yields each key that another client would read differently, with a warning of how it is read here."""
        if self._timeout_is_ambiguous:
            reading = f"timeout: {self.timeout:.0f} is read as {self.timeout_seconds:g} seconds"
            yield "timeout", f"{reading}; some clients mean milliseconds, so write tool_timeout_sec to leave no doubt"
        has_script = any(map(_SHELL_FLAG.fullmatch, self.args))
        for setting in self.connection_settings():
            key, literal = str(setting.path[0]), without_references(setting.text)
            is_for_a_shell = key == "args" and has_script
            if _FOREIGN_VARIABLE.search(literal) or (_SHELL_VARIABLE.search(literal) and not is_for_a_shell):
                where = ".".join(map(str, setting.path))
                yield key, f"{where} is passed on as it is written; only ${{NAME}} is a variable"

    def connection_settings(self, *path: str) -> Iterator[Setting]:
        """Every value in which `${VAR}` is expanded."""
        for key in ("command", "cwd", "url", "env", "headers"):
            yield from settings_in((*path, key), getattr(self, key))
        for index, (before, argument) in enumerate(zip(["", *self.args], self.args, strict=False)):
            if (assigned := _ASSIGNMENT.fullmatch(argument)) and is_credential_name(assigned[1]):
                yield Setting((*path, "args", index), assigned[2], credential=True)
            after_flag = before.startswith("-") and "=" not in before and not argument.startswith("-")
            yield Setting((*path, "args", index), argument, after_flag and is_credential_name(before))
