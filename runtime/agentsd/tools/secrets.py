"""Secrets that a model uses without seeing them: it passes a handle, and the tool gets the value."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from agentsd.config.schema.http import user_attributes
from agentsd.config.schema.tools import ToolConfig
from agentsd.config.variables import is_credential_name, spellings
from agentsd.conversation.user import User
from agentsd.conversation.waiting import Unfinished
from agentsd.tools.tool import Illustrated, OutcomeUnknown, Tool, ToolError, as_text, error_text, images_of
from agentsd.util.text import each_text

_HANDLE = re.compile(r"\{\{ ?secret:([\w-]+) ?\}\}")
_SHORTEST_ATTRIBUTE = 8  # A shorter one, such as a language or a tenant's number, occurs in any result by chance.


def secret_handle(name: str) -> str:
    """The placeholder that a model writes for a secret: `{{secret:NAME}}`."""
    return f"{{{{secret:{name}}}}}"


def user_secrets(user: User | None, tools: Iterable[ToolConfig]) -> set[str]:
    """The values of a user that these tools send in a header, and that no result may have."""
    found: set[str] = set()
    if not (user and user.attributes):
        return found
    for header, template in (each for tool in tools for each in tool.headers.items()):
        for name in user_attributes(template):
            if (given := user.attributes.get(name)) is None:
                continue
            value = str(given).strip()
            if len(value) >= _SHORTEST_ATTRIBUTE or is_credential_name(header) or is_credential_name(name):
                found |= {value, re.sub(r"(?i)^(bearer|basic|token) +", "", value)}
    return found - {""}


def without_values(text: str, values: Iterable[str]) -> str:
    """The text with `[secret]` for each of these values, however it is escaped."""
    forms = {form for value in values for each in spellings(value) for form in (each, each.replace("/", "\\/"))}
    if not any(form in text for form in forms):
        return text
    return re.sub("|".join(map(re.escape, sorted(forms, key=len, reverse=True))), "[secret]", text)


def with_secrets(tool: Tool, values: Mapping[str, str]) -> Tool:
    """Wraps a tool so that handles in its arguments become `values`, which are by name.

    The values are removed from this tool's results, even those too short to be scrubbed everywhere else.
    """
    handles = {each: secret_handle(name) for name, value in values.items() if value for each in spellings(value)}
    hidden = sorted(handles, key=len, reverse=True)

    def scrubbed(text: str) -> str:
        return re.sub("|".join(map(re.escape, hidden)), "[secret]", text) if hidden else text

    @contextlib.contextmanager
    def errors_scrubbed() -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - any error may quote its arguments
            kind = OutcomeUnknown if isinstance(error, OutcomeUnknown) else ToolError
            raise kind(scrubbed(error_text(error)).removeprefix("Error: ")) from None

    def with_values(text: str) -> str:
        return _HANDLE.sub(lambda found: values.get(found[1], found[0]), text)

    def with_handles(text: str) -> str:
        return re.sub("|".join(map(re.escape, hidden)), lambda found: handles[found[0]], text) if hidden else text

    async def run(arguments: dict[str, Any]) -> str:
        with errors_scrubbed():
            result = await tool.run(each_text(arguments, with_values))
            return (
                result if isinstance(result, Unfinished) else Illustrated(scrubbed(as_text(result)), images_of(result))
            )

    async def convert(arguments: dict[str, Any]) -> Any:
        with errors_scrubbed():
            converted = await tool.converted(each_text(arguments, with_values))
        # A tool may change a value beyond recognition, so an argument that was a text with a handle stays as it was.
        kept = {name: text for name, text in arguments.items() if isinstance(text, str) and with_values(text) != text}
        return each_text(converted, with_handles) | kept

    return replace(tool, run=run, convert=convert) if values else tool
