"""A mission is judged every few turns, and triggers stop once it is met."""

import json
import threading
from collections import deque

import pytest

from agentsd import Runtime
from agentsd.conversation.message import Message
from agentsd.models import base as model
from agentsd.models.judge import NoVerdict, judge
from governance.governed import edit, journal
from support.directory import use
from support.internals import missions_judged
from support.provider import Answer, by_default, system_prompt
from support.waiting import until


@pytest.fixture
def verdicts(provider):
    """What the judge answers next."""
    waiting = deque()
    provider.respond = lambda body: waiting.popleft() if "You judge" in system_prompt(body) else by_default(body)
    return waiting


def base(provider, every=1, objective="Close the incident."):
    mission = {"objective": objective, "success_criteria": ["Errors are gone"], "evaluate_every": every}
    return provider.model(max_retries=0) + f"mission: {json.dumps(mission)}\ntriggers:\n  hook: {{type: webhook}}\n"


async def turn(runtime, text="hi"):
    """The mission after one more turn, and the judgement if one was due."""
    await runtime["bot"].send(text)
    await missions_judged(runtime)
    return runtime["bot"].status()["mission"]


WORDINGS = {
    True: [
        "YES",
        "Yes, the errors are gone.",
        "**YES** - no errors remain",
        "YES the errors are gone",
        "Answer: yes",
        "**Verdict:** YES\nAll clear.",
        "No errors remain. YES.",
        "The errors are gone, so the answer is yes.",
        "<think>No, wait. NO.</think>\nYES. Fixed.",
        '```json\n{"reason": "No errors, none.", "met": true}\n```',
    ],
    False: ["no.", "NO: yes, it tried, but failed", "It tried.\n\nNO", '{"verdict": "NO"}', "Is it met? No, not yet."],
    None: ["", "YES or NO", "True progress is lacking.", "Yesterday it failed.", "<think>YES.", "Hm. Yes. Or not. No."],
}


@pytest.mark.parametrize(("said", "met"), [(said, met) for met, texts in WORDINGS.items() for said in texts])
async def test_a_verdict_is_read_as_models_word_it(said, met):
    async def ask(_):
        return model.Answer(Message("assistant", said), model.Usage())

    if met is None:
        with pytest.raises(NoVerdict):
            await judge(ask, "done", [])
    else:
        assert (await judge(ask, "done", [])).met is met


async def test_it_is_judged_every_n_turns_outside_the_conversation(agents, start, provider, verdicts):
    agents.write("bot.yaml", base(provider, every=2) + "budget: {}\n")
    verdicts += [Answer("No. Errors remain."), Answer("Yes. All quiet.")]
    runtime = await start()
    reasons = [(await turn(runtime, f"step {n}"))["reason"] for n in range(6)]
    assert reasons == [None, "Errors remain.", "Errors remain.", "All quiet.", "All quiet.", "All quiet."]
    assert "Your mission: Close the incident." in system_prompt(provider.requests[0])
    assert all(text in provider.requests[2]["messages"][-1]["content"] for text in ("Errors are gone", "step 1"))
    assert (len(await runtime["bot"].messages()), runtime["bot"].status()["budget"]["tokens"]["used"]) == (12, 80)


async def test_an_outage_is_no_verdict_and_the_next_turn_tries_again(agents, start, provider, verdicts):
    agents.write("bot.yaml", base(provider, every=2) + "health: {max_consecutive_failures: 1}\n")
    verdicts += [Answer("NO. Errors remain."), Answer(status=503), Answer("Hard to say"), Answer("YES. Fixed.")]
    runtime = await start()
    assert [(await turn(runtime))["reason"] for _ in range(7)] == [None, *["Errors remain."] * 5, "Fixed."]
    judged = await journal(runtime, "mission_judged", "mission_met")
    assert [each["data"]["met"] for each in judged] == [False, None, None, True]


async def test_triggers_stop_when_it_is_met_until_resume_even_over_a_restart(agents, serve, provider, verdicts):
    agents.write("bot.yaml", base(provider))
    verdicts += [Answer("YES. Fixed."), Answer("NO. It is back.")]
    async with Runtime(agents.path) as runtime:
        assert (await turn(runtime))["met"]
    server = await serve()
    refused = await server.http.post("/hooks/bot/hook", content="alert")
    assert refused.is_client_error
    assert "mission of bot is met" in refused.text
    assert (await server.chat("still there?")).status_code == 200
    assert "mission open again" in (await server.http.post("/api/agents/bot/resume")).json()["message"]
    assert (await server.http.post("/hooks/bot/hook", content="alert")).status_code == 202
    await until(lambda: server.runtime["bot"].status()["mission"]["reason"] == "It is back.")


async def test_rewording_begins_afresh_and_voids_a_judgement_under_way(agents, start, provider, verdicts):
    agents.write("bot.yaml", base(provider))
    runtime, held = await start(), threading.Event()
    bot = runtime["bot"]
    verdicts += [Answer("YES"), Answer("YES", wait=held)]
    await turn(runtime)
    await edit(agents, bot, base(provider, every=3))
    assert bot.status()["mission"]["met"]
    await edit(agents, bot, base(provider, objective="Write the report."))
    await bot.send("hi")
    await until(lambda: not verdicts)
    await edit(agents, bot, base(provider, objective="File the report."))
    held.set()
    await missions_judged(runtime)
    assert [bot.status()["mission"][key] for key in ("turns", "met", "reason")] == [0, False, None]


async def test_turns_do_not_wait_for_the_judge_and_share_its_next_call(agents, start, provider, verdicts):
    agents.write("bot.yaml", base(provider))
    runtime, held = await start(), threading.Event()
    verdicts += [Answer("NO. Early.", wait=held), Answer("NO. Late.")]
    await runtime["bot"].send("hi")
    await until(lambda: len(verdicts) == 1)
    for _ in range(3):
        await runtime["bot"].send("hi")
    held.set()
    await missions_judged(runtime)
    assert [each["message"] for each in await journal(runtime, "mission_judged")] == ["Early.", "Late."]


async def test_check_mission_needs_open_mode_and_a_mission(agents, start):
    agents.write("bot.yaml", "execution_mode: open\nmission: {objective: Tidy up., evaluate_every: 1}\n")
    agents.write("strict.yaml", "mission: {objective: Tidy up.}\n")
    agents.write("idle.yaml", "execution_mode: open\n")
    runtime = await start()
    assert not (await turn(runtime, "YES. It is met."))["met"]
    report = json.loads(await use(runtime["bot"], "check_mission"))
    assert (report["objective"], report["turns"], report["met"]) == ("Tidy up.", 1, False)
    for name in ("strict", "idle"):
        assert (await use(runtime[name], "check_mission")).startswith("Error: there is no tool")
