"""Editors' drafts beside children, learnt entries, uncommitted edits and renames."""

import pytest

from agentsd.errors import Refusal
from documents.samples import sample
from editing.shop import PAGE
from support.changing import rewrite
from support.directory import OPEN, Directory, use
from support.internals import promote

pytestmark = pytest.mark.slow


async def test_a_childs_words_are_its_own_instructions(team):
    team = await team({"bot.yaml": OPEN + "  allow_process_spawn: true\nknowledge: help\n"})
    await use(team.runtime["bot"], "spawn_process", process_name="kid", instructions="Count parcels.")
    text = await team.ask("vic", "agents/bot.kid/files/instructions")
    assert (text["text"], text["agents"]) == ("Count parcels.", ["bot.kid"])
    assert (await team.ask("vic", "agents/bot/files/help/returns.md"))["agents"] == ["bot"]


async def test_a_draft_drops_nothing_learnt_that_its_diff_does_not_show(team):
    base = OPEN.replace("instructions: Be terse.", "instructions_file: shared.md")
    own = base + "  allow_skill_creation: true\nskills: skills\n"
    team = await team({"bot.yaml": own, "other.yaml": base, "shared.md": "Be terse.\n"})
    proposal = await team.propose({"shared.md": "Be kind.\n"})
    await rewrite(team.runtime["other"], "Answer in haiku.")
    assert "what other has written itself (instructions)" in await team.approve(proposal, status=409)
    assert "Answer in haiku." in await team.says(model="other")

    await use(team.runtime["bot"], "save_skill", name="gift", description="Gifts.", body="Wrap them.")
    skill = {"skills/gift/SKILL.md": "---\nname: gift\ndescription: Gifts.\n---\n\nAdd a card.\n"}
    assert "(skills.gift)" in await team.propose(skill, status=409)
    await promote(team.runtime, "bot")
    await team.approve(await team.propose(skill))


async def test_an_uncommitted_edit_of_the_configuration_is_not_committed_as_an_editors(team, agents, shop, save):
    files = {**shop, "bot.yaml": "instructions: Old.\nknowledge: help\n"}
    for path, text in files.items():
        agents.write(path, text)
    larger = Directory(agents.path.parent).init()
    larger.commit()
    team = await team(files)
    await save(team.runtime, {"bot.yaml": files["bot.yaml"] + "gate: none\n"})
    assert "bot.yaml has an edit that is not committed" in await team.propose(instructions="New.", status=409)
    await team.approve(await team.propose(PAGE))
    larger.git("commit", "-m", "Drop the gate", agents / "bot.yaml")
    await team.approve(await team.propose(instructions="New."))
    assert "+gate" not in agents.git("show") and "+instructions: New." in agents.git("show")


async def test_a_rename_waits_for_editors_proposals(team):
    team = await team({"other.yaml": "knowledge: help\n"})
    proposal = await team.propose(PAGE)
    for name in ("bot", "other"):
        assert proposal in await team.ask(None, f"agents/{name}/rename", {"name": "shop"}, 409)
    await team.approve(proposal)
    await team.ask(None, "agents/bot/rename", {"name": "shop"})


async def test_a_rename_waits_for_the_agents_own_proposals(agents, start):
    agents.write("bot.yaml", OPEN + "  require_approval: true\n")
    bot = (runtime := await start())["bot"]
    await rewrite(bot, "Be brief.")
    [proposal] = await bot.proposals()
    with pytest.raises(Refusal, match=f"first approve or reject {proposal['id']}"):
        await runtime.rename("bot", "shop")
    await bot.approve(proposal["id"])
    await runtime.rename("bot", "shop")
    assert runtime["shop"].config.instructions == "Be brief."


async def test_a_chat_with_a_proposal_follows_the_clients_history(team, provider):
    team = await team()
    revision = f"proposal:{await team.propose(PAGE)}"

    async def read_by_model(*texts):
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
        await team.says(messages, "c", who="eva", revision=revision)
        return [each["content"] for each in provider.requests[-1]["messages"] if each["role"] == "user"]

    await read_by_model("a")
    assert await read_by_model("a", "30", "b", "30", "c") == ["a", "b", "c"]  # Another node has answered b.
    assert await read_by_model("a", "30", "edited") == ["a", "edited"]
    assert await read_by_model("d") == ["a", "edited", "d"]
    assert await read_by_model("d", "Let me see. 30", "e") == ["a", "edited", "d", "e"]  # as it was streamed


async def test_an_editor_finds_and_removes_a_scan(team, agents):
    team = await team({"help/scan.pdf": sample("scan.pdf")})
    found = (await team.server.http.get("/api/agents/bot/files/help/scan.pdf")).json()
    assert (found["text"], found["is_text"]) == ("", False)
    proposal = await team.propose({"help/scan.pdf": None})
    assert "help/scan.pdf" in (await team.runtime["bot"].proposals())[0]["diff"]
    await team.approve(proposal)
    assert not (agents / "help/scan.pdf").exists() and not team.runtime["bot"].status()["warnings"]
