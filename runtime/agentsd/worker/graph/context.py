"""Makes `runtime.context` from `graph_context`, the defaults of the graph's class for it, and the turn's ids."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from agentsd.tools.python.injection import plain_context
from agentsd.util.text import did_you_mean
from agentsd.worker.graph.shape import field_types, required_fields


def make_context(kind: Any, values: Mapping[str, Any], ids: Mapping[str, str | None]) -> Any:
    """The context of one turn. Raises `TypeError` if the values do not fit the class."""
    if not (isinstance(kind, type) and (issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind))):
        return plain_context({**ids, **values}) if kind or values else None
    names = [*kind.model_fields] if issubclass(kind, BaseModel) else [it.name for it in dataclasses.fields(kind)]
    required = required_fields(kind)
    known = {name: it or ids["thread_id"] for name, it in ids.items() if name in names and (it or name in required)}
    for name in values.keys() - names:
        raise TypeError(f"graph_context has `{name}`, which {kind.__name__} does not{did_you_mean(name, names)}")
    for name in set(required) - known.keys() - values.keys():
        raise TypeError(f"{kind.__name__} needs `{name}`; set it in graph_context")
    return kind(**{name: _converted(kind, name, value) for name, value in {**known, **values}.items()})


def _converted(kind: type, name: str, value: Any) -> Any:
    """A value in its field's type. A variable gives text, and a dataclass would take that as it is."""
    try:
        return TypeAdapter(field_types(kind).get(name, Any)).validate_python(value)
    except ValidationError as error:
        if name in ("user_id", "thread_id"):
            return value
        raise TypeError(f"graph_context.{name}: {error.errors()[0]['msg']}") from None
    except PydanticUserError:
        return value
