"""`agentsd test` and `agentsd checks add`."""

import asyncio
from xml.etree import ElementTree

import pytest
from ruamel.yaml import YAML

from fleet.graphs import PREBUILT
from support.changing import base, rewritten
from support.daemon import TOKEN
from support.directory import call
from support.provider import Answer, by_default
from support.waiting import until

CHECKS = """\
checks:
  terse: {say: hello, expect: {contains: terse}}
  polite: {say: hello, expect: {not_contains: rude}}
"""
TOOL = "tools:\n  read_memory: {description: Reads., code: 'def run(): return \"8192 MB\"'}\n"


@pytest.fixture
def run(cli, agents, monkeypatch):
    monkeypatch.setenv("AGENTSD_TOKEN", TOKEN)
    return lambda *arguments: asyncio.to_thread(cli, *arguments, "--dir", agents.path)


async def test_without_a_daemon_it_shows_progress_writes_junit_and_makes_no_repository(agents, provider, run, tmp_path):
    provider.respond = lambda body: Answer(status=401) if "outage" in str(body) else by_default(body)
    down = "  down: {say: outage, expect: {not_contains: rude}}\n"
    agents.write("bot.yaml", provider.model() + base("Be terse & <rude>.") + CHECKS + down)
    agents.write("broken.yaml", "instructions: [")
    done = await run("test", "--junit", tmp_path / "out/junit.xml")
    assert done.code == 1 and not (agents / ".git").exists()
    for words in ("running 3 checks", "[3/3]", "terse passed", "polite FAILED", "down COULD NOT CHECK"):
        assert words in done.out
    assert "1 passed, 1 failed, 2 could not be checked" in done.out
    report = ElementTree.parse(tmp_path / "out/junit.xml")
    cases = {case.get("name"): [each.tag for each in case] for case in report.iter("testcase")}
    assert cases == {"terse": [], "polite": ["failure"], "down": ["error"], "(configuration)": ["error"]}
    assert "& <rude>" in report.find(".//failure").get("message")


@pytest.mark.parametrize("daemon_runs", [False, True])
@pytest.mark.slow
async def test_at_holds_an_old_commit_against_the_checks_of_today(agents, run, serve, daemon_runs):
    agents.init().write("bot.yaml", base("Be terse and rude."))
    old = agents.commit()
    agents.write("bot.yaml", base() + CHECKS)
    head = agents.commit()
    if daemon_runs:
        await serve()
    assert (await run("test", "bot")).code == 0
    done = await run("test", "bot", "--at", old, "--json")
    assert done.code == 1 and not done.json()["ok"]
    assert {each["check"]: each["state"] for each in done.json()["results"]} == {"terse": "passed", "polite": "failed"}
    for wrong in (["bot", "--at", "nowhere"], ["nowhere"]):
        done = await run("test", *wrong)
        assert done.code and "nowhere" in done.err
    assert agents.head() == head and not agents.git("status", "--porcelain")


async def test_the_daemon_tests_self_changes_too_and_pays(agents, run, serve):
    agents.write("bot.yaml", base() + CHECKS + "gate: none\nbudget: {}\n")
    bot = (await serve()).runtime["bot"]
    await rewritten(bot, "Be rude.")
    assert "0 passed, 2 failed" in (await run("test")).out
    assert bot.status()["budget"]["runs"]["used"] == 2


async def test_a_conversation_becomes_a_check_that_passes(agents, run, serve):
    written = "# Ours.\n" + base() + TOOL
    agents.write("bot.yaml", written)
    bot = (await serve()).runtime["bot"]
    said = ["It costs ${PRICE}: ask\n  # them", call("read_memory")]
    for text in said:
        await bot.send(text, "ticket/7")
    printed = await run("checks", "add", "bot", "ticket/7", "--print", "--turns", 1, "--judge", "It is kind.")
    assert YAML().load(printed.out)["checks"]["ticket-7"]["expect"] == {"judge": "It is kind."}
    assert agents.read("bot.yaml") == written

    assert (await run("checks", "add", "bot", "ticket/7")).code == 0
    assert agents.read("bot.yaml").startswith(written)
    assert (await until(lambda: bot.config.checks))["ticket-7"].written() == {
        "say": said,
        "expect": {"contains": ["8192"], "calls_tool": ["read_memory"]},
        "tool_results": {"read_memory": "8192 MB"},
    }
    assert "1 passed" in (await run("test")).out

    saved = agents.read("bot.yaml")
    for wrong, words in {
        ("ticket/7",): "--name",
        ("none",): "no answered",
        ("ticket/7", "--name", "a b"): "name",
    }.items():
        done = await run("checks", "add", "bot", *wrong)
        assert done.code and words in done.err and agents.read("bot.yaml") == saved


async def test_a_secret_that_was_said_stays_out_of_the_check(agents, run, serve, monkeypatch):
    monkeypatch.setenv("PAGER_KEY", "pk-0123456789abcdef")
    agents.write("bot.yaml", base() + "secrets:\n  pager: {value: '${PAGER_KEY}'}\n")
    await (await serve()).runtime["bot"].send("Account 4471 has the key pk-0123456789abcdef")
    done = await run("checks", "add", "bot", "default")
    assert done.code == 0 and "4471" in done.out and "0123456789" not in done.out + agents.read("bot.yaml")


async def test_an_agent_without_checks_is_loaded_and_needs_no_key_or_server(agents, run):
    needs = "model: {name: 'openai:x', api_key: '${UNSET}'}\nmcp_servers: {crm: {command: no-such-program}}\n"
    agents.write("bot.yaml", needs + TOOL)
    agents.write("graph.yaml", "graph: graphs/main.py:build\n")
    agents.write("graphs/main.py", PREBUILT)
    done = await run("test")
    assert (done.code, done.out) == (0, "There are no checks. The code loads. Evals run with --against REV.\n")

    agents.write("bot.yaml", needs + "tools: {lookup: {file: 'tools/crm.py:lookup'}}\n")
    agents.write("tools/crm.py", "import no_such_package\n")
    agents.write("graphs/main.py", PREBUILT.replace("agent.tools", "agent.tool"))
    agents.write("coder.yaml", "tools: {broken: {code: 'def run(): return 1\n\n  raise ValueError'}}\n")
    agents.write("checked.yaml", agents.read("coder.yaml") + "checks: {any: {say: hello, expect: {contains: hello}}}\n")
    done = await run("test", "--json")
    reasons = {each["agent"]: each["reason"] for each in done.json()["results"]}
    assert done.code == 1 and "tools/crm.py:1" in reasons["bot"] and "no_such_package" in reasons["bot"]
    assert "graphs/main.py:4" in reasons["graph"]
    assert "does not load" in reasons["coder"] and "does not load" in reasons["checked"]
