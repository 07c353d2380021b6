"""A change meets a share of the conversations, and finishes or undoes itself."""

import asyncio
import contextlib
import itertools
import json
import re

import pytest

from agentsd import AgentsdError, Runtime
from cluster.nodes import Cluster
from support.daemon import CHAT_TOKEN, TOKEN, agentsd
from support.directory import OPEN, Directory, call, modify
from support.forge import Forge
from support.internals import reconcile_all, sync
from support.provider import Answer, Provider, by_default
from support.waiting import until, wait_for

NUMBERS = itertools.count()


def base(instructions, more="", **rollout):
    rollout = {"steps": [50], "min_conversations": 5, "score_after": 0, "tolerance": 0.5} | rollout
    return OPEN.replace("Be terse.", instructions) + more + f"rollout: {json.dumps(rollout)}\n"


def instructions_in(text):
    return re.search(r"(?:Instructions: |\[)(\w+\.)", text)[1]


async def heard(bot, count=24):
    """The instructions that new conversations get."""
    return {instructions_in((await bot.send("Hi", f"new-{next(NUMBERS)}")).text) for _ in range(count)}


async def traffic_until_the_end(bot, rate=None):
    async def has_ended():
        with contextlib.suppress(AgentsdError):
            reply = await bot.send("Hi", f"new-{next(NUMBERS)}")
            if rate:
                await bot.feedback(reply, rate(reply))
        return bot.status()["rollout"] is None

    for _ in range(3000):
        if await has_ended():
            return
    pytest.fail(f"no verdict: {bot.status()['rollout']}")


@pytest.fixture
def rolling(agents, start):
    """`await rolling(old, new)` gives a runtime in which the edit from one file to the other is being rolled out."""

    async def rolling(old, new, **settings):
        agents.write("bot.yaml", old)
        runtime = await start(**settings)
        agents.write("bot.yaml", new)
        await reconcile_all(runtime)
        return runtime

    return rolling


async def test_a_good_edit_finishes_with_its_evidence(rolling, agents, cli):
    bot = (await rolling(base("Old."), base("New.")))["bot"]
    rollout = bot.status()["rollout"]
    assert [rollout[key] for key in ("candidate", "stable")] == agents.git("rev-list", "HEAD").split()
    assert "more conversations" in rollout["summary"]
    await traffic_until_the_end(bot)
    assert await heard(bot, 8) == {"New."} and agents.trailers()["Verdict"] == "finished"
    message = agents.git("log", "-1", "--format=%B")
    assert "Free of errors: 100% on the stable side (" in message and "can only abort" in message
    assert "finish the rollout" in (await asyncio.to_thread(cli, "log", "bot")).out.splitlines()[1]
    assert agents.git("status", "--porcelain") == ""


async def test_an_operator_tries_the_candidate_from_python_and_is_not_scored(rolling):
    bot = (await rolling(base("Old."), base("New.", steps=[0.001])))["bot"]
    assert "New." in (await bot.send("Hi", "sent", candidate=True)).text
    assert "New." in "".join([piece async for piece in bot.stream("Hi", "streamed", candidate=True)])
    assert await heard(bot, 1) == {"Old."}
    errors = await until(lambda: (found := bot.status()["rollout"]["metrics"]["errors"])["stable"]["count"] and found)
    assert (errors["stable"]["count"], errors["candidate"]["count"]) == (1, 0)


@pytest.mark.slow
def test_an_operator_tries_the_candidate_in_the_terminal_even_once_it_is_held(agents, daemon, cli, monkeypatch):
    monkeypatch.setenv("AGENTSD_TOKEN", TOKEN)
    agents.write("bot.yaml", base("Old.", steps=[0.001]))
    running = daemon()
    assert "no change is being rolled out" in cli("chat", "bot", "Hi", "--candidate").err
    agents.write("bot.yaml", base("New.", steps=[0.001]))
    wait_for(lambda: running.status("bot")["rollout"])

    def replies():
        return [cli("chat", "bot", "Hi", *flags) for flags in (["--candidate"], [])]

    during = replies()
    assert "note: the edit is still in the files" in cli("rollout", "abort", "bot").out
    assert [(instructions_in(each.out), each.err) for each in during + replies()] == [("New.", ""), ("Old.", "")] * 2


