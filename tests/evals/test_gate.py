"""Evals in the gate, the evidence of proposals and commits, and cases as files that are no behaviour."""

import pytest

from evals.desk import APPROVED, CASES, EVALS, LESSONS, OPEN, POLICY, is_held_out, knowing, number_of, table
from support.changing import DONE, rewrite
from support.directory import call, use
from support.internals import reload, store_of
from support.provider import Answer
from support.waiting import until

HELD = [n for n in range(20) if is_held_out(n)]
READS_A_FILE = """from pathlib import Path
from langgraph.graph import START, MessagesState, StateGraph

def answer(state):
    return {"messages": [("ai", (Path(__file__).parent / "answer.txt").read_text())]}

graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
"""


async def test_a_gain_passes_though_cases_still_fail_and_its_commit_has_the_figures(agents, desk, serve):
    desk.write(agents, more=OPEN)
    server = await serve()
    assert await rewrite(server.runtime["bot"], "knows 0-26") == DONE
    assert "Eval quiz: better, 20 -> 27 of 30 pass (7 fixed, 0 broken, p = 0.0078)" in agents.git("log", "-1")
    [found] = (await server.http.get("/api/agents/bot/commits/HEAD")).json()["evidence"]["evals"]
    assert [each["reply"] for each in found["differences"]] == [f" Answer-{n}\n" for n in range(20, 27)]


async def test_a_self_change_fails_on_any_net_loss_and_learns_nothing_of_the_held_out_cases(agents, desk, start):
    desk.write(agents, more=OPEN)
    runtime = await start()
    bot, head, shown = runtime["bot"], agents.head(), sum(not is_held_out(n) for n in range(30))
    told = [await rewrite(bot, knowing({*range(20)} - {*HELD[:lost]})) for lost in (1, 3)]
    assert told[0] == told[1] and agents.head() == head
    assert told[0].endswith(f"of the {shown} that are not held out, it fixes 0 and breaks 0")
    journal = str(await store_of(runtime).journal.read("bot", 0, 100))
    assert "breaks more cases" in journal and "question" not in journal and "answer-" not in journal.lower()
    assert await rewrite(bot, "knows 1-20") == DONE


@pytest.mark.slow
async def test_an_outage_refuses_a_self_change_only_if_it_could_hide_a_loss(agents, desk, provider, start):
    desk.write(agents, more=OPEN)
    bot = (await start())["bot"]
    provider.respond = lambda body: (
        Answer(f"no: question {HELD[0]}?", status=400) if number_of(body) == HELD[0] else desk.respond(body)
    )
    told = await rewrite(bot, "knows 0-19, as before")
    assert "could not check the eval quiz" in told and "question" not in told
    assert await rewrite(bot, "knows 0-20") == DONE


async def test_under_gate_all_an_edit_fails_only_if_it_is_worse(agents, desk, start):
    desk.write(agents, more="gate: all\n")
    bot = (await start())["bot"]
    agents.write(LESSONS, "knows 0-9")
    await until(lambda: "the eval quiz: worse, 20 -> 10 of 30" in str(bot.status()["error"]))
    agents.write(LESSONS, "knows 0-17")
    await until(lambda: "0-17" in bot.config.instructions)
    assert "Eval quiz: unclear, 20 -> 18" in agents.git("log", "-1")


@pytest.mark.parametrize(("gate", "lessons", "verdict"), [("self_changes", "0-26", "better"), ("none", "0-4", "worse")])
async def test_every_proposal_carries_its_evidence(agents, desk, start, gate, lessons, verdict):
    desk.write(agents, more=f"{APPROVED}gate: {gate}\n")
    bot = (await start())["bot"]
    await use(bot, "modify_instructions", new_instructions=f"knows {lessons}", reason="Ann complained.")
    [proposal] = await bot.proposals()
    assert (proposal["evidence"]["reason"], proposal["evidence"]["evals"][0]["verdict"]) == ("Ann complained.", verdict)
    desk.asked()
    await bot.approve(proposal["id"])
    assert f"Eval quiz: {verdict}" in agents.git("log", "-1") and not desk.asked()
    assert agents.trailers()["Evidence"] and b"Ann complained" not in agents.all_objects()


@pytest.mark.slow
async def test_an_approval_goes_by_the_cases_and_the_agent_of_today(agents, desk, start, save):
    desk.write(agents, more=APPROVED, cases=40)
    runtime = await start()
    await rewrite(runtime["bot"], "knows 10-35")
    [proposal] = await runtime["bot"].proposals()
    await save(runtime, {CASES: table(range(20))})
    assert "breaks more cases" in await runtime["bot"].approve(proposal["id"])
    await save(runtime, {POLICY: "It knows everything.\n"})
    await runtime["bot"].approve(proposal["id"])
    assert "Eval quiz: unclear, 20 -> 20 of 20" in agents.git("log", "-1")


