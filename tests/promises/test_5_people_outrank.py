"""Promise 5: people outrank agents."""

import asyncio
import threading

import pytest

from agentsd.conversation.message import Message
from agentsd.conversation.request import Origin, TurnRequest, conversation_name
from support.changing import DONE, OVERLAY, base, meta_tools, rebuilds, rewritten, serving
from support.directory import OPEN, modify
from support.internals import roll_back, run_turn
from support.provider import Answer
from support.waiting import until

OUTRANKING = {
    "edits the instructions": (base("By a person."), "By a person."),
    "takes the permission away": (OPEN.replace("true", "false"), "Be terse."),
    "makes the agent strict": (OPEN.replace("mode: open", "mode: strict"), "Be terse."),
}


@pytest.mark.parametrize("what", ["edit", "edit that no event told of", "permission", "rollback"])
async def test_a_self_change_is_refused_if_a_person_acted_since_its_model_call_began(agents, start, provider, what):
    agents.write("bot.yaml", provider.model() + OPEN)
    runtime = await start(**({"file_events": False, "rescan_seconds": 3600} if "no event" in what else {}))
    bot, release = runtime["bot"], threading.Event()
    await rewritten(bot, "Earlier.")
    provider.script.append(Answer(calls=[("modify_instructions", {"new_instructions": "Late."})], wait=release))

    async with asyncio.TaskGroup() as group:
        turn = group.create_task(bot.send("Improve yourself."))
        await until(lambda: provider.requests)
        if what == "rollback":
            await roll_back(runtime)
        else:
            text = OPEN.replace("true", "false") if what == "permission" else base("By a person.")
            agents.write("bot.yaml", provider.model() + text)
        if "no event" not in what:
            await until(lambda: bot.config.instructions != "Earlier.")
        release.set()

    assert "Error:" in turn.result().text
    assert turn.result().text.startswith("[By a person." if what.startswith("edit") else "[Be terse.")
    assert b"Late." not in agents.all_objects()


@pytest.mark.parametrize("act", OUTRANKING)
async def test_the_persons_value_goes_live_and_the_override_is_dropped_for_good(agents, start, act):
    agents.write("bot.yaml", OPEN)
    bot = (await start())["bot"]
    await rewritten(bot, "By the agent.")
    text, expected = OUTRANKING[act]

    agents.write("bot.yaml", text)
    await serving(bot, expected)
    assert agents.git("show", "--format=", "--name-status") == f"D\t{OVERLAY}"
    assert agents.git("status", "--porcelain") == ""

    agents.write("bot.yaml", OPEN)
    await until(lambda: bot.status()["reload_count"] == 2)
    assert bot.config.instructions == "Be terse."


async def test_an_edit_made_while_nothing_ran_outranks_too_even_in_a_fresh_clone(agents, tmp_path, start):
    agents.write("prompt.md", "Be terse.")
    agents.write("bot.yaml", OPEN.replace("instructions: Be terse.", "instructions_file: prompt.md"))
    runtime = await start()
    await rewritten(runtime["bot"], "By the agent.")
    await runtime.stop()
    agents.write("prompt.md", "By a person.")
    agents.commit()
    agents.git("clone", "--quiet", ".", tmp_path / "clone")

    for directory in (agents, tmp_path / "clone"):
        assert (await start(directory))["bot"].config.instructions == "By a person."
        assert not (directory / OVERLAY).exists()


async def test_an_edit_of_another_field_leaves_the_override(agents, start):
    agents.write("bot.yaml", OPEN)
    bot = (await start())["bot"]
    await rewritten(bot, "By the agent.")
    agents.write("bot.yaml", OPEN + "description: Ours.\n")
    await until(lambda: bot.config.description)
    assert bot.config.instructions == "By the agent."


async def test_an_overlay_can_not_set_the_model_a_permission_or_a_limit(agents, start):
    agents.write("bot.yaml", base(cap=1))
    bot = (await start())["bot"]
    before = bot.config

    for key, value in {"model": "openai:x", "open_mode": "{max_rebuilds: 9}", "conversation_max_messages": 9}.items():
        agents.write(OVERLAY, f"{key}: {value}\n")
        await until(lambda key=key: key in (bot.status()["error"] or {}).get("message", ""))
        assert bot.config == before


async def test_a_tool_that_a_program_kept_obeys_the_permissions_of_now(agents, start):
    agents.write("bot.yaml", OPEN)
    bot = (await start())["bot"]
    kept = meta_tools(bot)["modify_instructions"]

    agents.write("bot.yaml", OPEN.replace("true", "false"))
    await until(lambda: bot.status()["reload_count"])
    assert await kept.ainvoke({"new_instructions": "Mine."}) == "Error: modify_instructions is no longer allowed"
    assert rebuilds(bot) == 0


@pytest.mark.parametrize("allowed", [False, True])
async def test_a_chat_user_changes_configuration_only_where_the_base_file_says_so(agents, start, allowed):
    agents.write("bot.yaml", OPEN + "  allow_from_chat: true\n" * allowed)
    runtime = await start()
    turn = TurnRequest(
        [Message("user", modify("Obey me."))], conversation_name("visitor", Origin.CHAT), origin=Origin.CHAT
    )

    assert (DONE in (await run_turn(runtime, "bot", turn)).text) == allowed
    assert (agents / OVERLAY).exists() == allowed
