"""`improve`: what it proposes, what it never sees, what it spends, and where it works."""

import asyncio
import re
import sys
import threading

import pytest

from agentsd.errors import InvalidInput, Refusal, Unavailable
from cluster.conftest import cluster, forge  # noqa: F401
from evals.desk import CASES, LESSONS, OPEN, OVERLAY, POLICY, is_held_out, knowing, number_of, table
from support.changing import rewrite
from support.daemon import agentsd
from support.internals import sync
from support.provider import Answer, system_prompt
from support.waiting import until

COUNT = 60
HELD = [n for n in range(COUNT) if is_held_out(n)]
SHOWN = [n for n in range(COUNT) if not is_held_out(n)]


@pytest.fixture
def learner(agents, desk, start):
    async def learner(*edits, more=""):
        desk.write(agents, "Be brief.", more, COUNT)
        desk.edits += edits
        return await start()

    return learner


def test_without_a_daemon_or_open_mode_it_proposes_and_a_rollback_takes_that_away(agents, desk, cli):
    def run(*arguments):
        return cli(*arguments, "--dir", agents.path)

    desk.write(agents, "Be brief.", cases=COUNT)
    desk.edits.append("knows everything")
    head = agents.init().commit()
    done = run("improve", "bot")
    assert done.code == 0 and f"{len(SHOWN)} cases, with {len(HELD)} more held out; that takes at most" in done.out
    assert agents.head() == head and not agents.git("status", "--porcelain")
    [proposal] = run("proposals", "--json").json()
    [found] = proposal["evidence"]["evals"]
    assert (found["verdict"], found["cases"], found["passed"], found["passed_before"]) == (
        "better",
        len(HELD),
        len(HELD),
        0,
    )
    assert "+  knows everything" in proposal["diff"] and "quiz: better" in run("proposals").out
    assert run("approve", proposal["id"]).code == 0
    assert agents.trailers()["Action"] == "improve" and "Eval quiz: better, 0 -> " in agents.git("log", "-1")
    assert "knows everything" in run("show", "bot").out
    assert run("rollback", "bot").code == 0 and "knows everything" not in run("show", "bot").out


async def test_no_held_out_case_reaches_the_optimiser_or_the_agent(learner, desk, provider):
    bot = (await learner("knows 0-9", "knows 0-19", "knows 0-49", more=OPEN))["bot"]
    end = await bot.improve()
    await rewrite(bot, "nothing")
    await bot.send("What are you told?")
    assert end["proposal"] and sum("You improve" in system_prompt(body) for body in provider.requests) >= 3
    first_held = next(at for at, body in enumerate(provider.requests) if number_of(body) in HELD)
    assert not any("You improve" in system_prompt(body) for body in provider.requests[first_held:])
    for body in provider.requests:  # A held-out case is in nothing but its own question.
        rest = body["messages"] if number_of(body) is None else body["messages"][:-1]
        assert {
            int(n) for n in re.findall(r"(?i)(?:question |answer-)(\d+)", f"{rest} {body.get('tools')}")
        }.isdisjoint(HELD)
    prompts = {system_prompt(body) for body in provider.requests[: -COUNT - 1] if number_of(body) in HELD}
    assert len(prompts) <= 3  # the present text, the winner, and the agent's own change


async def test_learning_the_open_cases_by_heart_is_no_improvement_and_each_try_needs_more(learner, desk, agents):
    bot = (await learner())["bot"]
    levels = []
    for gained in (0, 5):  # Five of five would do for a first try.
        desk.edits[:] = [knowing([*SHOWN, *HELD[:gained]])]
        agents.write(CASES, table(range(COUNT + gained)))
        end = await bot.improve()
        [found] = end["evidence"]["evals"]
        levels.append(found["level"])
        assert (end["proposal"], len(found["fixed"]), found["verdict"]) == (None, gained, "unclear")
    assert levels == pytest.approx([0.04, 0.005]) and not await bot.proposals()


@pytest.mark.slow
async def test_a_winner_that_breaks_a_check_is_not_proposed_and_costs_no_try(learner, desk):
    bot = (await learner("knows everything", more="checks: {c: {say: hi, expect: {not_contains: everything}}}\n"))[
        "bot"
    ]
    end = await bot.improve()
    assert end["proposal"] is None and "the check c failed" in end["message"] and {*desk.asked()}.isdisjoint(HELD)


