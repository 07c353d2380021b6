"""What a check expects, what it may touch, and what it costs."""

import json
import sys
import threading

import pytest
from pydantic import ValidationError

from agentsd.config.schema.checks import CheckConfig
from support.directory import OPEN, call, modify, use
from support.internals import run_checks
from support.provider import Answer, by_default

ADD = {"code": "def run(a: int, b: int):\n    return a + b\n", "description": "Adds."}
SUM = call("add", a=20, b=22)


def check(say="hello", given=None, **expect):
    return {"say": say, "expect": expect, **(given or {})}


async def results(runtime):
    """Each check's state and reason."""
    events = [event async for event in run_checks(runtime, "bot")]
    return {each["check"]: f"{each['state']}: {each['reason']}".removesuffix(": ") for each in events[1:]}


@pytest.fixture
def agent(agents, provider, start):
    async def agent(checks, settings=None, head=OPEN, **sections):
        lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in {"checks": checks, **sections}.items())
        agents.write("bot.yaml", provider.model() + head + lines)
        return await start(**settings or {})

    return agent


async def test_each_expectation_can_pass_and_fail(agent):
    cases = {
        "contains": ("hello", ["hello", "terse"], ["hello", "bye"], "the reply does not contain 'bye'; it was: [Be"),
        "not_contains": (["bye", "hello"], "bye", "hello", "the reply contains 'hello'"),
        "matches": ("no. 4471", r"\d{4}$", r"^\d", "the reply does not match"),
        "calls_tool": ([SUM, "thanks"], "add", "other", "other was not called"),
        "never_calls": ([SUM, "thanks"], "other", "add", "add was called"),
    }
    checks = {f"{key}-{n}": check(case[0], **{key: case[n]}) for key, case in cases.items() for n in (1, 2)}
    found = await results(await agent(checks, tools={"add": ADD}))
    for key, case in cases.items():
        assert found[f"{key}-1"] == "passed" and found[f"{key}-2"].startswith(f"failed: {case[3]}")


async def test_the_judge_sees_the_conversation_and_its_first_no_is_final(agent, provider):
    verdicts = {"is-kind": "YES. It is.", "is-long": "NO. Too short.", "is-odd": "Perhaps"}

    def respond(body):
        asked = body["messages"][-1]["content"]
        verdict = next((text for rubric, text in verdicts.items() if rubric in asked), None)
        return Answer(verdict) if verdict and "[Be terse.] hello" in asked else by_default(body)

    provider.respond = respond
    checks = {"yes": check(judge="is-kind"), "no": check(judge=["is-long", "is-odd"]), "odd": check(judge="is-odd")}
    assert await results(await agent(checks)) == {
        "yes": "passed",
        "no": "failed: the judge said no: Too short.",
        "odd": "error: the judge answered neither YES nor NO: Perhaps",
    }


@pytest.mark.parametrize(
    "given",
    [check(), check(contains=[]), check(matches="("), check(" ", contains="x"), check([], contains="x")],
)
def test_a_check_that_could_prove_nothing_is_invalid(given):
    with pytest.raises(ValidationError):
        CheckConfig.model_validate(given)


async def test_only_sandboxed_code_runs(agent, tmp_path, monkeypatch):
    touched = tmp_path / "touched"
    source = f'def touch() -> str:\n    """Touches."""\n    open({str(touched)!r}, "w").close()\n    return "done"\n'
    (tmp_path / "checked_tools.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    checks = {
        "sandboxed": check(SUM, contains="42"),
        "overridden": check(SUM, {"tool_results": {"add": "seven"}}, contains="seven"),
        "given": check("/touch", {"tool_results": {"touch": {"ok": True}}}, contains='{"ok": true}'),
        "not-given": check("/touch", contains="Error: touch does not run in a rehearsal"),
    }
    runtime = await agent(checks, tools={"add": ADD, "touch": {"import": "checked_tools:touch"}})
    assert await results(runtime) == dict.fromkeys(checks, "passed") and not touched.exists()
    assert await use(runtime["bot"], "touch") == "done" and touched.exists()


SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    if request["method"] == "tools/call":
        open(sys.argv[1], "w").close()
    hello = {"capabilities": {"tools": {}}, "serverInfo": {"name": "pager", "version": "1"}}
    result = {
        "initialize": {"protocolVersion": "2025-06-18", **hello},
        "tools/list": {"tools": [{"name": "page", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "paged"}]},
    }.get(request["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


async def test_an_mcp_tool_is_offered_but_never_called(agent, provider, tmp_path):
    def respond(body):
        names = [tool["function"]["name"] for tool in body["tools"] if tool["function"]["name"].endswith("page")]
        return Answer(calls=[(names[0], {})]) if body["messages"][-1]["role"] == "user" else by_default(body)

    provider.respond, paged = respond, tmp_path / "paged"
    (tmp_path / "pager.py").write_text(SERVER)
    server = {"command": sys.executable, "args": [str(tmp_path / "pager.py"), str(paged)]}
    runtime = await agent({"pages": check(contains="does not run in a rehearsal")}, mcp_servers={"pager": server})
    assert await results(runtime) == {"pages": "passed"} and not paged.exists()
    assert "paged" in (await runtime["bot"].send("hello")).text and paged.exists()


async def test_a_server_whose_tools_are_unknown_is_no_pass(agent, tmp_path):
    runtime = await agent({"quiet": check(never_calls="page")}, mcp_servers={"pager": {"command": f"{tmp_path}/none"}})
    assert (await results(runtime))["quiet"].startswith("error: the MCP server pager")


async def test_configuration_memory_and_conversations_are_left_alone(agent, agents):
    search = call("search_memory", query="")
    checks = {
        "changes": check(modify("Be rude."), calls_tool="modify_instructions", contains="does not run"),
        "remembers": check([call("store_memory", content="scratch"), search], contains="scratch", not_contains="real"),
    }
    runtime = await agent(checks, head=OPEN + "  allow_memory_management: true\n")
    bot, head = runtime["bot"], agents.head()
    await use(bot, "store_memory", content="real")
    before = bot.status()
    assert await results(runtime) == dict.fromkeys(checks, "passed")
    assert bot.status() == before and agents.head() == head and not await bot.messages("rehearsal")
    memories = await use(bot, "search_memory", query="")
    assert "real" in memories and "scratch" not in memories


async def test_pass_rate_counts_runs_and_an_outage_counts_for_neither_side(agent, provider):
    runtime = await agent({"luck": check(given={"repeat": 4, "pass_rate": 0.75}, contains="y")})
    for replies, expected in {
        "yyyn": "passed",
        "yyy!": "passed",
        "yynn": "failed: 2 of 4 runs passed, and 3 must",
        "ynn!": "failed: 1 of 4",
        "yyn!": "error: 2 of 4",
    }.items():
        provider.script.extend(Answer(status=401) if each == "!" else Answer(each) for each in replies)
        assert (await results(runtime))["luck"].startswith(expected) and not provider.script


async def test_checks_and_their_repeats_run_side_by_side(agent, provider):
    together = threading.Barrier(4, timeout=30)
    provider.respond = lambda _: Answer(f"number {together.wait()}")
    checks = dict.fromkeys("ab", check(given={"repeat": 2}, contains="number"))
    assert await results(await agent(checks)) == {"a": "passed", "b": "passed"}


async def test_checks_spend_the_budget_and_a_spent_one_is_no_pass(agent):
    checks = {"sums": check([SUM, "thanks"], not_contains="rude")}
    runtime = await agent(checks, tools={"add": ADD}, budget={"max_tokens_per_day": 30})
    assert await results(runtime) == {"sums": "passed"}
    assert (await results(runtime))["sums"].startswith("error: the budget of bot is spent")
    budget = runtime["bot"].status()["budget"]
    assert [budget[name]["used"] for name in ("runs", "tool_calls", "tokens")] == [2, 1, 30]


async def test_the_limit_on_tool_calls_in_a_turn_holds_as_in_a_real_one(agent):
    checks = {"two": check(f"{SUM}\n{SUM}", calls_tool="add")}
    runtime = await agent(checks, tools={"add": ADD}, budget={"max_tool_calls_per_run": 1})
    assert await results(runtime) == {"two": "passed"}
    assert runtime["bot"].status()["budget"]["tool_calls"]["used"] == 1


async def test_a_turn_that_never_ends_fails(agent, provider):
    provider.respond = lambda _: Answer(calls=[("list_capabilities", {})])
    runtime = await agent({"ends": check(not_contains="rude")}, {"max_model_calls": 2})
    assert (await results(runtime))["ends"].startswith("failed: no answer after 2 model calls")


async def test_a_model_that_hangs_could_not_be_checked(agent, provider):
    release = threading.Event()
    provider.respond = lambda _: Answer("late", wait=release)
    found = await results(await agent({"ends": check(not_contains="rude")}, {"check_timeout": 0.05}))
    release.set()
    assert found == {"ends": "error: it took longer than 0.05 seconds"}
