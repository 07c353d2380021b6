"""`agentsd test --against`: its figures, its cache, its budget, and outages."""

import json
import os
import signal
import subprocess
import threading
from xml.etree import ElementTree

import pytest

from evals.desk import CASES, LESSONS, number_of, table
from support.daemon import AGENTSD
from support.provider import Answer, system_prompt
from support.repetition import first_is_quick
from support.waiting import wait_for


@pytest.fixture
def against(agents, desk, cli):
    """Commits an agent that knows 20 of its 30 cases. The function compares the files with that."""
    desk.write(agents)
    first = agents.init().commit()
    return lambda *flags: cli("test", "--against", first, "--dir", agents.path, *flags)


def test_the_figures_and_both_replies(agents, against):
    agents.write(LESSONS, "knows 1-27")
    agents.write("plain.yaml", "model: echo")
    done = against("--json")
    [found] = done.json()["evals"]
    assert done.code == 0 and done.json()["without_cases"] == ["plain"]
    assert "comparing 30 cases with" in done.err and "that takes 60 model calls" in done.err
    figures = [found[key] for key in ("agent", "name", "cases", "passed", "passed_before", "p", "verdict")]
    assert figures == ["bot", "quiz", 30, 27, 20, 10 / 512, "better"]
    broken, *fixed = found["differences"]
    assert (found["broken"], found["fixed"]) == ([broken["id"]], [each["id"] for each in fixed]) and len(fixed) == 8
    assert (broken["input"], broken["reply_before"], broken["reply"]) == ("question 0?", " Answer-0\n", "no idea")
    assert found["labels"]["parity"]["1"] == {"cases": 15, "passed": 14, "passed_before": 10}
    assert [each["input"] for each in found["failing"]] == ["question 28?", "question 29?"]
    assert found["latency"] > 0 and {"cost", "cost_before"} < found.keys()


@pytest.mark.parametrize(("lessons", "verdict", "code"), [("knows 0-14", "worse", 1), ("knows 0-15", "unclear", 0)])
def test_only_worse_fails(agents, against, lessons, verdict, code, tmp_path):
    agents.write(LESSONS, lessons)
    done = against("--junit", tmp_path / "report.xml")
    assert done.code == code and f"quiz: {verdict}, 20 -> " in done.out
    assert ElementTree.parse(tmp_path / "report.xml").getroot().get("failures") == str(code)


@pytest.mark.slow
def test_a_comparison_with_the_same_files_says_so(agents, against):
    assert "both sides have the same files" in against().out
    agents.write(LESSONS, "knows 1-27")
    assert "the same files" not in against().out


@pytest.mark.slow
def test_an_eval_without_cases_does_not_pass(agents, against):
    agents.write(CASES, "input,expected\n")
    done = against()
    assert done.code == 1 and "its file has no cases" in done.out


@pytest.mark.slow
def test_repeats_are_not_further_cases(agents, against):
    cases = [{"input": f"question {n}?", "expected": f"answer-{n}", "repeat": 5} for n in (20, 21)]
    agents.write("evals/quiz.jsonl", "\n".join(map(json.dumps, cases)))
    agents.write("bot.yaml", agents.read("bot.yaml").replace(".csv", ".jsonl"))
    agents.write(LESSONS, "knows everything")
    [found] = against("--json").json()["evals"]
    assert (found["cases"], found["p"], found["verdict"]) == (2, 0.25, "unclear")


def test_a_baseline_is_paid_for_once_and_so_is_all_that_can_change_no_result(agents, desk, against, monkeypatch):
    def runs():
        against()
        return len(desk.asked())

    base = agents.read("bot.yaml")
    assert runs() == 30  # Both sides are the same.
    agents.write(LESSONS, "knows 0-25")
    assert (runs(), runs()) == (30, 0)
    agents.write(CASES, table(range(31, -1, -1)).replace("answer-3,", "other,"))
    assert runs() == 2 * 3
    agents.write("bot.yaml", base + "description: New.\ngate: all\njudge_model: echo\n")
    assert runs() == 0
    agents.write("bot.yaml", base + "mission: {objective: Win.}\n")
    assert runs() == 32
    agents.write("bot.yaml", desk.files(name="openai:${NAME}")["bot.yaml"])
    for name, expected in [("one", 32), ("two", 32), ("one", 0)]:
        monkeypatch.setenv("NAME", name)
        assert runs() == expected


