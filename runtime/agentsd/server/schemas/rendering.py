"""Renders the table of responses as OpenAPI's response objects and named schemas."""

from functools import cache
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from agentsd.changes.change import Outcome
from agentsd.server.schemas.responses import RESPONSES
from agentsd.store.conversations.summaries import Summary

# The runtime's dataclasses explain their fields in comments, which pydantic can't read.
_DATACLASS_FIELDS: dict[type, dict[str, str]] = {
    Outcome: {
        "changed": "False if there was nothing to do, or if the change still waits.",
        "commit": "The commit that serves afterwards, or that of the branch or proposal. Null if none is concerned.",
        "branch": "Where the change waits to be merged.",
        "proposal": "The id under which the change waits for approval.",
    },
    Summary: {
        "identifiers": "Ids and the like that the runtime has kept, whatever the text leaves out.",
        "through": "The `seq` of the last message that it covers.",
    },
}


class _AsSent(GenerateJsonSchema):
    """Writes schemas for a client that reads: objects may gain fields, and a dataclass is sent whole."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # Generators would make a type of each title.

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        found = super().model_schema(schema)
        found.pop("additionalProperties", None)
        return found

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        found = super().dataclass_schema(schema)
        for name, description in _DATACLASS_FIELDS.get(schema["cls"], {}).items():
            found["properties"][name]["description"] = description
        return found | {"description": schema["cls"].__doc__, "required": list(found["properties"])}


@cache
def render_responses() -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    """Each operation's successful `responses`, and the named schemas that they refer to. Callers share them."""
    bodies = {body for each in RESPONSES.values() for body in each.content.values() if body}
    schemas, named = TypeAdapter.json_schemas(
        [(body, "serialization", TypeAdapter(body)) for body in bodies],
        ref_template="#/components/schemas/{model}",
        schema_generator=_AsSent,
    )
    responses = {}
    for operation, success in RESPONSES.items():
        content = {
            media_type: {"schema": schemas[body, "serialization"]} if body else {}
            for media_type, body in success.content.items()
        }
        headers = {"headers": success.headers} if success.headers else {}
        responses[operation] = {str(success.status): {"description": success.description, "content": content} | headers}
    return responses, named["$defs"]