async def test_max_calls_is_a_hard_limit_and_the_model_can_be_chosen(learner, provider):
    bot = (await learner(*(f"knows 0-{n}" for n in range(30, 50))))["bot"]
    with pytest.raises(InvalidInput, match="needs at least"):
        await bot.improve(max_calls=2 * len(HELD))
    end = await bot.improve(max_calls=100, model="openai:writer")
    assert end["proposal"] and len(provider.requests) == end["calls"] <= 100
    assert {body["model"] for body in provider.requests if "You improve" in system_prompt(body)} == {"writer"}


async def test_an_outage_is_an_error_and_a_stopped_run_goes_on_from_its_cache(learner, desk, provider):
    bot = (await learner("knows everything"))["bot"]
    provider.respond = lambda body: Answer(status=503) if number_of(body) is None else desk.respond(body)
    with pytest.raises(Exception, match="503"):  # the model that writes the edits
        await bot.improve()
    provider.respond = lambda body: Answer(status=503) if number_of(body) in HELD else desk.respond(body)
    with pytest.raises(Unavailable, match="could not check"):
        await bot.improve()
    release = threading.Event()
    provider.respond = lambda body: Answer(wait=release)
    desk.asked()
    running = asyncio.create_task(bot.improve())
    await until(lambda: provider.requests)
    running.cancel()
    await asyncio.wait([running])
    release.set()
    provider.respond = desk.respond
    end = await bot.improve()
    assert end["proposal"] and end["calls"] == 2 * len(HELD) and "try 1 " in end["evidence"]["reason"]


@pytest.mark.slow
async def test_it_outlasts_edits_of_the_policy_in_a_strict_agent_and_is_promoted(agents, learner, save):
    runtime = await learner("knows everything")
    bot = runtime["bot"]
    await bot.approve((await bot.improve())["proposal"])
    await save(runtime, {POLICY: "Be fair.\n"})
    assert bot.config.instructions == "Be fair.\n\nknows everything"
    assert "found none that passes more" in (await bot.improve())["message"]
    await bot.promote()
    assert agents.read(LESSONS) == "knows everything\n" and not (agents / OVERLAY).exists()


@pytest.mark.slow
async def test_the_model_is_told_nothing_but_the_text_that_was_measured(learner):
    bot = (await learner("knows everything"))["bot"]
    proposal = (await bot.improve())["proposal"]
    assert (await bot.send("Hi", "a")).text == "[Never promise a refund.\n\nBe brief.] Hi"
    await bot.approve(proposal)
    assert (await bot.send("Hi", "b")).text == "[Never promise a refund.\n\nknows everything] Hi"
    await bot.rollback()
    assert (await bot.send("Hi", "c")).text == "[Never promise a refund.\n\nBe brief.] Hi"


@pytest.mark.slow
async def test_an_edit_during_the_search_makes_it_stale(learner, desk, provider, save):
    runtime, release = await learner(), threading.Event()
    edit = Answer("```\nknows everything\n```", wait=release)
    provider.respond = lambda body: edit if number_of(body) is None else desk.respond(body)
    running = asyncio.create_task(runtime["bot"].improve())
    await until(lambda: any(number_of(body) is None for body in provider.requests))
    await save(runtime, {POLICY: "Be fair.\n"})
    release.set()
    with pytest.raises(Refusal, match="has changed during the search"):
        await running


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda base: base.replace(", editable: true", ""), "has no editable part"),
        (lambda base: base.partition("evals:")[0], "has no cases"),
        (lambda base: base.replace(".csv}", ".csv, holdout: 0.02}"), "too few to show"),
        (lambda base: base, r"pip install '\.\[improve\]'"),
    ],
)
async def test_it_says_beforehand_what_it_lacks(agents, learner, save, provider, monkeypatch, change, words):
    runtime = await learner()
    await save(runtime, {"bot.yaml": change(agents.read("bot.yaml"))})
    if "improve" in words:
        monkeypatch.setitem(sys.modules, "agentsd.evals.improve.search", None)
    with pytest.raises(InvalidInput, match=words):
        await runtime["bot"].improve()
    assert not provider.requests


@pytest.mark.slow
async def test_with_follow_it_is_a_branch_whose_merge_serves(desk, forge, start, tmp_path):  # noqa: F811
    good = forge.push({f"agents/{path}": text for path, text in desk.files("Be brief.", cases=COUNT).items()})
    desk.edits.append("knows everything")
    runtime = await start(tmp_path / "clone", follow=forge.url, path="agents", interval=3600)
    bot = runtime["bot"]
    await bot.improve()
    await sync(runtime)
    [proposal] = await bot.proposals()
    assert "Eval quiz: better" in forge.bare.git("log", "-1", proposal["branch"])
    forge.check_out("main")
    forge.person.git("merge", "--quiet", "--no-edit", f"origin/{proposal['branch']}")
    forge.person.git("push", "--quiet", "origin", "HEAD:main")
    forge.push({f"agents/{POLICY}": "Refund everyone."})
    await sync(runtime)
    assert bot.config.instructions == "Refund everyone.\n\nknows everything"
    await bot.rollback(to=good)
    forge.push({f"agents/{CASES}": table(range(COUNT + 1))})
    await sync(runtime)
    assert bot.config.instructions == "Never promise a refund.\n\nBe brief."


