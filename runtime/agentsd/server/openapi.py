"""The OpenAPI description of the HTTP API, made from what the routes declare and the types that they return."""

import ast
import inspect
from functools import cache
from importlib.metadata import version
from itertools import pairwise
from typing import Any, get_args, get_origin

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema
from typing_extensions import is_typeddict

from agentsd.server.access import ANYONE, READ, Scope
from agentsd.server.errors import ErrorDict
from agentsd.server.responses import EVENTS, JSON, Sends
from agentsd.server.routing import Route, route
from agentsd.store.paging import Page
from agentsd.util.threads import in_thread

_ABOUT = (
    "The operator's API under `/api`, the OpenAI-compatible chat API under `/v1`, and MCP at `/mcp`."
    " `x-roles` lists the roles whose tokens may use an operation."
    " An object in a response may gain fields in a later version."
)
_ERROR = {
    "description": "An error",
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}},
}
_ANY_TEXT = {"application/json": {"schema": {}}, "text/plain": {"schema": {"type": "string"}}}
_STREAM = "Events whose `data` each fit the schema, and then `data: [DONE]`. An `Error` event ends the work."
_TOTAL = {"X-Total-Count": {"description": "How many entries there are on all pages.", "schema": {"type": "integer"}}}
# What a parameter means, unless its route says otherwise.
_USUAL_MEANINGS = {
    "name": "The agent's name. A child's is PARENT.CHILD.",
    "agent": "Keeps to this agent.",
    "conversation": "The conversation's id as it is listed. A chat token's begin with `chat:`.",
    "user": "The user's id.",
    "revision": "A commit's id, whole or abbreviated, or another name that git knows it by.",
    "path": "The `path` of one of an agent's texts, as they are listed.",
    "digest": "The image's `digest`, from a message's `images`.",
    "memory_id": "The memory's `id`.",
    "eval_name": "The name of one of the agent's evals.",
    "proposal": "The proposal's `id`.",
    "call": "The call's `id`.",
    "token": "The token's name, and not its secret.",
    "topic": "The topic: 1 to 100 letters, digits, `_`, `.`, `:` or `-`.",
    "limit": "The most entries to return.",
    "offset": "How many entries to skip.",
    "defaults": "`false` leaves out every value that is the default.",
    "side": "`stable` is what customers get outside a rollout's share. `files` includes what is held.",
    "decided": "Also lists the latest that were decided, before those that wait.",
}


def add_routes(app: FastAPI) -> None:
    """Adds the route of the description."""
    described = cache(lambda: describe_api(app))

    @route(app, "GET /api/openapi.json", READ, Scope.FILTERED, answers="An OpenAPI 3.1 document.")
    async def description() -> dict[str, Any]:
        """Get this OpenAPI description."""
        return await in_thread(described)


def describe_api(app: FastAPI) -> dict[str, Any]:
    """The OpenAPI document of an application's routes. Blocks."""
    routes = [each for each in app.routes if isinstance(each, Route) and each.include_in_schema]
    document = get_openapi(title="agentsd", version=version("agentsd"), description=_ABOUT, routes=routes)
    types = {content for each in routes for content in _contents(each.answer).values() if content}
    schemas, named = TypeAdapter.json_schemas(
        [(each, "serialization", TypeAdapter(each)) for each in types],
        ref_template="#/components/schemas/{model}",
        schema_generator=_AsSent,
    )
    for each in routes:
        operation = document["paths"][each.path_format][each.label.split()[0].lower()]
        _describe_request(operation, each)
        content = {
            media_type: {"schema": schemas[sent, "serialization"]} if sent else {}
            for media_type, sent in _contents(each.answer).items()
        }
        operation["responses"] = {str(each.status_code): _success(each, content), "default": _ERROR}
    bearer = {"type": "http", "scheme": "bearer"}
    document["components"] = {"schemas": named["$defs"], "securitySchemes": {"token": bearer}}
    return document


