"""What the routes take from a request."""

import re
from typing import Annotated, TypeVar

from fastapi import Depends, Query, Request
from pydantic import BaseModel, ConfigDict, ValidationError

from agentsd.config.validation_errors import describe
from agentsd.errors import InvalidInput
from agentsd.server.access import principal_of
from agentsd.util.threads import in_thread

M = TypeVar("M", bound=BaseModel)
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, lt=2**31)]
IdInQuery = Annotated[str, Query(alias="id", description="The id, if the path has none. Use it for slashes and dots.")]
# An escaped backslash or a whole pair of surrogates, which stay; or else half of a pair.
_ESCAPE = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)
_OPERATOR = "the operator's token"
_BY = "Who asks, for the journal. Under a named token, it is the holder."
_PARSED_IN_PLACE = 100_000  # bytes; a longer body would hold up the event loop


class Body(BaseModel):
    """A request's JSON. An unknown key is an error: a misspelt `last` must not become a full rollback."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)


class Asked(Body):
    """A request that says who asks."""

    by: str = _OPERATOR


async def _asker(request: Request, by: Annotated[str, Query(description=_BY)] = _OPERATOR) -> str:
    return principal_of(request).name or by


Asker = Annotated[str, Depends(_asker)]
"""Who asks, in a request that has no body."""


async def body_of(request: Request, schema: type[M]) -> M:
    """Parses the body as JSON, whatever the content type says: `curl -d` names another. No body is `{}`."""
    return await parsed_body(request, schema, await request.body())


async def parsed_body(request: Request, schema: type[M], data: bytes) -> M:
    """As `body_of`, for a body that has been read."""
    data = data or b"{}"
    try:
        body = await in_thread(_parsed, schema, data) if len(data) > _PARSED_IN_PLACE else _parsed(schema, data)
    except ValidationError as error:
        first = error.errors()[0]
        whole = not first["loc"] and first["type"] == "model_type"
        raise InvalidInput("the body must be a JSON object" if whole else describe(first)) from None
    if isinstance(body, Asked) and (holder := principal_of(request).name):
        body.by = holder  # The record names a named token's holder, whatever the request says.
    return body


def _parsed(schema: type[M], data: bytes) -> M:
    """Validates JSON in which half of an emoji is replaced: a client that cuts a text may leave one."""
    if b"\\" in data:  # This is far quicker than the pattern, on megabytes of base64.
        data = _ESCAPE.sub(lambda found: found[1] or b"\\ufffd", data)
    return schema.model_validate_json(data)


def header(request: Request, *names: str) -> str | None:
    """The first of these headers that has a value, read as UTF-8."""
    value = next((value for name in names if (value := request.headers.get(name))), None)
    return value and value.encode("latin-1").decode(errors="replace")
