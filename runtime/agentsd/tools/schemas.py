"""Puts the JSON Schema of a tool's arguments into a form that every provider takes.

A provider refuses the whole request over one schema. Each step here only widens what a schema allows, and the tool
itself still refuses wrong arguments.
"""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_MAX_REFERENCES = 100  # They may go in a circle, or double at each step.
_COMBINATIONS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_ROOT = (*_COMBINATIONS, "$ref", "enum", "const", "not")
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_INNER_SCHEMAS = (
    *_COMBINATIONS,
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "not", "if", "then", "else"),
)


def portable(schema: Schema) -> Schema:
    """The schema as one plain object, in which each array says what it holds and each reference leads somewhere."""
    flat = _flattened(schema, schema, itertools.count())

    def mend(part: Schema) -> Schema:
        if "$ref" in part and resolve_reference(flat, part["$ref"]) is None:
            del part["$ref"]
        kind = part.get("type")
        if "array" in (kind if isinstance(kind, list) else [kind]):
            part.setdefault("items", {})
        return part

    return dict(_each_part(flat, mend))


def without_invalid_keywords(schema: Schema) -> Schema:
    """The schema less what JSON Schema 2020-12 does not allow, such as `type: int` or `required: true`. Blocks."""
    from jsonschema import Draft202012Validator

    def mend(part: Schema) -> Schema:
        for keyword in _NAMED_SCHEMAS:
            if isinstance(named := part.get(keyword), dict):
                part[keyword] = {name: each if isinstance(each, dict | bool) else {} for name, each in named.items()}
        invalid = {error.path[0] for error in rules.iter_errors(part)}
        return {keyword: value for keyword, value in part.items() if keyword not in invalid}

    rules = Draft202012Validator(Draft202012Validator.META_SCHEMA)
    return schema if rules.is_valid(schema) else _each_part(schema, mend)


def _each_part(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy with `change` applied to each schema in it, innermost first. Values such as a `default` stay."""
    if isinstance(schema, list):
        return [_each_part(each, change) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _INNER_SCHEMAS:
            copy[keyword] = _each_part(value, change)
        elif keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            copy[keyword] = {name: _each_part(each, change) for name, each in value.items()}
    return change(copy)


def resolve_reference(root: Schema, reference: Any) -> Any:
    """What a pointer such as `#/$defs/Order` leads to, or None."""
    start, *steps = unquote(str(reference)).split("/")
    found: Any = root if start == "#" else None
    for step in steps:
        if isinstance(found, list):
            found = {str(index): each for index, each in enumerate(found)}
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found


def _flattened(schema: Any, root: Schema, followed: Iterator[int]) -> Schema:
    """One object with the properties of all that the schema combines. Its alternatives are told in words."""
    if not isinstance(schema, dict):
        return {"properties": {}}
    flat = {keyword: value for keyword, value in schema.items() if keyword not in _NOT_AT_THE_ROOT}
    flat["type"] = "object"
    flat.setdefault("properties", {})
    parts = list(schema.get("allOf", ()))
    if "$ref" in schema and next(followed) < _MAX_REFERENCES:
        parts.append(resolve_reference(root, schema["$ref"]))
    parts = [_flattened(part, root, followed) for part in parts]
    for keyword in ("anyOf", "oneOf"):
        if forms := [_flattened(form, root, followed) for form in schema.get(keyword, ())]:
            parts.append(_any_of(forms))
    for part in parts:
        _merge(flat, part)
    return flat


def _merge(flat: Schema, part: Schema) -> None:
    flat["properties"] = flat["properties"] | {
        name: each for name, each in part["properties"].items() if not flat["properties"].get(name)
    }
    if part.get("required"):
        flat["required"] = list(dict.fromkeys([*flat.get("required", ()), *part["required"]]))
    if part.get("description"):
        flat["description"] = f"{flat.get('description', '')} {part['description']}".strip()


def _any_of(forms: list[Schema]) -> Schema:
    variants: dict[str, list[Any]] = {}
    for form in forms:
        for name, each in form["properties"].items():
            if each not in variants.setdefault(name, []):
                variants[name].append(each)
    first, *others = (form.get("required", []) for form in forms)
    return {
        "properties": {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in variants.items()},
        "required": [name for name in first if all(name in other for other in others)],
        "description": f"Give one of these sets of arguments: {' or '.join(map(_in_words, forms))}.",
    }


def _in_words(form: Schema) -> str:
    """Such as `(action="move", target, optional force)`."""
    required = form.get("required", [])
    words = []
    for name in dict.fromkeys([*required, *form["properties"]]):
        about = form["properties"].get(name)
        fixed = f"={json.dumps(about['const'])}" if isinstance(about, dict) and "const" in about else ""
        words.append(f"{'' if name in required else 'optional '}{name}{fixed}")
    return f"({', '.join(words)})"
