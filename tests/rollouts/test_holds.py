"""After an abort, each value or file of the edit keeps its stable version until a person changes that very one."""

import asyncio

import pytest

from agentsd import AgentsdError, Runtime
from support.changing import landed, stick
from support.crowd import PLACES, ROLLOUT, code, file
from support.directory import call, modify, use
from support.repetition import first_is_quick

PARTS = ["Own.", {"file": "shared/policy.md"}, "Last."]
PRICE = "from .rates import FEE\ndef price(): return f'costs {FEE}'\n"
TOOLS = {"price": {"file": "shop/price.py:price"}}


def skill(body):
    return f"---\nname: refunds\ndescription: Refunds.\n---\n{body}\n"


async def aborted(shop, files):
    await shop.edit(files)
    await shop.bot.abort_rollout()


@pytest.mark.parametrize("place", first_is_quick(PLACES))
async def test_other_changes_go_on_without_the_held_part(open_shop, place):
    shop = await open_shop({"bot.yaml": file(PARTS), "shared/policy.md": "One."}, place)
    await aborted(shop, file(["Bad.", *PARTS[1:]]))
    await shop.edit({"shared/policy.md": "Two."})
    assert await shop.heard() == {"Own. One. Last.", "Own. Two. Last."} and shop.held == ["instructions"]
    await shop.bot.finish_rollout()
    await shop.edit(file(["Bad.", PARTS[1], "End."]))
    await shop.move_to_a_fresh_clone()
    assert await shop.heard() == {"Own. Two. Last.", "Own. Two. End."}
    await shop.bot.abort_rollout()
    await shop.restart()
    assert await shop.heard() == {"Own. Two. Last."}
    await shop.edit(file(["Mended.", PARTS[1], "End."]))
    assert await shop.heard() == {"Own. Two. Last.", "Mended. Two. Last."}
    await shop.bot.finish_rollout()
    assert await shop.heard() == {"Mended. Two. Last."}
    await shop.bot.finish_rollout()
    assert await shop.heard() == {"Mended. Two. End."} and not shop.held


async def test_code_pages_and_skills_are_held_file_by_file(open_shop):
    def files(word):
        return {
            "shop/rates.py": f"FEE = '{word}'",
            "docs/a b.md": f"Apples {word}",
            "skills/refunds/SKILL.md": skill(word),
        }

    async def got(conversation, **how):
        asked = [call("price"), call("search_knowledge", query="apples pears"), call("load_skill", name="refunds")]
        return " ".join([(await shop.bot.send(each, conversation, **how)).text for each in asked])

    base = file("Same.", tools=TOOLS, knowledge="docs", skills="skills", rollout=ROLLOUT | {"steps": [0.0001]})
    shop = await open_shop({"bot.yaml": base, "shop/price.py": PRICE, "docs/b.md": "Pears old", **files("old")})
    await aborted(shop, files("rotten") | {"docs/c.md": "Pears rotten"})
    assert shop.held == ["docs/a b.md", "docs/c.md", "shop/rates.py", "skills.refunds"]
    await shop.edit({"shop/price.py": PRICE.replace("costs", "is"), "docs/b.md": "Pears new"})
    await shop.bot.finish_rollout()
    await shop.move_to_a_fresh_clone()
    said = await got("customer")
    assert "rotten" not in said and all(each in said for each in ("is old", "Apples old", "Pears new"))
    assert (await got("operator", candidate=True)).count("rotten") >= 4


async def test_a_change_that_needs_what_is_held_is_rejected_with_the_cause(open_shop):
    shop = await open_shop({"bot.yaml": file("Same.", tools=TOOLS), "shop/price.py": PRICE, "shop/rates.py": "FEE = 1"})
    await aborted(shop, {"shop/rates.py": "FEE = 2\nTAX = 3"})
    await shop.edit({"shop/price.py": PRICE.replace("FEE", "TAX")})
    error = shop.bot.status()["error"]
    assert error["file"] == "shop/price.py" and "TAX" in error["message"]
    assert "the stable version of shop/rates.py" in error["message"]
    assert all("costs 1" in each for each in await shop.crowd(call("price"), 4))


