"""Each keyword of an output schema counts, in whichever draft or spelling it is written."""

import json

import pytest

from agentsd.config.json_schema.output_schema import as_json, schema_fault

DRAFT_4, DRAFT_7 = "http://json-schema.org/draft-04/schema#", "http://json-schema.org/draft-07/schema#"
TEXT = {"type": "string"}
FORMATS = {
    "date": ("2024-02-29", "2023-02-29"),
    "date-time": ("2024-02-29T10:00:00.5+01:00", "2023-02-29T10:00:00Z"),
    "time": ("23:59:00Z", "25:00:00Z"),
    "duration": ("P1DT2H", "2 hours"),
    "email": ("ann+shop@example.com", "ann at @ home"),
    "hostname": ("shop.example.com", "-shop.example.com"),
    "ipv4": ("192.0.2.1", "192.0.2"),
    "ipv6": ("2001:db8::1", "2001:db8"),
    "uri": ("https://example.com/a%20b?c=1", "see our site"),
    "uuid": ("123e4567-e89b-12d3-a456-426614174000", "123"),
}
CASES = [
    *(({"format": name}, fits, breaks) for name, (fits, breaks) in FORMATS.items()),
    ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
    ({"dependencies": {"a": {"required": ["b"]}}}, {"b": 1}, {"a": 1}),
    ({"items": [TEXT], "additionalItems": False}, ["a"], ["a", "b"]),
    ({"items": [TEXT, {"$ref": "#/items/0"}]}, ["a", "b", 3], ["a", 2]),
    ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
    ({"$schema": DRAFT_4, "maximum": 1, "exclusiveMaximum": False}, 1, 2),
    ({"$schema": DRAFT_4, "const": 1}, 1, 2),
    ({"$schema": DRAFT_7, "prefixItems": [TEXT]}, ["a"], [1]),
    ({"$schema": DRAFT_7, "dependentRequired": {"a": ["b"]}}, {}, {"a": 1}),
    ({"$schema": DRAFT_7, "properties": {"a": {}}, "unevaluatedProperties": False}, {"a": 1}, {"b": 1}),
    ({"$schema": DRAFT_7, "definitions": {"a": TEXT}, "$ref": "#/definitions/a", "maxLength": 1}, "a", "ab"),
    ({"$schema": DRAFT_7, "definitions": {"a": {"$id": "#a", **TEXT}}, "items": {"$ref": "#a"}}, ["a"], [1]),
    ({"$schema": DRAFT_7, "items": {"$ref": "#"}, "multipleOf": 0.01}, [[19.99]], [[19.999]]),
    ({"type": "array", "items": {"$recursiveRef": "#"}}, [[]], [1]),
    ({"properties": {"max_length": {"max_length": 1}}}, {"max_length": "a"}, {"max_length": "ab"}),
    ({"additional_properties": {"minlength": 2}}, {"a": "ab"}, {"a": "a"}),
    ({**TEXT, "enum": ["a"], "nullable": True}, None, "b"),
    ({"pattern": r"^[$a-z]+\$?$"}, "a$", "a\n"),
    ({"pattern": r"^\d+$"}, "12", "١٢"),
    ({"pattern": r"^\p{L}+$"}, "Zoë", "Z0"),
    ({"const": {"max_length": 1, "nullable": True}}, {"max_length": 1, "nullable": True}, {"maxLength": 1}),
]


def test_an_answer_that_breaks_any_keyword_fails_and_one_that_fits_passes():
    for schema, fits, breaks in CASES:
        assert schema_fault(schema) is None, schema
        assert json.loads(as_json(json.dumps(fits), schema)) == fits, schema
        with pytest.raises(ValueError, match=r"^at \$"):
            as_json(json.dumps(breaks), schema)
            pytest.fail(f"{breaks!r} has passed {schema}")


def test_what_could_not_be_checked_is_refused():
    for schema in (
        {"pattern": "("},
        {"patternProperties": {r"\p{L}": {}}},
        {"max_length": "long"},
        {"dependencies": {"a": ["b"]}, "dependentRequired": 1},
    ):
        assert schema_fault(schema).startswith("is no valid JSON Schema"), schema


async def test_a_pasted_response_format_is_unwrapped_and_a_key_that_checks_nothing_is_named(agents, start):
    schema = {"properties": {"a": {"format": "e-mail", "x-note": 1}}, "requierd": ["a"], "title": "A"}
    pasted = {"type": "json_schema", "json_schema": {"name": "it", "strict": True, "schema": schema}}
    agents.write("bot.yaml", f"output_schema: {json.dumps(pasted)}\n")
    bot = (await start())["bot"]
    assert bot.config.output_schema == schema
    assert [each["message"].rpartition("; ")[2] for each in bot.status()["warnings"]] == [
        "did you mean 'required'?",
        "did you mean 'email'?",
    ]
