"""An editor that uses the JSON Schema agrees with the validator."""

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from agentsd.config.json_schema.editor_schema import json_schema
from config.loading import load, refusal

EDITOR = Draft202012Validator(json_schema())


def test_the_schema_is_valid_and_documents_the_keys():
    Draft202012Validator.check_schema(json_schema())
    assert json_schema()["properties"]["instructions"]["description"].startswith("The system prompt")


@pytest.mark.parametrize(
    "text",
    [
        "model: ${AGENTSD_MODEL:-echo}",
        "model: {name: 'openai:a', temperature: 1, timeout: '2.5', headers: {X-Version: 2}, options: {a: [1, {b: ~}]}}",
        "model: {name: echo, headers: , options: , api_key: }",
        "instructions: 42\ndescription: true",
        "execution_mode: open\nopen_mode: {allow_identity_change: yes, allow_from_chat: Off, max_rebuilds: null}",
        "open_mode:\ntools:",
        "conversation_max_messages: '50'",
        "tools: {add: {import: 'maths:add', timeout: 5}}",
    ],
)
def test_what_loads_passes_the_schema(text):
    assert load(text)
    EDITOR.validate(YAML(typ="safe").load(text))


@pytest.mark.parametrize(
    "text",
    [
        "instrucions: a",
        "model: {temperature: 1}",
        "execution_mode: opne",
        "open_mode: {allow_identity_change: maybe}",
        "open_mode: {max_rebuilds: -1}",
        "conversation_max_messages: many",
        "conversation_max_messages: true",
        "tools: [add]",
        "tools: {add: {import_: 'maths:add'}}",
    ],
)
def test_common_mistakes_fail_both(text):
    assert refusal(text)
    assert not EDITOR.is_valid(YAML(typ="safe").load(text))
