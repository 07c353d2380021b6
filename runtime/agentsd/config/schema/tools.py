"""The `tools` and `secrets` sections."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, JsonValue, PositiveFloat, field_validator, model_validator

from agentsd.config.schema.code import check_parameters, entry_point
from agentsd.config.schema.http import METHODS, Headers, OperationSource, check_url, request_settings, url_arguments
from agentsd.config.schema.section import Section, fault
from agentsd.config.variables import Setting

META_TOOL_NAMES = frozenset(
    {
        "add_trigger",
        "check_budget",
        "check_mission",
        "connect_mcp_server",
        "create_tool",
        "forget_memory",
        "get_secret",
        "list_capabilities",
        "list_processes",
        "modify_instructions",
        "remove_trigger",
        "search_memory",
        "spawn_process",
        "store_memory",
    }
)

OPTIONAL_TOOL_NAMES = ("save_skill", "review_feedback", "search_conversation", "search_knowledge", "hand_off")
"""Built-in tools whose names are not reserved, since released files may use them. Each wins where it is turned on."""
BUILT_IN_TOOL_NAMES = (*META_TOOL_NAMES, *OPTIONAL_TOOL_NAMES, "load_skill")


def checked_tool_name(name: str) -> str:
    """The name, if a tool can have it."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise fault("a tool's name is 1 to 64 letters, digits, '_' or '-'")
    if name in META_TOOL_NAMES:
        raise fault("that is the name of a meta-tool")
    return name


ToolName = Annotated[str, AfterValidator(checked_tool_name)]


def _python_object(value: str) -> str:
    if not re.fullmatch(r"([^:]*[/\\])?[^:./\\]+\.py:\w+(\.\w+)*", value):
        raise fault("must look like 'folder/file.py:name'")
    return value


PythonObject = Annotated[str, AfterValidator(_python_object)]


def delegate_tool(name: str) -> str:
    """The name of the tool that asks a delegate."""
    return f"ask_{name.replace('.', '_')}"


def _delegate_name(name: str) -> str:
    if not (re.fullmatch(r"[\w-]+(\.[\w-]+)?", name, re.ASCII) and len(delegate_tool(name)) <= 64):
        raise fault("a delegate is the name of an agent or a child, of at most 60 characters")
    return name


DelegateName = Annotated[str, AfterValidator(_delegate_name)]


class ToolConfig(Section):
    """A tool: a Python object, inline code, or an HTTP request."""

    import_: str | None = Field(None, alias="import")
    """`package.module:name` of an installed function or LangChain tool. Only a base file may have this."""
    file: PythonObject | None = None
    """`folder/file.py:name` of a function or a LangChain tool, inside the directory and versioned with the agent. Only
    a base file may have this."""
    description: str | None = None
    """What the model is told about the tool. By default, the function's docstring."""
    parameters: dict[str, JsonValue] | None = None
    """For `code`: the JSON Schema of the arguments, of `type: object`. By default it comes from the signature.
    For `http` too, where by default each `{name}` in the URL is a required text."""
    code: str | None = None
    """In place of `import` or `file`: Python that defines `run`, for the sandbox."""
    timeout: PositiveFloat | None = None
    """Seconds for one call. By default `AGENTSD_TOOL_TIMEOUT`, or for `code` `AGENTSD_CODE_TIMEOUT`. Only a base file
    may have this."""
    http: str | None = None
    """In place of Python: `METHOD URL`, with `{name}` for an argument in the path or the query. The other `parameters`
    go into the query of a GET, HEAD or DELETE, and otherwise into a JSON body. Only a base file may have this."""
    headers: Headers = Field(default_factory=dict)
    """For `http`: sent with each request. `${VAR}` and `{user.ATTRIBUTE}` are filled in."""
    query: list[str] = Field(default_factory=list)
    """For `http`: arguments that go into the query, whatever the method."""
    comma_separated: list[str] = Field(default_factory=list)
    """For `http`: lists that go into the query as `a=1,2`, and not as `a=1&a=2`."""
    body: str | None = None
    """For `http`: the argument that is the whole body."""
    source: OperationSource | None = None
    """Set by agentsd, for a tool that comes from `openapi`."""

    @field_validator("import_")
    @classmethod
    def _names_an_object(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", value):
            raise fault("must look like 'package.module:name'")
        return value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.import_, self.file, self.code, self.http].count(None) != 3:
            raise fault("a tool needs either import or code, or else file or http")
        if self.http is not None:
            self._check_request()
            return self
        for key in ("headers", "query", "comma_separated", "body", "source"):
            if getattr(self, key):
                raise fault(f"{key} is only for an http tool", key)
        if self.code is None and self.parameters is not None:
            raise fault("an imported tool's parameters come from its signature", "parameters")
        if self.code is not None:
            entry_point(self.code)
            if self.parameters is not None:
                check_parameters(self.code, self.parameters)
        return self

    def _check_request(self) -> None:
        if self.method not in METHODS:
            raise fault(f"http must look like 'GET https://host/path', with one of {', '.join(METHODS)}", "http")
        check_url(self.url, "http")
        if not self.description:
            raise fault("an http tool needs a description, which tells the model what it does")
        schema = self.http_parameters
        if schema.get("type") != "object" or not isinstance(declared := schema.get("properties", {}), dict):
            raise fault("parameters must be a JSON Schema of type: object, with properties", "parameters")
        for name in (*url_arguments(self.url), *self.query, *self.comma_separated, *filter(None, [self.body])):
            if name not in declared:
                raise fault(f"parameters must have the property '{name}', which the request uses", "parameters")
        if self.body and self.method in ("GET", "HEAD"):
            raise fault(f"a {self.method} has no body", "body")

    @property
    def method(self) -> str:
        """The method of an `http` tool."""
        return (self.http or "").partition(" ")[0]

    @property
    def url(self) -> str:
        """The URL of an `http` tool, as it is written."""
        return (self.http or "").partition(" ")[2].strip()

    @property
    def http_parameters(self) -> dict[str, Any]:
        """The JSON Schema of an `http` tool's arguments."""
        names = url_arguments(self.url)
        implied = {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}
        return self.parameters or implied

    @property
    def body_arguments(self) -> list[str]:
        """The arguments that are the fields of an `http` tool's body."""
        if self.body or self.method in ("GET", "HEAD", "DELETE"):
            return []
        elsewhere = {*url_arguments(self.url), *self.query}
        return [name for name in self.http_parameters.get("properties", {}) if name not in elsewhere]

    @property
    def query_arguments(self) -> list[str]:
        """The arguments that are added to the query of an `http` tool's URL."""
        elsewhere = {*url_arguments(self.url), *self.body_arguments, self.body}
        return [name for name in self.http_parameters.get("properties", {}) if name not in elsewhere]

    def connection_settings(self, name: str) -> Iterator[Setting]:
        """The URL and then the headers of an `http` tool, each under the key at which it is written."""
        if self.source:
            base_url = self.url.removesuffix(self.source.path)
            yield from request_settings(("openapi", self.source.api), "base_url", base_url, self.headers)
        elif self.http:
            yield from request_settings(("tools", name), "http", self.url, self.headers)


class SecretConfig(Section):
    """A secret that the model passes to tools by a placeholder (its handle), without seeing the value."""

    value: str = Field(min_length=1)
    """The secret itself. Write it as `${VAR}`."""
    tools: list[str] = Field(default_factory=list)
    """The tools that get the value, by the names that the model sees: those of the base file or of its MCP servers."""