@pytest.mark.slow
async def test_bad_feedback_aborts_an_edit_which_is_held_in_a_fresh_clone_too(rolling, agents, start, tmp_path):
    slow = {"score_after": 0.3, "min_conversations": 1000}
    runtime = await rolling(base("Old.", **slow), base("Bad.", **slow))
    bot = runtime["bot"]
    agents.git("clone", "--quiet", ".", tmp_path / "during")
    await traffic_until_the_end(bot, lambda reply: float("Old." in reply.text))
    assert "worse on feedback" in agents.git("log", "-1", "--format=%b") and "Bad." in agents.read("bot.yaml")
    agents.write("bot.yaml", base("Bad.", "budget: {}\n", **slow))
    await reconcile_all(runtime)
    agents.git("clone", "--quiet", ".", tmp_path / "after")
    after = (await start(tmp_path / "after"))["bot"]
    assert await heard(bot) == await heard(after) == {"Old."} and after.status()["held"] == bot.status()["held"]
    assert await heard((await start(tmp_path / "during"))["bot"]) == {"Old.", "Bad."}
    agents.write("bot.yaml", base("Better.", **slow))
    await reconcile_all(runtime)
    assert await heard(bot) == {"Old.", "Better."}


async def test_a_self_change_serves_its_own_conversation_and_an_abort_rolls_it_back(agents, serve):
    agents.write("bot.yaml", base("Old.", of="self_changes", steps=[0.001]))
    server = await serve()
    bot = server.runtime["bot"]
    assert "Instructions: Mine." in (await bot.send(modify("Mine."), "maker")).text
    assert "Mine." in (await bot.send("Hi", "maker")).text and await heard(bot, 3) == {"Old."}
    trying = {"X-Agentsd-Revision": "candidate"}
    assert "Mine." in (await server.chat("Hi", headers=trying)).text and "Old." in (await server.chat("Hi", None)).text
    assert (await server.chat("Hi", token=CHAT_TOKEN, headers=trying)).status_code == 403
    assert "being rolled out" in (await server.http.post("/api/agents/bot/promote")).text
    change = agents.head()
    assert (await server.http.get(f"/api/revisions/{change}")).json()["state"] == "pending"

    aborted = (await server.http.post("/api/agents/bot/rollout/abort")).json()
    assert aborted["changed"] and not aborted["notes"]
    assert (bot.status()["overlay"], bot.status()["held"]) == ([], None)
    assert (await server.http.get(f"/api/revisions/{change}")).json()["state"] == "rejected"
    assert "Rebuild successful" not in (await bot.send(modify("Mine."), "maker")).text
    assert (await server.http.post("/api/agents/bot/rollout/finish")).status_code == 409


@pytest.mark.slow
async def test_rules_hold_on_both_sides_at_once_and_keep_the_evidence(rolling, agents):
    def file(argument, more):
        tool = {"code": f"def run({argument}: str, amount: int): return {argument}"}
        rule = {"bind": {argument: "user.id"}, **more}
        rest = f"tools: {json.dumps({'pay': tool})}\ntool_rules: {json.dumps({'pay': rule})}\n"
        return base(f"{argument}.", rest, min_conversations=1000)

    runtime = await rolling(file("old", {"approval": "amount < 0"}), file("new", {}))
    bot, sides = runtime["bot"], {}
    for user in map(str, range(24)):
        text = (await bot.send(call("pay", amount=5, old="x"), user, user=user)).text
        sides[instructions_in(text)] = user
        assert text.endswith(f": {user}") or "new." in text
    await until(
        lambda: sum(bot.status()["rollout"]["metrics"]["errors"][it]["count"] for it in ("stable", "candidate")) == 24
    )
    before = bot.status()["rollout"]["metrics"]
    agents.write("bot.yaml", file("new", {"approval": "amount > 100"}))
    await reconcile_all(runtime)
    assert bot.status()["rollout"]["metrics"] == before
    for side, amount, waits in [("old.", 500, True), ("new.", 500, True), ("old.", -1, True), ("new.", -1, False)]:
        assert ("Pending" in (await bot.send(call("pay", amount=amount), sides[side], user=sides[side])).text) == waits
    for each in await bot.calls():
        await bot.approve_call(each["id"])