@pytest.mark.slow
async def test_to_mend_a_new_file_is_to_change_what_came_with_it(open_shop):
    shop = await open_shop(file("Inline."))
    moved = file(None, instructions_file="prompt.md", tools=TOOLS)
    await aborted(shop, {"bot.yaml": moved, "prompt.md": "Bad.", "shop/price.py": PRICE, "shop/rates.py": "FEE = 1"})
    await shop.edit({"shop/rates.py": "FEE = 2"})
    assert list(shop.bot.sides()["candidate"]["config"]["tools"]) == ["price"] and await shop.heard() == {"Inline."}
    await shop.edit({"prompt.md": "Mended."})
    assert await shop.heard() == {"Inline.", "Mended."} and not shop.held


async def test_an_aborted_text_does_not_slip_out_by_moving(open_shop):
    shop = await open_shop(file("Good."))
    await aborted(shop, file("Bad."))
    await shop.edit(file(["Hello.", "Bad."]))
    assert "has moved among the parts" in shop.bot.status()["error"]["message"]
    await shop.edit({"bot.yaml": file([{"file": "hello.md"}, "Bad."]), "hello.md": "Hello."})
    assert await shop.heard() == {"Good.", "Hello. Good."}


async def test_the_agent_may_override_a_held_value_and_a_rollback_does_not_uncover_it(open_shop):
    shop = await open_shop(file("Good."))
    await aborted(shop, file("Bad."))
    await shop.bot.send(modify("Mine."))
    change = shop.person.head()
    assert await shop.heard() == {"Good.", "Mine."}
    await shop.bot.finish_rollout()
    assert await shop.heard() == {"Mine."}
    with pytest.raises(AgentsdError, match="rolled out or held"):
        await shop.bot.preview_promotion()
    await shop.bot.send(modify("Another."))
    await shop.bot.rollback(to=change)
    assert await shop.heard() == {"Mine."}
    await shop.bot.rollback()
    assert await shop.heard() == {"Good."} and shop.held == ["instructions"]


async def test_a_proposal_is_shown_against_what_customers_get(open_shop):
    asking = {"allow_identity_change": True, "require_approval": True}
    shop = await open_shop(file("Good.", open_mode=asking))
    await aborted(shop, file("Bad.", open_mode=asking))
    await shop.bot.send(modify("Mine."))
    [proposal] = await shop.bot.proposals()
    assert "-instructions: Good.\n+instructions: Mine." in proposal["diff"]
    await shop.bot.approve(proposal["id"])
    assert await shop.heard() == {"Good.", "Mine."}


async def test_the_checks_of_a_self_change_run_on_what_customers_will_get(open_shop):
    checks = {"polite": {"say": "Hi", "expect": {"contains": "Good."}}}
    shop = await open_shop(file("Good.", checks=checks))
    await aborted(shop, file("Bad.", checks=checks))
    made = await use(shop.bot, "create_tool", tool_name="add", tool_description="Adds.", python_code="def run(): pass")
    assert "add" in shop.bot.sides()["candidate"]["config"]["tools"], made


@pytest.mark.parametrize("rollout", [None, {"of": "self_changes"}], ids=["removed", "of self-changes"])
@pytest.mark.slow
async def test_a_hold_outlasts_the_key_rollout(open_shop, rollout, cli):
    shop = await open_shop(file("Good."), "follow")
    await aborted(shop, file("Bad."))
    await shop.settle()
    changed = file("Bad.", rollout=rollout, tools={"add": code(1)})
    shop.person.git("fetch", "--quiet", "origin")
    shop.person.write("bot.yaml", changed)
    [planned] = (await asyncio.to_thread(cli, "plan", "--json", "--dir", shop.person.path)).json()["agents"]
    assert "Bad." not in planned["diff"] and planned["sides"]["held"] == ["instructions"] and not planned["rollout"]
    assert "still held" in planned["notes"][0]
    shop.person.git("checkout", "--quiet", ".")
    await shop.edit(changed)
    await shop.move_to_a_fresh_clone()
    assert await shop.heard() == {"Good."} and shop.bot.status()["tools"] == ["add"]
    await shop.edit(file("Mended.", rollout=rollout))
    await shop.move_to_a_fresh_clone()
    assert await shop.heard() == {"Mended."} and not shop.held


