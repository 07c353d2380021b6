"""A crowd of new customers gets just what the last preview and status said, and going back reaches everyone."""

import pytest

from support.crowd import PLACES, file, promised, shop_in
from support.directory import call
from support.repetition import first_is_quick


@pytest.mark.parametrize("place", first_is_quick(PLACES))
async def test_a_crowd_gets_what_was_said_and_going_back_reaches_everyone(tmp_path, place):
    """`heard` compares each crowd with what the agent says of its sides."""
    async with shop_in(tmp_path, place, file("Good.")) as shop:
        bad = await shop.edit(file("Bad."), commit=True)
        assert await shop.heard() == {"Good.", "Bad."}
        await shop.bot.finish_rollout()
        assert await shop.heard() == {"Bad."}
        await shop.revert(bad)
        assert await shop.heard() == {"Good."}

        await shop.edit(file("Worse."))
        await shop.bot.abort_rollout()
        abort = shop.bot.status()["commit"]
        await shop.edit(file("Worse.", budget={"max_runs_per_day": 10_000}))
        await shop.bot.send(
            call("create_tool", tool_name="add", tool_description="Adds.", python_code="def run(): pass")
        )
        assert shop.bot.status()["rollout"] and await shop.heard() == {"Good."}

        preview = await shop.bot.preview_rollback(to=abort)
        assert promised(preview["sides"]) == {"Good."} and "Worse." not in preview["diff"]
        assert await shop.bot.rollback(to=abort) == "Rebuild successful"
        assert await shop.heard() == {"Good."} and shop.bot.sides()["stable"] == preview["sides"]["stable"]
        await shop.restart()
        assert await shop.heard() == {"Good."} and shop.held == ["instructions"]
