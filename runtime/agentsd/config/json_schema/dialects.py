"""Rewrites a JSON Schema as draft 2020-12, so that each keyword counts, whichever draft or spelling it is from.

A validator ignores what its own draft lacks, and people mix drafts freely, whatever their `$schema` says.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

Path = tuple[str | int, ...]

_WITH_ONE = (
    *("items", "additionalItems", "unevaluatedItems", "contains", "additionalProperties", "unevaluatedProperties"),
    *("propertyNames", "not", "if", "then", "else"),
)
_WITH_A_LIST = ("allOf", "anyOf", "oneOf", "prefixItems", "items")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
KEYWORDS = (
    *(*_WITH_ONE, *_WITH_A_LIST, *_BY_NAME, "type", "enum", "const", "required", "dependentRequired", "nullable"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern", "format", "uniqueItems"),
    *(f"{end}{what}" for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")),
    *("$ref", "$dynamicRef", "$recursiveRef"),
)
_ANNOTATIONS = re.compile(
    r"x-.*|\$.*|id|title|description|default|examples?|deprecated|readOnly|writeOnly|content[A-Z]\w+|discriminator"
    r"|propertyOrdering"
)
_BY_SPELLING = {keyword.lower(): keyword for keyword in KEYWORDS}


def unwrapped(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema inside OpenAI's `response_format` or `json_schema`, if one of those was pasted whole."""
    for key, beside in (("json_schema", {"type"}), ("schema", {"type", "name", "description", "strict"})):
        is_wrapper = schema.keys() <= {key, *beside} and schema.get("type") in (None, "json_schema")
        if is_wrapper and isinstance(schema.get(key), dict):
            schema = schema[key]
    return schema


def parts(schema: Any, path: Path = ()) -> Iterator[tuple[Path, dict[str, Any]]]:
    """A schema and each one inside it, with its place. A part may be changed before those inside it are found."""
    if not isinstance(schema, dict):
        return
    yield path, schema
    for key, value in schema.items():
        keyword = _keyword(key)
        if keyword in _BY_NAME and isinstance(value, dict):
            for name, each in value.items():
                yield from parts(each, (*path, key, name))
        elif keyword in _WITH_A_LIST and isinstance(value, list):
            for index, each in enumerate(value):
                yield from parts(each, (*path, key, index))
        elif keyword in _WITH_ONE:
            yield from parts(value, (*path, key))


def unknown_keys(part: Mapping[str, Any]) -> list[str]:
    """The keys of one part that are neither keywords nor annotations, and so check nothing."""
    return [key for key in part if not _keyword(key) and not _ANNOTATIONS.fullmatch(key)]


def modernize(part: dict[str, Any]) -> None:
    """Rewrites one part in place."""
    for key in [*part]:
        if (keyword := _keyword(key)) and keyword not in part:  # such as `max_length`
            part[keyword] = part.pop(key)
    part.pop("$schema", None)
    if isinstance(part.get("items"), list):
        part["prefixItems"], part["items"] = part["items"], part.pop("additionalItems", True)
    if isinstance(part.get("dependencies"), dict):
        for name, needs in part.pop("dependencies").items():
            part.setdefault("dependentRequired" if isinstance(needs, list) else "dependentSchemas", {})[name] = needs
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(part.get(exclusive), bool) and part.pop(exclusive) and bound in part:
            part[exclusive] = part.pop(bound)
    _modernize_references(part)
    if part.pop("nullable", None) is True:  # OpenAPI's, and Gemini's
        if isinstance(part.get("type"), str) and part["type"] != "null":
            part["type"] = [part["type"], "null"]
        if isinstance(part.get("enum"), list):
            part["enum"].append(None)


def _modernize_references(part: dict[str, Any]) -> None:
    for key in ("id", "$id"):
        if isinstance(part.get(key), str) and part[key].startswith("#"):
            anchor = part.pop(key)[1:]
            part |= {"$anchor": anchor} if re.fullmatch(r"[A-Za-z_][\w.-]*", anchor) else {}
    part.pop("$recursiveAnchor", None)
    if "$recursiveRef" in part:
        part["$ref"] = part.pop("$recursiveRef")
    if isinstance(part.get("$ref"), str):
        part["$ref"] = re.sub(r"/items/(?=\d+(/|$))", "/prefixItems/", part["$ref"])


def _keyword(key: str) -> str | None:
    return _BY_SPELLING.get(re.sub("[_-]", "", key).lower())
