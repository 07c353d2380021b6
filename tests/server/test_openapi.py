"""The OpenAPI description, held to the routes that it describes."""

from unittest.mock import MagicMock

import jsonschema
import pytest
from openapi_spec_validator import validate

from agentsd.server.app import create_app
from support.directory import OPEN
from support.internals import routes_of


@pytest.fixture
async def server(agents, serve):
    agents.write("bot.yaml", OPEN)
    return await serve()


@pytest.fixture
async def described(server):
    return (await server.http.get("/api/openapi.json")).json()


def operations(described):
    return {f"{method.upper()} {path}": it for path, item in described["paths"].items() for method, it in item.items()}


def body_schema(operation):
    return operation["requestBody"]["content"]["application/json"]["schema"]


async def test_it_is_valid_and_has_every_route_with_a_summary_and_its_roles(server, described):
    validate(described)
    roles = {" ".join(route).replace(":path", ""): sorted(it or ()) for route, it in routes_of(server.runtime).items()}
    roles = {route: it for route, it in roles.items() if route != "GET /" and " /console/" not in route}
    assert {route: each.get("x-roles", []) for route, each in operations(described).items()} == roles
    assert [route for route, each in operations(described).items() if not each["summary"].endswith(".")] == []


async def test_a_body_is_described_wherever_the_server_reads_one(server, described):
    for route, operation in operations(described).items():
        method, path = route.split()
        if method != "GET":
            answer = await server.http.request(method, path.format_map(Anything()), content="[]")
            takes_an_object = "requestBody" in operation and body_schema(operation).get("type") == "object"
            assert ("must be a JSON object" in answer.text) == takes_an_object, route


async def test_bodies_and_errors_are_as_described(server, described):
    rollback = jsonschema.Draft202012Validator(body_schema(operations(described)["POST /api/agents/{name}/rollback"]))
    for body in ({"last": True, "dry_run": True}, {"lats": True}, {"to": 7}):
        answer = await server.http.post("/api/agents/bot/rollback", json=body)
        assert rollback.is_valid(body) == (answer.status_code != 400)
    jsonschema.validate(answer.json(), described | {"$ref": "#/components/schemas/Error"})


async def test_every_operation_says_what_it_answers_and_what_its_parameters_mean(described):
    for route, operation in operations(described).items():
        successes = [each for status, each in operation["responses"].items() if status.startswith("2")]
        assert successes, f"{route} does not say what it answers"
        for media_type, body in successes[0]["content"].items():
            if media_type in ("application/json", "text/event-stream") and route != "GET /api/openapi.json":
                assert is_named(body["schema"]), f"{route} has no named schema"
        unexplained = [each["name"] for each in operation.get("parameters", ()) if not each.get("description")]
        assert not unexplained, f"{route} does not explain these"


def is_named(schema):
    if "anyOf" in schema:
        return all(map(is_named, schema["anyOf"]))
    return "$ref" in schema.get("items", schema)


def test_the_server_builds_no_schema_of_an_answer_and_validates_none():
    app = create_app(MagicMock(), MagicMock(), MagicMock())
    assert [route.path for route in app.routes if route.response_field] == []


class Anything(dict):
    def __missing__(self, key):
        return "bot" if key == "name" else "1"