@pytest.mark.slow
async def test_a_hold_outlasts_a_pin(open_shop):
    shop = await open_shop(file("Good."), "follow")
    await aborted(shop, file("Bad."))
    await shop.bot.rollback(to=shop.first)
    await shop.move_to_a_fresh_clone()
    assert shop.bot.status()["pinned"] and not shop.held
    await shop.edit(file("Bad.", budget={}))
    assert await shop.heard() == {"Good."} and shop.held == ["instructions"]


@pytest.mark.slow
async def test_a_hold_outlasts_a_pin_that_has_its_own_hold_of_that_value(open_shop):
    shop = await open_shop(file("Good."), "follow")
    await aborted(shop, file("Doubtful."))
    doubtful = shop.bot.status()["commit"]
    await aborted(shop, file("Bad."))
    await shop.bot.rollback(to=doubtful)
    await shop.bot.finish_rollout()
    await shop.move_to_a_fresh_clone()
    await shop.edit(file("Bad.", budget={}))
    assert await shop.heard() == {"Doubtful."} and shop.held == ["instructions"]


@pytest.mark.slow
async def test_a_hold_outlasts_a_rename_and_a_restart_makes_no_commit(open_shop):
    shop = await open_shop(file("Good."))
    await aborted(shop, file("Bad."))
    abort = shop.person.head()
    await shop.runtime.rename("bot", "shop")
    shop.name = "shop"
    await shop.edit(file("Bad.", tools={"add": code(1)}))
    await shop.bot.finish_rollout()
    head = shop.person.head()
    await shop.restart()
    await shop.move_to_a_fresh_clone()
    assert await shop.heard() == {"Good."} and shop.person.head() == head
    await shop.bot.rollback(to=abort)
    assert await shop.heard() == {"Good."} and shop.bot.status()["tools"] == []


async def test_a_hold_outlasts_a_visit_to_another_branch(open_shop):
    shop = await open_shop(file("Good."))
    await aborted(shop, file("Bad."))
    shop.person.git("checkout", "--quiet", "-b", "idea")
    await shop.edit(file("Idea."))
    shop.person.git("checkout", "--quiet", "main")
    await shop.settle()
    assert await shop.heard() == {"Good."} and shop.held == ["instructions"]


@pytest.mark.slow
async def test_a_rollback_to_a_held_edit_while_git_is_stuck(open_shop):
    shop = await open_shop(file("Good."))
    await aborted(shop, file("Bad."))
    abort = shop.person.head()
    await shop.edit(file("Other."))
    free = stick(shop.person, "lock")
    await shop.bot.rollback(to=abort)
    await shop.restart()
    assert await shop.heard() == {"Good."}
    free()
    await landed(shop.person, shop.bot)
    await shop.move_to_a_fresh_clone()
    assert await shop.heard() == {"Good."} and shop.held == ["instructions"]


@pytest.mark.slow
async def test_held_files_that_no_longer_build_keep_nobody_down(open_shop, provider, monkeypatch):
    monkeypatch.setenv("TRIAL_KEY", "a-key-for-the-trial")
    shop = await open_shop(file("Good."))
    await aborted(shop, file("Good.", model=provider.settings(api_key="${TRIAL_KEY}")))
    monkeypatch.delenv("TRIAL_KEY")
    await shop.restart()
    assert await shop.heard() == {"Good."} and shop.bot.status()["model"] == "echo"


