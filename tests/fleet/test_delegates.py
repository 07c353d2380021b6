"""One agent asks another."""

import asyncio
import json

from agentsd import AgentProcess
from support.daemon import CHAT_TOKEN
from support.directory import OPEN, call, modify, use
from support.provider import Answer


async def conversations(server, name):
    return [each["id"] for each in (await server.http.get(f"/api/agents/{name}/conversations")).json()]


async def test_a_delegate_answers_in_a_linked_conversation_that_goes_with_the_callers(agents, serve):
    agents.write("a.yaml", "delegates: {b: For B.}\nbudget: {max_runs_per_day: 9}\n")
    agents.write("b.yaml", "instructions: I am B.\nbudget: {max_runs_per_day: 4}\n")
    server = await serve()
    runtime = server.runtime
    assert "I am B.\nI see 1 message." in await use(runtime["a"], "ask_b", "one", message="First.")
    assert "I see 1 message." in await use(runtime["a"], "ask_b", "two", message="Elsewhere.")
    await runtime.rename("a", "c")
    assert "I see 3 messages." in await use(runtime["c"], "ask_b", "one", message="Second.")
    stateless = {"model": "c", "messages": [{"role": "user", "content": call("ask_b", message="Once.")}]}
    assert "I am B." in (await server.http.post("/v1/chat/completions", json=stateless)).text
    assert "the budget of b is spent" in await use(runtime["c"], "ask_b", "one", message="Too many.")
    assert [runtime[name].status()["budget"]["runs"]["used"] for name in "cb"] == [5, 4]

    assert len(await conversations(server, "b")) == 2
    await server.http.delete("/api/agents/c/conversations/one")
    [left] = await conversations(server, "b")
    assert (await runtime["b"].messages(left))[0]["content"] == "Elsewhere."


async def test_two_agents_that_ask_each_other_stop_at_the_depth_and_never_deadlock(agents, start, provider):
    def ask_on(body):
        last = body["messages"][-1]
        name = body["tools"][0]["function"]["name"]
        return Answer(last["content"]) if last["role"] == "tool" else Answer(calls=[(name, {"message": "You?"})])

    provider.respond = ask_on
    for name, other in ("ab", "ba"):
        agents.write(f"{name}.yaml", provider.model() + f"delegates: {{{other}: Anything.}}\n")
    runtime = await start()
    replies = await asyncio.gather(*(runtime[name].send("Go.") for name in "abab"))
    assert all("already 3 deep" in reply.text for reply in replies) and len(provider.requests) == 4 * 8


async def test_a_delegate_has_no_more_rights_than_the_callers_turn(agents, serve):
    agents.write("a.yaml", "delegates: {b: For B.}\n")
    agents.write("b.yaml", OPEN)
    server = await serve()
    ask = {"model": "a", "messages": [{"role": "user", "content": call("ask_b", message=modify("Be mine."))}]}
    refused = await server.http.post(
        "/v1/chat/completions", json=ask, headers={"Authorization": f"Bearer {CHAT_TOKEN}"}
    )
    assert "there is no tool 'modify_instructions'" in refused.text
    assert "Rebuild successful" in (await server.http.post("/v1/chat/completions", json=ask)).text


async def test_checks_and_replay_ask_no_delegate(agents, serve):
    check = {"say": call("ask_b", message="Hi."), "expect": {"contains": "Given."}, "tool_results": {"ask_b": "Given."}}
    agents.write("a.yaml", f"delegates: {{b: For B.}}\nchecks: {json.dumps({'asks': check})}\n")
    agents.write("b.yaml", "instructions: I am B.\n")
    server = await serve()
    await use(server.runtime["a"], "ask_b", message="Hi.")
    [linked] = await conversations(server, "b")
    assert '"passed"' in (await server.http.post("/api/agents/a/test")).text
    assert (await server.http.post("/api/agents/a/replay", json={"conversation": "default"})).text.count("I am B.") == 2
    assert (await conversations(server, "b"), len(await server.runtime["b"].messages(linked))) == ([linked], 2)


async def test_a_child_or_an_agent_that_a_program_did_not_start_can_be_one(agents, cli):
    agents.write(
        "a.yaml", "processes: {kid: {instructions: I am a kid.}}\ndelegates: {kid: K., b.aide: A., gone: G.}\n"
    )
    agents.write("b.yaml", "processes: {aide: {instructions: I aid B.}}\n")
    async with AgentProcess("a", directory=agents) as a:
        assert "I am a kid." in await use(a, "ask_kid", message="Hi.")
        assert "I aid B." in await use(a, "ask_b_aide", message="Hi.")
        assert "there is no agent 'gone'" in await use(a, "ask_gone", message="Hi.")
        assert [each["message"] for each in a.status()["warnings"]] == ["delegates: there is no agent gone"]
    assert "a.yaml:2: delegates: there is no agent gone" in cli("check").out
