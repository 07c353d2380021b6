"""The `openapi` section, and the templates of an `http` tool's request line and headers."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Self

from pydantic import AfterValidator, Discriminator, Field, PositiveFloat, Tag, model_validator

from agentsd.config.schema.section import Section, fault
from agentsd.config.variables import Setting, is_credential_name

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
PLACEHOLDER = re.compile(r"(?<!\$)\{([\w.-]+)\}")
"""`{id}` in a URL, or `{user.token}` in a header."""
_VARIABLE = re.compile(r"\$\{[^{}]*\}")
_SET_BY_THE_CLIENT = ("content-length", "transfer-encoding", "connection")


def url_arguments(url: str) -> list[str]:
    """The arguments that a URL's template names."""
    return list(dict.fromkeys(PLACEHOLDER.findall(url)))


def check_url(url: str, key: str) -> None:
    """Refuses a URL in which an argument could fill anything but a path segment or a query value."""
    if not url.startswith(("http://", "https://", "${")):
        raise fault(f"{key}: the URL must begin with http://, https:// or a ${{VAR}}", key)
    masked = PLACEHOLDER.sub("\0", _VARIABLE.sub("x", url))
    address, _, query = masked.partition("?")
    if re.search(r"[\s#]|(?<!\$)\{", masked) or "\0" in url:
        raise fault(f"{key}: the URL can't have a space or a #, and an argument is written {{name}}", key)
    if "\0" in address.split("://", 1)[-1].partition("/")[0]:
        raise fault(f"{key}: an argument can't fill the host; put a / before it", key)
    if any("\0" in pair.partition("=")[0] for pair in query.split("&")):
        raise fault(f"{key}: an argument can fill a query's value, and not its name", key)
    if any(name.startswith("user.") for name in url_arguments(url)):
        raise fault(f"{key}: a user's attribute can't stand in a URL; name an argument, and bind it in tool_rules", key)


def _checked_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or name.lower() in _SET_BY_THE_CLIENT:
            raise fault(f"{name[:60]!r} is no header that a tool can set")
        if not all(re.fullmatch(r"user\.[\w-]+", each) for each in PLACEHOLDER.findall(value)):
            raise fault(f"{name}: an argument can't fill a header; only ${{VAR}} and {{user.ATTRIBUTE}} can", name)
    return headers


Headers = Annotated[dict[str, str], AfterValidator(_checked_headers)]


def user_attributes(header: str) -> list[str]:
    """The attributes of the user, `id` among them, that a header's value names."""
    return [each.removeprefix("user.") for each in PLACEHOLDER.findall(header)]


def request_settings(path: tuple[str, ...], url_key: str, url: str, headers: Mapping[str, str]) -> Iterator[Setting]:
    """The values of a request in which `${VAR}` is expanded. A placeholder is no secret that is written out."""
    yield Setting((*path, url_key), PLACEHOLDER.sub("", url))
    for name, value in headers.items():
        yield Setting((*path, "headers", name), PLACEHOLDER.sub("", value), is_credential_name(name))


class OperationSource(Section):
    """Where in `openapi` a tool comes from."""

    api: str
    """The entry's name."""
    path: str
    """The operation's path, which follows the `base_url`."""


_Operations = Annotated[
    Annotated[list[str], Tag("[list]")] | Annotated[dict[str, str], Tag("[mapping]")],
    Discriminator(lambda value: "[mapping]" if isinstance(value, dict) else "[list]"),
]


class OpenApiConfig(Section):
    """A REST API, some of whose operations are tools."""

    spec: str = Field(min_length=1)
    """An OpenAPI 3.0 or 3.1 document in a folder of the directory, as YAML or JSON."""
    base_url: str
    """What each operation's path is added to. The document's `servers` are not used."""
    operations: _Operations
    """The `operationId` of each operation that is a tool. Or by the tool's name, an `operationId` or `METHOD /path`."""
    headers: Headers = Field(default_factory=dict)
    """Sent with each request. `${VAR}` and `{user.ATTRIBUTE}` are filled in."""
    timeout: PositiveFloat | None = None
    """Seconds for one call. By default `AGENTSD_TOOL_TIMEOUT`."""

    @model_validator(mode="after")
    def _can_be_called(self) -> Self:
        check_url(self.base_url, "base_url")
        if url_arguments(self.base_url) or "?" in _VARIABLE.sub("", self.base_url):
            raise fault("base_url can't have an {argument} or a query", "base_url")
        if not self.operations:
            raise fault("operations must list at least one, since only those become tools", "operations")
        return self

    @property
    def operations_by_tool(self) -> dict[str, str]:
        """The listed operations, by the names of their tools."""
        return self.operations if isinstance(self.operations, dict) else {each: each for each in self.operations}