@pytest.mark.parametrize("state", ["running", "aborted"])
async def test_the_trailers_of_the_second_release_are_read(open_shop, state):
    """It listed nothing as held, and had another digest of behaviour."""
    shop = await open_shop(file("Good."))
    await shop.close()
    shop.person.write("bot.yaml", file("Bad."))
    trailers = (
        f"Agent: bot\nAction: edit\nStable: {shop.first}\nRollout: 0123456789ab {state} 1700000000 0123456789abcdef"
    )
    head = shop.person.commit(f"bot: edit instructions\n\n{trailers}")
    await shop.move_to_a_fresh_clone()
    assert await shop.heard() == ({"Good.", "Bad."} if state == "running" else {"Good."}) and shop.person.head() == head
    await shop.edit(file("Bad.", tools={"add": code(1)}))
    assert await shop.heard() == ({"Good.", "Bad."} if state == "running" else {"Good."})
    await shop.bot.rollback(to=head)
    assert await shop.heard() == {"Good."}


@pytest.mark.parametrize("place", first_is_quick(PLACES))
@pytest.mark.slow
async def test_to_undo_the_mend_of_a_held_edit_holds_it_again(open_shop, place):
    shop = await open_shop(file("Good."), place)
    await shop.edit(file("Bad."), commit=True)
    await shop.bot.abort_rollout()
    await shop.edit(file("Mended."))
    await shop.edit(file("Bad."))
    assert await shop.heard() == {"Good."} and shop.held == ["instructions"]
    mend = await shop.edit(file("Worse."), commit=True)
    await shop.bot.finish_rollout()
    await shop.revert(mend)
    assert await shop.heard() == {"Good."} and shop.held == ["instructions"]
    await shop.move_to_a_fresh_clone()
    assert await shop.heard() == {"Good."}
    await shop.edit(file("Good."))
    await shop.edit(file("Bad."))
    assert await shop.heard() == {"Good.", "Bad."}


@pytest.mark.slow
async def test_a_revert_of_the_mend_of_a_new_tool_takes_the_tool_away_again(open_shop):
    shop = await open_shop(file("Same."))
    await aborted(shop, {"bot.yaml": file("Same.", tools=TOOLS), "shop/price.py": PRICE, "shop/rates.py": "FEE = 1"})
    mend = await shop.edit({"shop/rates.py": "FEE = 2"}, commit=True)
    await shop.bot.finish_rollout()
    await shop.revert(mend)
    await shop.restart()
    assert all("no tool" in reply for reply in await shop.crowd(call("price")))
    assert shop.held == ["shop/price.py", "shop/rates.py", "tools.price"]


@pytest.mark.slow
async def test_an_agent_of_the_same_name_in_another_directory_has_its_own_sides(open_shop):
    shop = await open_shop(file("Good."), "larger")
    await shop.edit(file("Bad."), commit=True)
    await shop.bot.abort_rollout()
    shop.root.write("staging/bot.yaml", file("Staging."))
    shop.root.commit()
    async with Runtime(shop.root / "staging") as staging:
        assert "Staging." in (await staging["bot"].send("Hi")).text
    await shop.move_to_a_fresh_clone()
    assert await shop.heard() == {"Good."} and shop.held == ["instructions"]


@pytest.mark.parametrize("is_held", [False, True])
async def test_in_a_clone_of_moved_agents_no_hold_is_forgotten(open_shop, is_held):
    shop = await open_shop(file("Good."), "larger")
    await shop.edit(file("Bad."), commit=True)
    await (shop.bot.abort_rollout() if is_held else shop.bot.finish_rollout())
    await shop.close()
    shop.root.git("mv", "agents.d", "moved")
    shop.root.commit()
    shop.root.git("clone", "--quiet", ".", shop.folder / "clone")
    async with Runtime(shop.folder / "clone" / "moved") as moved:
        assert moved["bot"].status()["state"] == ("failed" if is_held else "running")
