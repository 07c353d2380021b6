"""`equals`, `json` and the arguments of a call, and which model judges."""

import json

import pytest

from agentsd.checks.expectations import misses
from agentsd.config.schema.checks import Expectation
from agentsd.conversation.message import Message, ToolCall
from evals.desk import OPEN
from support.changing import rewrite
from support.internals import run_checks
from support.provider import Answer, system_prompt
from support.waiting import until

CALL = Message("assistant", "", (ToolCall("1", "refund", '{"order": {"id": 7, "eu": true}, "note": "x"}'),))


@pytest.mark.parametrize(
    ("expect", "reply", "holds"),
    [
        ({"equals": "Straße"}, " STRASSE\n", True),
        ({"equals": "cards"}, "cards.", False),
        ({"equals": ["a", "b"]}, "B", True),
        ({"json": {"a": {"b": [1]}}}, '```json\n{"a": {"b": [1.0], "c": 2}, "d": 3}\n```', True),
        ({"json": {"a": [1]}}, '{"a": [1, 2]}', False),
        ({"json": {"a": 1}}, '{"a": true}', False),
        ({"json": {"a": None}}, "{}", False),
        ({"json": {}}, "no JSON", False),
        ({"calls_tool": {"name": "refund", "arguments": {"order": {"id": 7}}}}, "", True),
        ({"calls_tool": ["refund", {"name": "refund", "arguments": {"order": {"id": 8}}}]}, "", False),
    ],
)
def test_what_holds(expect, reply, holds):
    found = list(misses(Expectation.model_validate(expect), [CALL, Message("assistant", reply)], reply))
    assert (not found) == holds


@pytest.mark.parametrize(
    "expect",
    [
        *({key: "xyzzy"} for key in ("contains", "equals", "matches", "judge")),
        {"json": {"xyzzy": 1}},
        {"calls_tool": {"name": "look", "arguments": {"xyzzy": 1}}},
    ],
    ids=lambda expect: next(iter(expect)),
)
async def test_a_refusal_does_not_give_the_agent_a_checks_answer(agents, start, provider, expect):
    provider.respond = lambda body: Answer("NO. It lacks xyzzy." if "You judge" in system_prompt(body) else "hello")
    provider.script += [Answer(calls=[("look", {})])] * ("calls_tool" in expect)
    agents.write("bot.yaml", provider.model() + OPEN + f"checks: {{c: {{say: hi, expect: {json.dumps(expect)}}}}}")
    told = await rewrite((await start())["bot"], "Be new.")
    assert "the check c failed" in told and "xyzzy" not in told


async def test_a_new_model_does_not_judge_itself(agents, start, provider):
    def judges():
        return [body["model"] for body in provider.requests if "You judge" in system_prompt(body)]

    provider.respond = lambda body: Answer("YES")
    rest = "gate: all\nchecks: {c: {say: hi, expect: {judge: It is kind.}}}\n"
    agents.write("bot.yaml", provider.model(name="openai:old") + rest)
    runtime = await start()
    agents.write("bot.yaml", provider.model(name="openai:new") + rest)
    await until(lambda: runtime["bot"].config.model.name == "openai:new")
    assert judges() == ["old"]
    agents.write("bot.yaml", f"{provider.model(name='openai:new')}{rest}judge_{provider.model(name='openai:wise')}")
    await until(lambda: runtime["bot"].config.judge_model)
    assert [event async for event in run_checks(runtime, "bot")][-1]["state"] == "passed"
    assert judges() == ["old", "wise", "wise"]


def test_a_misspelt_judge_model_is_found_by_check(agents, cli):
    agents.write("bot.yaml", "model: echo\njudge_model: opnai:x\n")
    done = cli("check", "--dir", agents.path)
    assert done.code == 1 and "bot.yaml:2: judge_model: there is no provider" in done.out
