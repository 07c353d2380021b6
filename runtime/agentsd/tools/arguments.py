"""Converts a model's arguments to the types that a tool declares, so that a rule judges what the tool will get.

Models write `"false"` for `false` and `"42"` for `42`, and tools and servers read them so.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, RootModel, SecretStr, TypeAdapter
from pydantic_core import to_jsonable_python

from agentsd.errors import InvalidInput
from agentsd.tools.schemas import Schema, resolve_reference

_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "string": (str,),
    "array": (list,),
    "object": (dict,),
}
_LENIENT: dict[str, TypeAdapter[Any]] = {
    "boolean": TypeAdapter(bool),
    "integer": TypeAdapter(int),
    "number": TypeAdapter(int | float),
}
_MOST_REFERENCES = 20  # in a row, since they may go in a circle


def converted_by_schema(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """The arguments in their declared types, with the schema's defaults. One that can't be converted stays as it is."""
    converted: dict[str, Any] = _Conversion(schema).value(arguments, schema, "")
    return converted


def checked_by_schema(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """The arguments in their declared types. Raises `InvalidInput` if one is missing, or can't be converted."""
    conversion = _Conversion(schema)
    converted: dict[str, Any] = conversion.value(arguments, schema, "")
    missing = [f"{name}: is required" for name in schema.get("required", ()) if name not in converted]
    if faults := [*missing, *conversion.misfits]:
        raise InvalidInput(f"invalid arguments: {'; '.join(faults[:5])}")
    return converted


def declared_only(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """The arguments that a schema names. A tool might take any other for a second spelling of one that a rule reads."""
    declared = {name for part in _parts(schema, schema) for name in part.get("properties", ())}
    if not declared or schema.get("additionalProperties"):
        return arguments
    return {name: value for name, value in arguments.items() if name in declared}


def as_json_values(value: Any) -> Any:
    """Validated arguments as JSON data. No serializer of the tool's is asked, since it may hide or round a value.

    A `Decimal` is a number wherever that loses nothing, so that a rule can compare it.
    """
    if isinstance(value, RootModel):
        return as_json_values(value.root)
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        aliases = {key: alias for key, field in fields.items() if isinstance(alias := field.validation_alias, str)}
        return {aliases.get(key, key): as_json_values(item) for key, item in value}
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    if isinstance(value, Mapping):
        return {str(key): as_json_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json_values(item) for item in value]
    if isinstance(value, Decimal) and Decimal(str(float(value))) == value:
        return float(value) if "." in str(value) else int(value)
    return to_jsonable_python(value, fallback=str)


def is_json_value(value: Any) -> bool:
    """True if JSON can hold a value."""
    try:
        json.dumps(to_jsonable_python(value), allow_nan=False)
    except ValueError:
        return False
    return True


class _Conversion:
    """Walks one call's arguments along their schema, and collects those that fit no declared type."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self.misfits: list[str] = []

    def value(self, given: Any, schema: Any, path: str) -> Any:
        parts = list(_parts(schema, self._root))
        types = _declared_types(parts)
        if types and not any(type(given) in _TYPES[each] for each in types):
            try:
                given = _as_one_of(types, given)
            except ValueError:
                self.misfits.append(f"{path}: must be of type {' or '.join(types)}")
        if isinstance(given, dict):
            return self._object(given, parts, path)
        if isinstance(given, list):
            return [self.value(item, _of_item(parts, index), f"{path}.{index}") for index, item in enumerate(given)]
        return given

    def _object(self, given: dict[str, Any], parts: list[Schema], path: str) -> dict[str, Any]:
        declared: dict[str, list[Any]] = {}
        for part in parts:
            for name, schema in part.get("properties", {}).items():
                declared.setdefault(name, []).append(schema)
        others = [part["additionalProperties"] for part in parts if "additionalProperties" in part]

        converted = {}
        for name, item in given.items():
            schema = {"anyOf": declared.get(name, others)}
            types = _declared_types(list(_parts(schema, self._root)))
            if item is not None or not types or "null" in types:  # Models write null for an argument that they omit.
                converted[name] = self.value(item, schema, f"{path}.{name}".removeprefix("."))
        # The defaults of one alternative must not be filled in for another.
        for name, schema in next((part["properties"] for part in parts[:2] if "properties" in part), {}).items():
            if isinstance(schema, dict) and schema.get("default") is not None and len(declared[name]) == 1:
                converted.setdefault(name, schema["default"])
        return converted


def _parts(schema: Any, root: Schema, depth: int = 0) -> Iterator[Schema]:
    """A schema, and all that it refers to or combines."""
    if not isinstance(schema, dict) or depth > _MOST_REFERENCES:
        return
    yield schema
    if "$ref" in schema:
        yield from _parts(resolve_reference(root, schema["$ref"]), root, depth + 1)
    for keyword in ("allOf", "anyOf", "oneOf"):
        for part in schema.get(keyword, ()):
            yield from _parts(part, root, depth + 4)


def _declared_types(parts: list[Schema]) -> list[str]:
    found: list[str] = []
    for part in parts:
        declared = part.get("type", [])
        found += declared if isinstance(declared, list) else [declared]
        values = part.get("enum", [part["const"]] if "const" in part else [])
        found += [next(name for name, kinds in _TYPES.items() if type(value) in kinds) for value in values]
    return [name for name in _TYPES if name in found]


def _as_one_of(types: list[str], given: Any) -> Any:
    """Raises `ValueError` if the value is none of these types in another spelling."""
    if isinstance(given, str):
        with contextlib.suppress(ValueError, RecursionError):
            parsed = json.loads(given)
            if any(type(parsed) in _TYPES[each] for each in types):
                return parsed
    for each in (name for name in types if name in _LENIENT):
        with contextlib.suppress(ValueError):
            return _LENIENT[each].validate_python(given)
    if "string" in types and type(given) in _TYPES["number"]:
        return str(given)
    raise ValueError(given)


def _of_item(parts: list[Schema], index: int) -> Schema:
    """The schema of an array's item."""
    placed = [part["prefixItems"][index] for part in parts if index < len(part.get("prefixItems", ()))]
    return {"anyOf": placed or [part["items"] for part in parts if "items" in part]}
