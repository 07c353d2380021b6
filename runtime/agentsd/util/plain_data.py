"""Copies any value as JSON data."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import to_jsonable_python


def as_plain_data(value: object, *, otherwise: object, clean: Callable[[str], str] = str) -> Any:
    """A copy of the value, with each text passed through `clean`. One that has no such form gives `otherwise`."""
    try:
        return _as_data(value, clean)
    except Exception:  # noqa: BLE001 - it may hold itself, or be anyone's object
        return otherwise


def _as_data(value: object, clean: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, dict):
        return {str(_as_data(key, clean)): _as_data(item, clean) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_data(item, clean) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, Iterator):  # To read it would use it up, and it may never end.
        return clean(str(value))
    return _as_data(to_jsonable_python(value, fallback=str, bytes_mode="base64"), clean)