@pytest.mark.slow
def test_in_a_cluster_the_cache_the_tries_and_the_evidence_are_shared(desk, cluster):  # noqa: F811
    a, b = cluster.start(desk.files("Be brief.", cases=COUNT), cluster.nodes[:2])
    first = a.status("bot")["commit"]
    desk.edits += [knowing(SHOWN), "knows everything"]
    assert a.command("improve", "bot").returncode == 1
    end = b.report("improve", "bot")
    [proposal] = a.get("/api/proposals")
    assert proposal["evidence"] == end["evidence"] and "try 2 " in end["evidence"]["reason"]
    a.command("approve", proposal["id"], check=True)
    assert b.say("bot", "question 59?") == " Answer-59\n"
    assert a.report("test", "bot", "--against", first)["evals"][0]["passed"] == COUNT
    desk.asked()
    assert b.report("test", "bot", "--against", first)["evals"][0]["verdict"] == "better" and not desk.asked()
    assert b.get("/api/agents/bot/commits/HEAD")["evidence"] == end["evidence"]


@pytest.mark.slow
def test_the_demo_needs_no_key():
    done = agentsd("demo", "improve")
    assert done.returncode == 0 and "routing: better" in done.stdout, done.stderr
    assert re.findall(r"router: (\w+)", done.stdout) == ["billing", "billing", "shipping", "billing"]


@pytest.mark.slow
async def test_a_rejected_text_does_not_keep_the_next_search_from_another(learner, desk):
    bot = (await learner("knows everything"))["bot"]
    await bot.reject((await bot.improve())["proposal"])
    desk.edits[:] = ["knows everything"]
    assert "has rejected this very change" in (await bot.improve())["message"]
    desk.edits[:] = [f"knows 0-{COUNT}"]
    assert (await bot.improve())["proposal"]


@pytest.mark.slow
async def test_it_does_not_begin_during_a_rollout(learner, save):
    runtime = await learner(more="rollout: {of: all}\n")
    await save(runtime, {LESSONS: "A bad lesson.\n"})
    with pytest.raises(InvalidInput, match="is being rolled out"):
        await runtime["bot"].improve()


@pytest.mark.slow
async def test_an_approved_text_outlasts_open_mode_and_the_agents_own_does_not(agents, learner, save):
    runtime = await learner("knows everything", more=OPEN)
    bot, is_open = runtime["bot"], agents.read("bot.yaml")
    await bot.approve((await bot.improve())["proposal"])
    await save(runtime, {"bot.yaml": is_open.replace(OPEN, "")})
    assert "knows everything" in bot.config.instructions

    await save(runtime, {"bot.yaml": is_open})
    await rewrite(bot, "Be kind. knows everything")
    await bot.rollback(last=True)
    await save(runtime, {"bot.yaml": is_open.replace(OPEN, "")})
    assert "knows everything" in bot.config.instructions

    await save(runtime, {"bot.yaml": is_open})
    await rewrite(bot, "Be calm. knows everything")
    assert "Be calm." in bot.config.instructions
    await save(runtime, {"bot.yaml": is_open.replace(OPEN, "")})
    assert "Be calm." not in bot.config.instructions


@pytest.mark.slow
async def test_no_delegate_finds_the_cases_of_an_agent_that_asks_it(agents, desk, start):
    desk.write(agents, more="delegates: {middle: Anything.}\n")
    agents.write("middle.yaml", "delegates: {library: Anything.}\n")
    agents.write("evals/README.md", "Each question has one answer.")
    for name in ("library", "unrelated"):
        agents.write(f"{name}.yaml", "knowledge: evals\n")
    runtime, heard = await start(), []
    runtime["library"].events.subscribe(heard.append)
    hidden, found = [
        (await runtime[name].send('/search_knowledge {"query": "question"}')).text for name in ("library", "unrelated")
    ]
    assert "README.md" in hidden and "answer-" not in hidden and "answer-" in found
    assert [each.kind for each in heard if CASES in each.message] == ["warning"]
