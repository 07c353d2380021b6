"""The JSON Schema of a base file."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from agentsd.config.layers import COLLECTIONS
from agentsd.config.schema import ProcessConfig
from agentsd.config.schema.mcp_servers import TRANSPORT_SPELLINGS


class _AsTyped(GenerateJsonSchema):
    """Widens the schema to all that the validator takes: `1.10` as text, `"5"` as a number, `yes`, an empty section."""

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return super().int_schema(schema) | {"type": ["integer", "string"], "pattern": r"^[0-9_]+(\.0*)?$"}

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": r"^[0-9_.eE+-]+$"}

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        words = ("true", "false", "yes", "no", "on", "off", "y", "n", "t", "f", "1", "0")
        spellings = {case(word) for word in words for case in (str.lower, str.title, str.upper)}
        pattern = f"^({'|'.join(sorted(spellings))})$"
        return {"anyOf": [{"type": "boolean"}, {"type": "string", "pattern": pattern}, {"enum": [0, 1]}]}

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        found = super().literal_schema(schema)
        if "http" in found.get("enum", ()):
            found["enum"] += list(TRANSPORT_SPELLINGS)
        return found

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        found = super().model_schema(schema)
        found["properties"] |= {alias: found["properties"][key] for alias, key in schema["cls"].ALIASES.items()}
        return found

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        strict = super().default_schema(schema)
        return {"anyOf": [strict, {"type": "null"}]} if "default_factory" in schema else strict


def json_schema() -> dict[str, Any]:
    """The JSON Schema of a base file, with the forms that only a file can have."""
    schema = ProcessConfig.model_json_schema(schema_generator=_AsTyped)
    keys = schema["properties"]
    text = {"type": ["string", "number", "boolean"]}
    of_part = {"file": text, "editable": {"type": "boolean"}}
    part = {"type": "object", "properties": of_part, "required": ["file"], "additionalProperties": False}
    keys["instructions"] = _or(keys["instructions"], part, {"type": "array", "items": {"anyOf": [text, part]}})
    inner = {key: {"$ref": f"#/properties/{key}"} for key in keys if key not in ("extends", "environments")}
    environment = {"type": ["object", "null"], "properties": inner, "additionalProperties": False}
    keys["environments"]["anyOf"][0]["additionalProperties"] = environment
    for key in COLLECTIONS:
        entries = keys[key]["anyOf"][0]
        entries["additionalProperties"] = _or(entries["additionalProperties"], {"const": False})
    del schema["$defs"]["ModelConfig"]["required"]  # Its name may be inherited.
    schema |= {"if": {"required": ["extends"]}, "else": {"properties": {"model": {"required": ["name"]}}}}
    return {"$schema": _AsTyped.schema_dialect, **schema}


def _or(schema: JsonSchemaValue, *others: JsonSchemaValue) -> JsonSchemaValue:
    return {"anyOf": [schema, *others]} | {key: schema[key] for key in ("description", "default") if key in schema}
