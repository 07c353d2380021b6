"""An output schema or a forced call goes to a provider that takes it, and the call goes on without it elsewhere."""

import copy

import pytest

from agentsd.conversation.message import Message
from agentsd.models.abilities import known_abilities
from agentsd.models.base import Prompt
from agentsd.models.output_format import response_format
from agentsd.tools.tool import Tool
from support.provider import DIALECTS, Answer

ADD = Tool("add", "Add.", {"type": "object", "properties": {"a": {"type": "integer"}}}, None)
LOOSE = {"type": "object", "properties": {"sum": {"type": "integer"}}}
STRICT = LOOSE | {"required": ["sum"], "additionalProperties": False}
WITH_TOOLS = {"azure", "anthropic", "gemini", "mistral", "openrouter"}  # The others are unknown hosts here.


def prompt(schema, tools=(), text="Add.", must_call=False):
    return Prompt("Answer in JSON.", (), [Message("user", text)], tools, output_schema=schema, must_call=must_call)


def sent(provider):
    return provider.requests[-1].get("response_format")


@pytest.mark.filterwarnings("ignore:This model does not support OpenAI's structured output")
async def test_each_provider_gets_a_schema_in_its_own_form_and_can_still_call_tools(reach):
    for dialect in DIALECTS:
        provider, chain = reach(dialect)
        for schema, on_text in ((STRICT, None), (LOOSE, [].append)):
            given = copy.deepcopy(schema)
            provider.script.append(Answer('{"sum": 5}'))
            assert (await chain.ask(prompt(given), on_text)).message.content == '{"sum": 5}', dialect
            assert given == schema, dialect
            if dialect == "deepseek":
                assert sent(provider) == {"type": "json_object"}
            else:
                assert sent(provider)["json_schema"]["schema"]["properties"] == schema["properties"], dialect

        await chain.ask(prompt({"type": "object"}), None)
        is_claude = dialect in ("anthropic", "openrouter")
        assert sent(provider) == (None if is_claude else {"type": "json_object"}), dialect

        answer = await chain.ask(prompt(STRICT, [ADD], "/add {}"), None)
        assert [call.name for call in answer.message.tool_calls] == ["add"], dialect
        assert bool(sent(provider)) == (dialect in WITH_TOOLS), dialect
        assert provider.refused == [], dialect

        provider.limits.schemas = False
        for _ in range(2):
            await chain.ask(prompt(STRICT), None)
            assert (sent(provider), len(provider.refused)) == (None, 1), dialect


def test_a_schema_goes_with_tools_only_to_hosts_that_are_known_to_allow_calls():
    expected = {
        ("openai:gpt-5-mini", "api.openai.com"): True,
        ("openai:gpt-5-mini", "127.0.0.1"): False,
        ("openai:gemini-3-pro-preview", "generativelanguage.googleapis.com"): True,
        ("openai:openai/gpt-5-mini", "openrouter.ai"): True,
        ("openrouter:openai/gpt-oss-20b", "openrouter.ai"): False,
    }
    assert {where: known_abilities(*where, {}).schemas_with_tools for where in expected} == expected


def test_only_a_schema_in_the_strict_subset_is_strict():
    def is_strict(inner):
        return response_format(STRICT | {"properties": {"sum": inner}})["json_schema"]["strict"]

    assert all(map(is_strict, [STRICT, {"type": "array", "items": STRICT}, {"anyOf": [STRICT, {"type": "null"}]}]))
    outside = [LOOSE, True, {}, {"type": "array"}, {"oneOf": [STRICT]}, {"type": "string", "format": "uri"}]
    assert not any(map(is_strict, outside))


async def test_a_refusal_of_one_schema_or_of_tools_beside_it_spoils_nothing_else(reach):
    for dialect, refused in (("openai", prompt({"type": "array"})), ("gemini", prompt(STRICT, [ADD]))):
        provider, chain = reach(dialect, schemas_with_tools=False)
        for _ in range(2):
            await chain.ask(refused, None)
            assert (sent(provider), len(provider.refused)) == (None, 1), dialect
        await chain.ask(prompt(STRICT), None)
        assert sent(provider)["json_schema"]["schema"] == STRICT, dialect


async def test_claude_gets_no_schema_that_it_would_narrow_or_that_its_package_rejects(reach):
    provider, chain = reach("anthropic")
    for inner in ({"type": "object", "additionalProperties": {"type": "integer"}}, {}):
        await chain.ask(prompt(STRICT | {"properties": {"sum": inner}}), None)
        assert sent(provider) is None


@pytest.mark.slow
async def test_a_call_is_forced_where_the_provider_allows_that(reach):
    for dialect in DIALECTS:
        provider, chain = reach(dialect)
        forced = prompt(STRICT, [ADD], "/add {}", must_call=True)
        assert (await chain.ask(forced, None)).message.tool_calls, dialect
        is_forced = provider.requests[-1].get("tool_choice") == "required"
        assert is_forced == (dialect not in ("anthropic", "deepseek", "ollama")), dialect

        provider.limits.forced_calls = False
        for _ in range(2):
            assert (await chain.ask(forced, [].append)).message.tool_calls, dialect
        assert len(provider.refused) == (dialect != "ollama"), dialect


async def test_echo_answers_a_schema_with_the_message_itself(chain_of):
    echo = chain_of(name="echo")
    noted = Prompt("", (), [Message("user", '{"sum": 5}', note="A note.")], (), output_schema=STRICT)
    assert (await echo.ask(noted, None)).message.content == '{"sum": 5}'
    assert (await echo.ask(prompt(STRICT, [ADD], '/add {"a": 1}'), None)).message.tool_calls[0].parsed == {"a": 1}