async def test_a_dead_candidate_is_aborted_but_an_outage_of_both_is_no_verdict(rolling, provider):
    with Provider() as other:
        provider.respond = other.respond = lambda _: Answer(status=503)
        bot = (await rolling(*(base("Same.", each.model(max_retries=0)) for each in (provider, other))))["bot"]
        for _ in range(30):
            with pytest.raises(AgentsdError):
                await bot.send("Hi", f"new-{next(NUMBERS)}")
        await asyncio.sleep(0.6)
        assert bot.status()["rollout"]["metrics"]["errors"]["candidate"]["count"] == 0
        provider.respond = by_default
        await traffic_until_the_end(bot)
    assert bot.status()["held"]


async def test_the_stable_model_judges_and_a_judge_that_is_down_gives_no_verdict(rolling, agents, provider):
    def judging(body):
        if body["messages"][-1]["content"] == "Hi":
            return by_default(body)
        return Answer(status=500) if is_down else Answer(json.dumps({"met": "Rude." not in str(body), "reason": "So."}))

    with Provider() as other:
        provider.respond, is_down = judging, True
        files = [
            base(text, each.model(max_retries=0), judge="Polite.")
            for text, each in (("Old.", provider), ("Rude.", other))
        ]
        bot = (await rolling(*files))["bot"]
        await heard(bot, 30)
        await until(lambda: bot.status()["rollout"]["metrics"]["errors"]["finding"] == "within the tolerance")
        assert bot.status()["rollout"]["metrics"]["judge"]["stable"]["count"] == 0
        is_down = False
        await traffic_until_the_end(bot)
        assert "worse on judge" in agents.git("log", "-1", "--format=%b")
        assert {body["messages"][-1]["content"] for body in other.requests} == {"Hi"}


async def test_a_quiet_agent_says_so_and_then_does_as_it_is_told(rolling, agents):
    runtime = await rolling(base("Old."), base("New.", max_hours=1e-9))
    assert "so it holds" in runtime["bot"].status()["rollout"]["summary"]
    agents.write("bot.yaml", base("New.", max_hours=1e-9, if_inconclusive="finish"))
    await until(lambda: agents.trailers().get("Verdict") == "finished")


@pytest.mark.slow
async def test_in_a_larger_repository_through_a_rename_and_a_backup(tmp_path, cli):
    project = Directory(tmp_path / "project").init()
    agents, quiet = Directory(project / "agents.d"), {"min_conversations": 1000}
    agents.write("bot.yaml", base("Old.", **quiet))
    project.commit()
    async with Runtime(agents.path) as runtime:
        agents.write("bot.yaml", base("New.", **quiet))
        await reconcile_all(runtime)
        project.commit()
        await reconcile_all(runtime)
        await runtime.rename("bot", "shop")
        assert await heard(runtime["shop"]) == {"Old.", "New."}
    project.git("clone", "--quiet", ".", tmp_path / "fresh")
    restored = tmp_path / "restored" / "agents.d"
    for command in (["backup", "b.tar.gz", "--dir", agents.path], ["restore", "b.tar.gz", "--dir", restored]):
        assert not (await asyncio.to_thread(cli, *command)).code
    for place in (tmp_path / "fresh" / "agents.d", restored):
        async with Runtime(place) as runtime:
            assert await heard(runtime["shop"]) == {"Old.", "New."}
    assert not (await asyncio.to_thread(cli, "rollout", "finish", "shop", "--dir", restored)).code
    async with Runtime(restored) as runtime:
        assert await heard(runtime["shop"], 8) == {"New."}


@pytest.mark.slow
async def test_a_follower_and_its_fresh_clone_never_give_everyone_an_unproven_push(start, tmp_path, cli):
    forge, quiet = Forge(tmp_path), {"min_conversations": 1000}
    forge.push({"bot.yaml": base("Old.", **quiet)})
    async with Runtime(tmp_path / "first", follow=forge.url) as first:
        await sync(first)
    forge.push({"bot.yaml": base("New.", **quiet)})
    planned = await asyncio.to_thread(cli, "plan", "--against", "HEAD~", "--dir", forge.person.path)
    assert "will be rolled out: to 50%, then everyone" in planned.out
    async with Runtime(tmp_path / "second", follow=forge.url) as second:
        assert await heard(second["bot"]) == {"Old.", "New."}
        await second["bot"].abort_rollout()
        await sync(second)
    third = await start(tmp_path / "third", follow=forge.url)
    assert await heard(third["bot"]) == {"Old."}
    await third["bot"].finish_rollout()
    assert await heard(third["bot"], 8) == {"New."}


