"""What the types of answers are made of.

An answer is a `TypedDict`, so that it is plain JSON data. The OpenAPI description publishes its docstrings, and its
name without the ending `Dict`.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated

from pydantic import GetPydanticSchema, WithJsonSchema
from typing_extensions import TypedDict as TypedDict  # On Python 3.11, pydantic refuses that of `typing`.

Time = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]
Day = Annotated[str, WithJsonSchema({"type": "string", "format": "date"})]


def iso_time(unix_time: float, precision: str = "milliseconds") -> Time:
    """A Unix time in ISO 8601, in UTC."""
    return datetime.fromtimestamp(unix_time, UTC).isoformat(timespec=precision)


def one_of(values: Iterable[str]) -> WithJsonSchema:
    """Marks a string as one of these values."""
    return WithJsonSchema({"type": "string", "enum": [*values]})


def shaped_like(original: type) -> GetPydanticSchema:
    """Marks plain data as the JSON form of a model, a dataclass or an enum."""
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(original))