async def test_feedback_that_has_become_a_held_out_case_is_not_reviewed(agents, desk, start):
    desk.write(agents, more="execution_mode: open\nopen_mode: {allow_feedback_review: true}\n")
    bot = (await start())["bot"]
    for number in (HELD[0], 99):
        await bot.feedback(await bot.send(f"Question {number}? ", f"chat-{number}"), 0, f"It is answer-{number}.")
    review = await use(bot, "review_feedback")
    assert "answer-99" in review and f"answer-{HELD[0]}." not in review


@pytest.mark.slow
async def test_no_result_is_kept_past_an_edit_of_a_file_that_the_code_reads(agents, start):
    agents.write("shop/answer.txt", "answer-1")
    agents.write("shop/graph.py", READS_A_FILE)
    agents.write("bot.yaml", f"graph: shop/graph.py:graph\n{EVALS}")
    agents.write(CASES, table([1]))
    bot = (await start())["bot"]
    assert (await bot.compare("HEAD"))[0]["passed"] == 1
    agents.write("shop/answer.txt", "another")
    assert (await bot.compare("HEAD"))[0]["passed"] == 0


@pytest.mark.slow
async def test_a_change_that_no_case_could_show_runs_none(agents, desk, start):
    desk.write(agents, more="execution_mode: open\nopen_mode: {allow_trigger_management: true}\n")
    bot = (await start())["bot"]
    assert DONE in await use(bot, "add_trigger", trigger_type="cron", cron_expression="0 3 * * *")
    assert not desk.asked()


async def test_what_a_users_turn_led_to_goes_with_her_erasure(agents, desk, provider, start):
    desk.write(agents, more=APPROVED + "users: {}\n", cases=3)
    provider.respond = lambda body: (
        Answer("Quixote") if number_of(body) == 0 and "Quixote" in str(body) else desk.respond(body)
    )
    runtime = await start()
    bot, state = runtime["bot"], agents / ".git/agentsd"
    for lessons in ("Quixote", "knows everything. Quixote"):  # The gate refuses both.
        await bot.send(call("modify_instructions", new_instructions=lessons), "hers", user="ann-1")
    await bot.send(call("modify_instructions", new_instructions="knows 0-9", reason="Quixote"), "hers", user="ann-1")
    assert (await bot.proposals())[0]["evidence"]["reason"] == "Quixote"
    await bot.delete_user("ann-1")
    await until(lambda: not any(b"Quixote" in file.read_bytes() for file in state.rglob("state.db*")))


async def test_editing_cases_is_a_commit_that_starts_no_rollout_and_no_run(agents, desk, start, save):
    desk.write(agents, more="rollout: {of: all}\ngate: all\n")
    runtime = await start()
    await save(runtime, {CASES: table(range(40))})
    assert agents.subjects()[0] == f"bot: edit {CASES}" and not runtime["bot"].status()["rollout"] and not desk.asked()
    await save(runtime, {CASES: table(range(40)) + "one cell\n"})
    assert (runtime["bot"].status()["error"]["line"], (await runtime["bot"].send("question 1?")).text) == (
        42,
        " Answer-1\n",
    )


@pytest.mark.slow
async def test_a_rollback_keeps_new_cases_and_a_new_case_ends_no_pin(agents, desk, start, save):
    desk.write(agents)
    agents.write("other.yaml", f"instructions_file: {POLICY}")
    runtime = await start()
    bot, good = runtime["bot"], agents.head()
    await save(runtime, {POLICY: "Refund everyone.", CASES: table(range(31))})
    await bot.rollback(to=good)
    assert agents.read(CASES) == table(range(31))
    agents.write(CASES, table(range(32)))
    await reload(runtime, "bot")
    assert bot.status()["pinned"] and "Never promise" in bot.config.instructions
    assert (await bot.compare(good))[0]["cases"] == 32


@pytest.mark.slow
def test_a_case_is_made_of_a_conversation(agents, desk, daemon):
    desk.write(agents)
    running = daemon()
    turn = running.post_chat("bot", "question 77?", "bad").json()["id"]
    running.http.post("/v1/feedback", json={"id": turn, "score": 0}).raise_for_status()
    assert (
        "is a table, so it needs" in running.command("checks", "add", "bot", "bad", "--eval", "quiz", "--worst").stderr
    )
    running.command("checks", "add", "bot", "bad", "--eval", "quiz", "--worst", "--equals", "answer-77", check=True)
    running.say("bot", "question 78?", "next")
    body = {"conversation": "next", "equals": "answer-78"}
    assert running.http.post("/api/agents/bot/evals/quiz/cases", json=body).json()["saved"]
    assert agents.read(CASES).endswith('"question 77?","answer-77",""\n"question 78?","answer-78",""\n')
    running.http.post("/api/agents/bot/reload").raise_for_status()
    assert running.get("/api/agents/bot/evals")[0]["cases"] == 32
