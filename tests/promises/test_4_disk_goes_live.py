"""Promise 4: what is on disk goes live."""

import asyncio
import random
import shutil

import pytest

from changes.live import BROKEN, FROM_PROMPT, base, changes, serves
from support.waiting import until

ONE_SOURCE = {"events alone": {"rescan_seconds": 3600}, "rescan alone": {"file_events": False}}


@pytest.mark.parametrize("settings", ONE_SOURCE.values(), ids=ONE_SOURCE)
async def test_a_storm_of_saves_ends_with_the_files_live_and_committed(agents, start, settings):
    runtime = await start(settle_seconds=0.005, **settings)
    names, dice = ("one", "two", "three"), random.Random(4)
    for number in range(60):
        file = f"{dice.choice(names)}.yaml"
        dice.choice(
            [
                lambda file, text: agents.write(file, text),
                lambda file, text: agents.write("saving", text).replace(agents / file),
                lambda file, _: agents.write(file, BROKEN),
                lambda file, _: (agents / file).unlink(missing_ok=True),
            ]
        )(file, base(f"Save {number}."))
        await asyncio.sleep(dice.random() / 50)
    agents.write("one.yaml", base("Last."))
    agents.write("two.yaml", base("Last."))
    (agents / "three.yaml").unlink(missing_ok=True)

    for name in ("one", "two"):
        assert "Last." in agents.git("show", f"{await serves(runtime, 'Last.', name)}:{name}.yaml")
    await until(lambda: list(runtime) == ["one", "two"] and changes(agents) == [])
    assert b"Broken" not in agents.all_objects()


async def test_a_key_that_is_taken_out_goes_back_to_its_default(agents, start):
    agents.write("bot.yaml", base("Set.") + "conversation_max_messages: 7\nexecution_mode: open\n")
    runtime = await start()
    agents.write("bot.yaml", base("Unset."))
    await serves(runtime, "Unset.")
    assert (runtime["bot"].config.conversation_max_messages, runtime["bot"].status()["execution_mode"]) == (
        100,
        "strict",
    )


async def test_a_prompt_is_followed_when_it_comes_late_and_when_its_folder_is_replaced(agents, start):
    agents.write("bot.yaml", FROM_PROMPT)
    runtime = await start()
    agents.write("prompts/bot.md", "Late.")
    await serves(runtime, "Late.")
    shutil.rmtree(agents / "prompts")
    agents.write("prompts/bot.md", "Replaced.")
    await serves(runtime, "Replaced.")
    assert changes(agents) == []


async def test_a_file_that_changes_its_suffix_stays_the_same_agent(agents, start):
    agents.write("bot.yaml", base("Same."))
    runtime = await start()
    await runtime["bot"].send("Hello")
    (agents / "bot.yaml").rename(agents / "bot.yml")
    await until(lambda: agents.git("ls-files") == "bot.yml")
    assert (changes(agents), runtime["bot"].status()["conversation_messages"]) == ([], 2)
