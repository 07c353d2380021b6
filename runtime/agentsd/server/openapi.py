"""The OpenAPI description of the HTTP API, made from the routes, the table of roles and `schemas/`."""

from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from pydantic import BaseModel

from agentsd.server.access import ROUTES
from agentsd.util.threads import in_thread

_ABOUT = (
    "The operator's API under `/api`, and the OpenAI-compatible chat API under `/v1`."
    " `x-roles` lists the roles whose tokens may use an operation."
    " An object in a response may gain fields in a later version."
)
_ERROR = {
    "description": "An error",
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}},
}
_ANY_TEXT = {"application/json": {"schema": {}}, "text/plain": {"schema": {"type": "string"}}}


def takes(body: type[BaseModel]) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads its body with `body_of`, which FastAPI does not see."""
    is_required = any(field.is_required() for field in body.model_fields.values())
    return {"requestBody": {"required": is_required, "content": _as_json(_inlined(body.model_json_schema()))}}


def add_routes(app: FastAPI) -> None:
    """Adds the route of the description."""

    described = cache(lambda: describe_api(app))

    @app.get("/api/openapi.json")
    async def description() -> dict[str, Any]:
        """Get this OpenAPI description."""
        return await in_thread(described)


def describe_api(app: FastAPI) -> dict[str, Any]:
    """The OpenAPI document of an application's routes. Blocks."""
    # Imported here, so that a daemon which is never asked for the description does not load its schemas.
    from agentsd.server.schemas.parameters import RAW_BODIES, describe_parameters
    from agentsd.server.schemas.rendering import render_responses

    routes = [each for each in app.routes if isinstance(each, APIRoute) and each.include_in_schema]
    document = get_openapi(title="agentsd", version=version("agentsd"), description=_ABOUT, routes=routes)
    successes, schemas = render_responses()
    for route in routes:
        for method in route.methods or ():
            name, operation = f"{method} {route.path_format}", document["paths"][route.path_format][method.lower()]
            _complete(operation, route, method)
            operation["responses"] = successes.get(name, {}) | {"default": _ERROR}
            if parameters := describe_parameters(name, operation.get("parameters", [])):
                operation["parameters"] = parameters
            if name in RAW_BODIES:
                operation["requestBody"] = {"description": RAW_BODIES[name], "content": _ANY_TEXT}
    bearer = {"type": "http", "scheme": "bearer"}
    document["components"] = {"schemas": schemas, "securitySchemes": {"token": bearer}}
    return document


def _complete(operation: dict[str, Any], route: APIRoute, method: str) -> None:
    """Adds to an operation what FastAPI can't know: its group, and who may use it."""
    group = route.endpoint.__module__.rpartition(".")[2]
    summary, _, details = route.description.partition("\n")
    operation.update(tags=[group], operationId=f"{group}_{route.name}", summary=summary, description=details.strip())
    roles, _scope = ROUTES[f"{method} {route.path}"]
    if roles:
        operation.update({"security": [{"token": []}], "x-roles": sorted(roles)})


def _as_json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


def _inlined(schema: dict[str, Any]) -> dict[str, Any]:
    """A model's schema with its nested models in place, since `$defs` has no meaning inside an operation."""
    nested = schema.pop("$defs", {})

    def resolved(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(resolved, value)]
        if not isinstance(value, dict):
            return value
        found = nested[value["$ref"].rpartition("/")[2]] if "$ref" in value else value
        return {key: resolved(item) for key, item in found.items() if key != "title"}

    return dict(resolved(schema))