def test_one_judge_has_both_sides_and_another_judges_afresh(agents, desk, provider, against):
    def judges():
        provider.requests.clear()
        assert against().code == 0
        return [body["model"] for body in provider.requests if "You judge" in system_prompt(body)]

    provider.respond = lambda body: Answer("YES")
    base = desk.files(name="openai:new")["bot.yaml"].replace(".csv", ".yaml")
    agents.write("evals/quiz.yaml", "- {say: hi, expect: {judge: It is kind.}}")
    agents.write("bot.yaml", base)
    assert judges() == [provider.settings()["name"].removeprefix("openai:")] * 2
    agents.write("bot.yaml", f"{base}judge_{provider.model(name='openai:wise')}")
    assert judges() == ["wise"] * 2


def test_an_outage_is_no_failed_case_and_is_not_cached(agents, desk, provider, against):
    agents.write(LESSONS, "knows 0-19 too")
    provider.respond = lambda body: (
        Answer(status=503) if "too" in system_prompt(body) and number_of(body) < 8 else desk.respond(body)
    )
    done = against("--json")
    [found] = done.json()["evals"]
    assert (done.code, found["unchecked"], found["broken"], found["verdict"]) == (1, 8, [], "unclear")
    assert "COULD NOT CHECK" in done.err and "503" in found["why_unchecked"]
    provider.respond = desk.respond
    desk.asked()
    assert against().code == 0 and sorted(desk.asked()) == list(range(8))


@pytest.mark.slow
def test_a_long_outage_ends_the_run_and_no_fallback_answers_in_it(agents, desk, provider, against):
    desk.write(agents, cases=300, fallbacks=["echo"])
    agents.commit()
    provider.respond = lambda body: Answer(status=503)
    [found] = against("--json").json()["evals"]
    assert found["unchecked"] == 300 and len(desk.asked()) < 40


def test_the_summary_for_a_pull_request_keeps_replies_as_text(agents, desk, provider, against):
    hostile = "</code></td> | @team ![x](http://e.test/x) `a` <script>\n# Title"
    provider.respond = lambda body: Answer(hostile) if "bad" in system_prompt(body) else desk.respond(body)
    agents.write(LESSONS, "bad")
    agents.write("plain.yaml", "model: echo")
    done = against("--markdown")
    assert (
        done.code == 1
        and done.out.startswith("## Agents, against")
        and "| **worse** | 20 of 30 | 0 of 30 |" in done.out
    )
    assert "These agents have no cases: <code>plain</code>." in done.out and "20 broken" in done.out
    assert not any(markup in done.out for markup in ("</td>", "@team", "![x]", "`a`", "<script>", "\n# Title", "; | @"))


@pytest.mark.slow
def test_a_new_agent_is_named_and_a_wrong_commit_is_an_error(agents, against, cli):
    agents.write("new.yaml", agents.read("bot.yaml"))
    assert "it is new since" in against("--json").json()["not_compared"]["new"]
    assert "'nowhere' is not a commit" in cli("test", "--against", "nowhere", "--dir", agents.path).err


async def test_evals_have_a_budget_of_their_own(agents, desk, start, save):
    desk.write(agents, more="budget: {max_runs_per_day: 1, max_tokens_per_day: 20, evals: {max_runs_per_day: 40}}\n")
    runtime = await start()
    bot, first = runtime["bot"], agents.head()
    await save(runtime, {LESSONS: "knows everything"})
    [found] = await bot.compare(first)
    assert found["unchecked"] == 20 and "budget.evals.max_runs_per_day (40)" in found["why_unchecked"]
    assert (await bot.compare(first))[0]["unchecked"] == 20 and len(desk.asked()) == 40
    assert (await bot.send("question 3?")).text.strip() == "Answer-3"


@pytest.mark.parametrize("has_daemon", first_is_quick([False, True]))
@pytest.mark.slow
def test_an_interrupted_run_goes_on_from_its_cache(agents, desk, provider, against, daemon, has_daemon):
    first, release = agents.head(), threading.Event()
    agents.write(LESSONS, "knows everything")
    running = has_daemon and daemon()
    provider.respond = lambda body: Answer(wait=release) if "everything" in system_prompt(body) else desk.respond(body)
    command = [*AGENTSD, "test", "--against", first, "--dir", agents.path]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | (running.env if running else {})
    ) as run:
        wait_for(lambda: len(provider.requests) == 38)
        run.send_signal(signal.SIGINT)
        assert "goes on from its cache" in run.stderr.read() and run.wait() == 130
    provider.respond = desk.respond
    desk.asked()
    if running:
        running.stop()
    release.set()
    assert "quiz: better, 20 -> 30" in against().out and len(desk.asked()) == 30
