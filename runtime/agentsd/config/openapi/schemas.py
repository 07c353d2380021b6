"""Turns an operation's schemas into one JSON Schema 2020-12 that stands alone."""

import json
import re
from functools import lru_cache
from typing import Any

from agentsd.config.json_schema.dialects import modernize, parts
from agentsd.config.openapi.documents import Documents, Inexpressible, member

Schema = dict[str, Any]

_LEFT_OUT = ("title", "example", "examples", "xml", "externalDocs", "discriminator", "$id", "$defs", "definitions")
_NOT_ONLY_FIELDS = ("oneOf", "anyOf", "additionalProperties", "patternProperties", "if")
_MOST_MERGED = 100


class Schemas:
    """The schemas of one tool. What they refer to is collected once, for `$defs`. Methods raise `Inexpressible`."""

    def __init__(self, documents: Documents) -> None:
        self._documents = documents
        self._names: dict[int, str] = {}  # by the identity of what a reference points at
        self._targets: list[object] = []  # keeps those alive
        self._merged = 0
        self.definitions: dict[str, Any] = {}

    def converted(self, schema: Any, file: str) -> Any:
        """A copy of a schema whose references point into `definitions`."""
        copy = json.loads(json.dumps(schema))
        for _, part in parts(copy):
            self._convert(part, file)
        return copy

    def fields(self, schema: Any, file: str) -> tuple[Schema, list[str]] | None:
        """The properties of an object as its document has them, and the required ones. None if it has more to it."""
        self._merged += 1
        if not isinstance(schema, dict) or self._merged > _MOST_MERGED:
            return None
        if schema.get("type", "object") != "object" or any(
            schema.get(key, False) is not False for key in _NOT_ONLY_FIELDS
        ):
            return None
        inner = [self.fields(each, file) for each in member(schema, "allOf", [])]
        if "$ref" in schema:
            inner.append(self.fields(*self._documents.target(schema["$ref"], file)))
        own = {name: (each, file) for name, each in member(schema, "properties", {}).items()}
        properties: Schema = {}
        required: list[str] = []
        for found in (*inner, (own, member(schema, "required", []))):
            if found is None:
                return None
            properties |= found[0]
            required += map(str, found[1])
        return properties, required

    def _convert(self, part: Schema, file: str) -> None:
        reference = part.pop("$ref", None)
        may_be_null = part.get("nullable") is True and "type" not in part
        for key in [key for key in part if key in _LEFT_OUT or key.startswith("x-")]:
            del part[key]
        modernize(part)
        # The server applies its own defaults. Sent with an update, they would overwrite what is stored.
        if (default := part.pop("default", None)) is not None:
            part["description"] = f"{part.get('description', '')} Default: {json.dumps(default)}.".strip()
        if isinstance(properties := part.get("properties"), dict):
            part["properties"] = {name: each for name, each in properties.items() if not is_read_only(each)}
            if isinstance(part.get("required"), list):
                part["required"] = [name for name in part["required"] if not is_read_only(properties.get(str(name)))]
        if may_be_null and "allOf" in part and "anyOf" not in part:
            part["anyOf"] = [{"allOf": part.pop("allOf")}, {"type": "null"}]
        if reference is not None:
            part["$ref"] = f"#/$defs/{self._defined(reference, file)}"

    def _defined(self, reference: object, file: str) -> str:
        target = self._documents.target(reference, file)
        if id(target.value) not in self._names:
            name = re.sub(r"\W", "_", str(reference).rpartition("/")[2], flags=re.ASCII) or "schema"
            while name in self._names.values():
                name += "_"
            self._names[id(target.value)] = name
            self._targets.append(target.value)
            self.definitions[name] = self.converted(*target)
        return self._names[id(target.value)]


def is_read_only(schema: object) -> bool:
    """True for a property that only a response has."""
    return isinstance(schema, dict) and schema.get("readOnly") is True


def require_valid(schema: Schema) -> None:
    """Raises `Inexpressible` for what is no JSON Schema, over which a provider would refuse every request."""
    if problem := schema_problem(json.dumps(schema)):
        raise Inexpressible(problem)


@lru_cache(1024)
def schema_problem(text: str) -> str | None:
    """What is wrong with a JSON Schema, given as JSON text."""
    from jsonschema import Draft202012Validator

    error = next(Draft202012Validator(Draft202012Validator.META_SCHEMA).iter_errors(json.loads(text)), None)
    return error and f"the schema at {'.'.join(map(str, error.path))} is not valid: {error.message[:200]}"
