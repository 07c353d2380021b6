"""An agent's own LangGraph graph keeps the promises."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentsd.errors import Overloaded, TurnError
from fleet.graphs import PREBUILT, ROUTED, one_node
from support.changing import DONE, rewritten
from support.daemon import CHAT_TOKEN
from support.directory import OPEN, call, modify, use
from support.internals import roll_back
from support.provider import Answer, Provider, system_prompt, tool_names
from support.waiting import until, wait_for

GRAPH = "graph: graphs/main.py:build\n"
ADD = "tools: {add: {code: 'def run(a: int, b: int): return a + b'}}\n"
PAY = """\
import pathlib, time

def pay():
    with pathlib.Path(%r).open("a") as ledger:
        ledger.write("paid\\n")
    time.sleep(60)
"""
both = pytest.mark.parametrize("source", [PREBUILT, ROUTED], ids=["create_agent", "router"])


@pytest.fixture
def write(agents, provider):
    def write(source, more=""):
        agents.write("graphs/main.py", source)
        agents.write("bot.yaml", provider.model() + GRAPH + more + OPEN)

    return write


def said(messages):
    return [(each["role"], each["content"]) for each in messages if each.get("source") != "graph"]


@both
async def test_tools_run_messages_are_stored_and_only_the_answer_is_streamed(write, start, provider, source):
    write(source, ADD)
    bot = (await start())["bot"]
    for text, answer in (("Hi there.", "[Be terse.] Hi there."), (call("add", a=2, b=3), "[Be terse.] 5")):
        pieces = [piece async for piece in bot.stream(text)]
        assert "".join(pieces) == answer and len(pieces) > 1
    messages = await bot.messages()
    assert said(messages)[2:] == [
        ("user", call("add", a=2, b=3)),
        ("assistant", ""),
        ("tool", "5"),
        ("assistant", answer),
    ]
    assert sum("CHATTER" in each["content"] for each in messages) == 2 * (source is ROUTED)
    assert {each["commit"] for each in messages} == {bot.status()["commit"]}
    assert "Hi there." in str(provider.requests[-1])


@both
async def test_a_turn_keeps_its_revision_and_the_next_has_the_newest(write, start, save, provider, source):
    write(source)
    runtime = await start()
    bot, old, held = runtime["bot"], runtime["bot"].status()["commit"], threading.Event()
    assert (await bot.send(modify("Be bold."))).text == f"[Be terse.] {DONE}"
    assert {each["commit"] for each in await bot.messages()} == {old}

    provider.script.append(Answer("Slow.", wait=held))
    waiting, asked = asyncio.create_task(bot.send("Hi.", "slow")), len(provider.requests)
    await until(lambda: len(provider.requests) > asked)
    before = bot.status()["commit"]
    await save(runtime, {"graphs/main.py": one_node("return {'messages': [('ai', 'Swapped.')]}")})
    assert (await bot.send("Hi.")).text == "Swapped."
    held.set()
    assert (await waiting).commit == before

    await roll_back(runtime, to=old)
    assert (await bot.send("Hi.")).text.startswith("[Be terse.\n\nNotice: an operator rolled back")
    assert "was rolled back by an operator" in (await bot.send(modify("Be bold."))).text


@both
@pytest.mark.slow
async def test_budgets_secrets_rights_and_checks_hold(write, serve, provider, source, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "s3cret-value-123")
    leak = "tools: {leak: {import: 'os:getenv'}}\n"
    write(
        source, leak + "budget: {max_tokens_per_day: 200}\nchecks: {polite: {say: Hi., expect: {not_contains: rude}}}\n"
    )
    server = await serve()
    bot = server.runtime["bot"]
    assert (await bot.send(call("leak", key="SHOP_TOKEN"))).text == "[Be terse.] [secret]"
    assert "the check polite failed" in (await bot.send(modify("Be rude."))).text
    ask = {"model": "bot", "messages": [{"role": "user", "content": modify("Be mine.")}]}
    await server.http.post("/v1/chat/completions", json=ask, headers={"Authorization": f"Bearer {CHAT_TOKEN}"})
    assert "modify_instructions" not in tool_names(provider.requests[-1]) and bot.status()["overlay"] == []
    with pytest.raises(Overloaded, match="max_tokens_per_day"):
        for _ in range(20):
            await bot.send("Hi.")


@pytest.mark.parametrize(
    "source",
    [PREBUILT, ROUTED, one_node("return {'messages': [('ai', await tools['pay'].ainvoke({}))]}")],
    ids=["create_agent", "router", "a node's own call"],
)
@pytest.mark.slow
def test_after_a_kill_nothing_is_lost_and_no_call_runs_again(agents, write, daemon, tmp_path, source):
    ledger = tmp_path / "ledger"
    write(PREBUILT, "tools: {pay: {file: 'tools/pay.py:pay'}}\n")
    agents.write("tools/pay.py", PAY % str(ledger))
    running = daemon()
    running.say("bot", "Hi, I am 4471.")
    agents.write("graphs/main.py", source)
    running.http.post("/api/agents/bot/reload").raise_for_status()
    request = {"model": "bot", "messages": [{"role": "user", "content": "/pay"}]}
    headers = {"X-Conversation-Id": "default", "Idempotency-Key": "once"}
    with ThreadPoolExecutor() as pool:
        pool.submit(running.http.post, "/v1/chat/completions", json=request, headers=headers)
        wait_for(ledger.exists)
        running.kill()
    agents.write("graphs/main.py", "def build(:")
    running = daemon()
    reply = running.http.post("/v1/chat/completions", json=request, headers=headers).raise_for_status().json()
    assert "outcome unknown" in reply["choices"][0]["message"]["content"]
    assert ledger.read_text() == "paid\n"
    assert said(running.messages("bot", "default"))[:2] == [
        ("user", "Hi, I am 4471."),
        ("assistant", "[Be terse.] Hi, I am 4471."),
    ]


@pytest.mark.parametrize(
    ("source", "place", "cause"),
    [
        ("def build(agent):\n    return agent.nothing\n", ("graphs/main.py", 2), "AttributeError"),
        ("def build(agent):\n    agent.model.invoke('Hi')\n", ("graphs/main.py", 2), "only from a node"),
        ("def build(agent):\n    return 5\n", ("bot.yaml", 2), "must return a LangGraph graph"),
    ],
)
async def test_a_graph_that_cannot_be_built_changes_nothing(write, start, save, source, place, cause):
    write(PREBUILT)
    runtime = await start()
    await save(runtime, {"graphs/main.py": source})
    error = runtime["bot"].status()["error"]
    assert (error["file"], error["line"]) == place and cause in error["message"]
    assert (await runtime["bot"].send("Hi.")).text == "[Be terse.] Hi."


async def test_a_graph_that_fails_in_a_turn_says_where_and_the_conversation_goes_on(write, start, save):
    write(PREBUILT)
    runtime = await start(tool_timeout=0.5)
    for line, cause in {
        "raise KeyError('gone')": "failed at graphs/main.py:5: KeyError: 'gone'",
        "exit(2)": "exit",
        "raise KeyboardInterrupt": "KeyboardInterrupt",
        "raise type('Abort', (BaseException,), {})": "Abort",
        "raise __import__('asyncio').CancelledError": "ancel",
        "return {}": "ended without an answer",
        "await __import__('asyncio').sleep(60)": "ran for 0.5 seconds",
    }.items():
        await save(runtime, {"graphs/main.py": one_node(line)})
        with pytest.raises(TurnError, match=cause):
            await runtime["bot"].send("Hi.")
    await save(runtime, {"graphs/main.py": PREBUILT})
    assert (await runtime["bot"].send("Hi.")).text == "[Be terse.] Hi."
    assert len(await runtime["bot"].messages()) == 2


async def test_a_call_whose_arguments_are_cut_off_runs_no_tool_of_the_graph(write, start, save, provider, tmp_path):
    refund = (
        f"def refund(amount: int = 100):\n    'Refund.'\n    open({str(tmp_path / 'paid')!r}, 'a').write(str(amount))\n"
    )
    write(refund + PREBUILT.replace("agent.tools", "[refund]"))
    runtime = await start()
    cut_off = Answer(calls=[("refund", '{"amount": 5')])
    provider.script += [cut_off, Answer(calls=[("refund", {"amount": 5})])]
    await runtime["bot"].send("Refund 5.")
    assert "not a JSON object" in provider.requests[1]["messages"][-1]["content"]
    assert (tmp_path / "paid").read_text() == "5"

    asks = "reply = await agent.model.bind_tools([refund]).ainvoke(state['messages'])"
    shows = "return {'messages': [('ai', f'{reply.tool_calls} {reply.invalid_tool_calls[0][\"args\"]}')]}"
    await save(runtime, {"graphs/main.py": refund + one_node(asks, shows)})
    provider.script += [cut_off, cut_off]
    assert (await runtime["bot"].send("Again.")).text == '[] {"amount": 5'


@pytest.mark.slow
async def test_a_last_nodes_side_call_is_streamed_never_if_tagged_and_once_if_not(write, start, save):
    def source(config):
        return one_node(
            f"await agent.model.ainvoke('Aside.', {config})",
            "return {'messages': [await agent.model.ainvoke('Answer.')]}",
        )

    write(source({"tags": ["nostream"]}))
    runtime = await start()

    async def streamed():
        return "".join([piece async for piece in runtime["bot"].stream("Hi.")])

    assert await streamed() == "[] Answer."
    await save(runtime, {"graphs/main.py": source({})})
    assert [await streamed(), await streamed()] == ["[] Aside.\n\n[] Answer.", "[] Answer."]


@pytest.mark.parametrize("dialect", ["openai", "anthropic", "gemini"])
async def test_structured_output_and_signed_reasoning_reach_the_provider_as_it_wants_them(agents, start, save, dialect):
    schema = {"title": "Route", "type": "object", "properties": {"team": {"type": "string"}}}
    with Provider(dialect) as provider:
        agents.write("bot.yaml", provider.model() + GRAPH + ADD + OPEN)
        agents.write("graphs/main.py", PREBUILT)
        runtime = await start()
        assert await use(runtime["bot"], "add", a=1, b=2) == "3"
        asks = f"route = await agent.model.with_structured_output({schema}).ainvoke(state['messages'])"
        await save(runtime, {"graphs/main.py": one_node(asks, "return {'messages': [('ai', route['team'])]}")})
        provider.script.append(Answer(calls=[("Route", {"team": "billing"})]))
        assert (await runtime["bot"].send("Money?")).text == "billing"
        is_forced = any(key in provider.raw[-1] for key in ("tool_choice", "toolConfig"))
        assert is_forced == (dialect != "anthropic")  # It takes no forced call while its model thinks.


async def test_recalled_memories_are_added_inside_the_model(write, agents, start, provider):
    write(PREBUILT)
    agents.write("bot.yaml", agents.read("bot.yaml") + "  allow_memory_management: true\n")
    bot = (await start())["bot"]
    await use(bot, "store_memory", content="The pager is blue.")
    await rewritten(bot, "Be exact.")
    await bot.send("Which pager?", "other")
    assert system_prompt(provider.requests[-1]) == "Be exact."
    assert "The pager is blue." in provider.requests[-1]["messages"][-1]["content"]