@pytest.mark.slow
def test_nodes_agree_on_sides_and_one_verdict_outlives_a_kill(postgres, provider, tmp_path):
    with contextlib.closing(Cluster(postgres, Forge(tmp_path), provider, tmp_path)) as cluster:
        del cluster.nodes[2]
        one, two = cluster.start({"bot.yaml": base("Old.", min_conversations=12)}, AGENTSD_NODE_TIMEOUT="2")
        cluster.forge.push({"bot.yaml": base("New.", min_conversations=12)})
        one.http.post("/api/sync").raise_for_status()
        wait_for(lambda: two.status("bot")["rollout"])
        for user in map(str, range(10)):
            assert len({instructions_in(node.say("bot", "Hi", None, user=user)) for node in (one, two)}) == 1
        completion = one.post_chat("bot", "Hi", "rated").json()
        assert two.http.post("/v1/feedback", json={"id": completion["id"], "score": 1}).status_code == 200
        assert sum(each["feedback"]["count"] for each in two.get("/api/agents/bot/stats")) == 1
        one.kill()
        wait_for(lambda: two.say("bot", "Hi", None, user=f"u{next(NUMBERS)}") and not two.status("bot")["rollout"], 60)
        subjects = [each["subject"] for each in two.get("/api/agents/bot/log")]
        assert sum("finish the rollout" in each for each in subjects) == 1 and "Traceback" not in two.output


@pytest.mark.slow
def test_nodes_agree_on_holds_reverts_and_rollbacks(postgres, provider, tmp_path):
    def deploy(text, more=""):
        commit = cluster.forge.push({"bot.yaml": base(text, more, min_conversations=1000)})
        one.http.post("/api/sync").raise_for_status()
        return commit

    def on_both(*texts):
        wait_for(lambda: one.get("/api/agents/bot/sides") == two.get("/api/agents/bot/sides"))
        for node in (one, two):
            crowd = (node.say("bot", "Hi", None, user=f"u{next(NUMBERS)}") for _ in range(20))
            assert set(map(instructions_in, crowd)) == set(texts)

    def post(path, **body):
        two.http.post(f"/api/agents/bot/{path}", json=body).raise_for_status()

    with contextlib.closing(Cluster(postgres, Forge(tmp_path), provider, tmp_path)) as cluster:
        del cluster.nodes[2]
        one, two = cluster.start({"bot.yaml": base("Good.", min_conversations=1000)})
        deploy("Bad.")
        post("rollout/finish")
        on_both("Bad.")
        deploy("Good.")
        on_both("Good.")
        worse = deploy("Worse.")
        on_both("Good.", "Worse.")
        post("rollout/abort")
        deploy("Worse.", "conversation_search: true\n")
        post("rollout/finish")
        on_both("Good.")
        post("rollback", to=worse)
        on_both("Good.")
        assert one.status("bot")["held"]["values"] == ["instructions"] and "Traceback" not in one.output + two.output


@pytest.mark.slow
def test_the_demo_aborts_one_change_and_finishes_another():
    done = agentsd("demo", "rollout", env={"AGENTSD_MODEL": "openai:gpt-5-mini"})
    assert done.returncode == 0, done.stderr
    assert re.search("simulated.*abort the rollout.*worse on feedback.*finish the rollout", done.stdout, re.DOTALL)


async def test_a_binding_gives_both_sides_users_and_a_held_edit_fails_no_later_commit(agents, serve):
    agents.write("bot.yaml", base("Old."))
    server = await serve()
    tool = "tools: {pay: {code: 'def run(who: str): return who'}}\ntool_rules: {pay: {bind: {who: user.id}}}\n"
    agents.write("bot.yaml", base("New.", tool, steps=[0.001]))
    await reconcile_all(server.runtime)
    edit = agents.head()
    assert [(await server.chat("Hi", user=user)).status_code for user in ("c-1", "c-2")] == [200, 404]
    await server.runtime["bot"].abort_rollout()
    assert (await server.http.post("/api/agents/bot/promote")).status_code == 409
    states = [(await server.http.get(f"/api/revisions/{each}")).json()["state"] for each in (edit, agents.commit())]
    assert states == ["rejected", "serving"]