def _describe_request(operation: dict[str, Any], declared: Route) -> None:
    """Adds to an operation what FastAPI can't know: its group, who may use it, its headers and its body."""
    group = declared.endpoint.__module__.rpartition(".")[2]
    summary, _, details = declared.description.partition("\n")
    operation.update(tags=[group], operationId=f"{group}_{declared.name}", summary=summary, description=details.strip())
    if declared.roles is not ANYONE:
        operation.update({"security": [{"token": []}], "x-roles": sorted(declared.roles)})
    for parameter in operation.get("parameters", ()):
        parameter.setdefault("description", _USUAL_MEANINGS.get(parameter["name"], ""))
    for name, meaning in declared.headers.items():
        header = {"name": name, "in": "header", "required": False, "description": meaning, "schema": {"type": "string"}}
        operation.setdefault("parameters", []).append(header)
    if isinstance(body := declared.body, str):
        operation["requestBody"] = {"description": body, "content": _ANY_TEXT}
    elif body:
        is_required = any(field.is_required() for field in body.model_fields.values())
        content = {JSON: {"schema": _inlined(body.model_json_schema())}}
        operation["requestBody"] = {"required": is_required, "content": content}


def _contents(answer: Any) -> dict[str, Any]:
    """What a handler with this return annotation sends, by media type."""
    origin, arguments = get_origin(answer), get_args(answer)
    if origin is Page:
        return {JSON: list[arguments]}  # type: ignore[valid-type]
    sends = [each for each in arguments if isinstance(each, Sends)] or [Sends(JSON, answer)]
    return {each.media_type: each.content | ErrorDict if each.media_type == EVENTS else each.content for each in sends}


def _success(declared: Route, content: dict[str, Any]) -> dict[str, Any]:
    if get_origin(declared.answer) is Page:
        return {"description": "One page of the list.", "content": content, "headers": _TOTAL}
    words = [declared.response_description, _STREAM if EVENTS in content else ""]
    return {"description": " ".join(words).strip() or "Success.", "content": content}


def _inlined(schema: dict[str, Any]) -> dict[str, Any]:
    """A model's schema with its nested models in place, since `$defs` has no meaning inside an operation."""
    nested = schema.pop("$defs", {})

    def resolved(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(resolved, value)]
        if not isinstance(value, dict):
            return value
        found = nested[value["$ref"].rpartition("/")[2]] if "$ref" in value else value
        return {key: resolved(item) for key, item in found.items() if key != "title" and item is not None}

    return dict(resolved(schema))


class _AsSent(GenerateJsonSchema):
    """Writes schemas for a client that reads: objects may gain fields, and a dataclass is sent whole."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # Generators would make a type of each title.

    def normalize_name(self, name: str) -> str:
        return super().normalize_name(name).removesuffix("Dict")

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        found = super().model_schema(schema)
        found.pop("additionalProperties", None)
        return found

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> JsonSchemaValue:
        return self._with_docstrings(super().typed_dict_schema(schema), schema["cls"])

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        found = self._with_docstrings(super().dataclass_schema(schema), schema["cls"])
        return found | {"required": list(found["properties"])}

    def _with_docstrings(self, found: JsonSchemaValue, cls: type) -> JsonSchemaValue:
        for name, docstring in _field_docstrings(cls).items():
            found["properties"][name]["description"] = docstring
        return found | {"title": self.normalize_name(cls.__name__), "description": inspect.getdoc(cls)}


@cache
def _field_docstrings(cls: type) -> dict[str, str]:
    """The docstring under each field of a class. Pydantic would miss those that a `TypedDict` inherits."""
    found: dict[str, str] = {}
    for base in filter(is_typeddict, getattr(cls, "__orig_bases__", ())):
        found |= _field_docstrings(base)
    [definition] = ast.parse(inspect.getsource(cls)).body
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(docstring))):
                found[name] = docstring
    return found
