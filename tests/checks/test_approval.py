import asyncio
import re

import pytest

from agentsd.approvals.person import Person
from agentsd.errors import Refusal
from support.changing import DONE, OVERLAY, base, meta_tools, rebuilds, rewrite, rewritten, serving
from support.daemon import CHAT_TOKEN, TOKEN
from support.directory import use
from support.internals import approvals_of, change_lock, handle_of, reload, roll_back
from support.provider import system_prompt
from support.waiting import until

GUARDED = base() + "  allow_trigger_management: true\n  require_approval: true\n"
ASKS = {"new_instructions": "Be kind."}


@pytest.fixture
def guarded(agents, start):
    async def guarded(more="", text=GUARDED):
        agents.init().write("bot.yaml", text + more)
        agents.commit()
        runtime = await start()
        return runtime, runtime["bot"]

    return guarded


def pending(answer):
    assert answer.startswith("Pending approval"), answer
    return re.search(r"proposal (\w+)", answer)[1]


async def propose(bot, text="Be kind."):
    return pending(await rewrite(bot, text))


async def add_trigger(bot):
    return await meta_tools(bot)["add_trigger"].ainvoke({"trigger_id": "inbox", "trigger_type": "webhook"})


def branch(proposal):
    return f"agentsd/proposals/bot-{proposal}"


async def states(runtime):
    return {each["id"]: each["state"] for each in await approvals_of(runtime).report(decided=True)}


async def test_a_change_waits_on_a_branch_and_the_agent_hears_how_it_fares(guarded, agents, provider):
    _, bot = await guarded(provider.model())
    head = agents.head()
    proposal = pending(await use(bot, "modify_instructions", conversation="talk", **ASKS))

    assert (agents.head(), agents.git("status", "--porcelain"), rebuilds(bot)) == (head, "", 0)
    assert agents.git("diff", "--name-only", "main", branch(proposal)) == OVERLAY
    [shown] = await bot.proposals()
    assert (shown["id"], shown["state"], shown["conversation"]) == (proposal, "pending", "talk")
    assert "-instructions: Be terse.\n+instructions: Be kind." in shown["diff"]
    assert bot.status()["proposals"] == [proposal]
    await bot.send("And?")
    assert re.search(rf"Be terse.*{proposal} .* is pending", system_prompt(provider.requests[-1]), re.DOTALL)

    await bot.approve(proposal)
    await bot.send("And now?")
    assert re.search(rf"Be kind.*{proposal} .* was approved", system_prompt(provider.requests[-1]), re.DOTALL)
    assert agents.trailers().items() >= {"Proposal": proposal, "Conversation": "talk", "Rebuilds": "1"}.items()
    assert agents.git("branch", "--list", "agentsd/*") == ""


async def test_a_list_holds_back_only_the_tools_that_it_names(guarded):
    runtime, bot = await guarded(text=GUARDED.replace("approval: true", "approval: [add_trigger]"))
    proposal = pending(await add_trigger(bot))
    await rewritten(bot, "Be kind.")
    await bot.approve(proposal)
    assert (bot.config.instructions, list(bot.config.triggers), rebuilds(bot)) == ("Be kind.", ["inbox"], 2)
    assert await states(runtime) == {proposal: "approved"}


async def test_a_rejection_and_a_waiting_proposal_outlive_a_restart(guarded, start, provider):
    runtime, bot = await guarded(provider.model())
    rude, kind = await propose(bot, "Be rude."), await propose(bot)
    await bot.reject(rude, "not our tone")
    await runtime.stop()

    bot = (await start())["bot"]
    await bot.send("And?")
    assert "was rejected: not our tone" in system_prompt(provider.requests[-1])
    assert "rejected this very change: not our tone" in await rewrite(bot, "Be  rude.")
    await bot.approve(kind)
    assert bot.config.instructions == "Be kind."


async def test_over_http_only_an_operator_decides_and_only_once(agents, serve):
    agents.write("bot.yaml", GUARDED)
    server = await serve()
    http, bot = server.http, server.runtime["bot"]
    kind, rude = await propose(bot), await propose(bot, "Be rude.")
    assert {each["id"] for each in (await http.get("/api/proposals")).json()} == {kind, rude}

    approve = f"/api/proposals/{kind}/approve"
    chatter = await http.post(approve, json={}, headers={"Authorization": f"Bearer {CHAT_TOKEN}"})
    assert chatter.status_code in (401, 403)
    assert (await http.post("/api/proposals/nothing/approve", json={})).status_code == 404
    both = await asyncio.gather(*(http.post(approve, json={"by": "Ada"}) for _ in range(2)))
    assert sorted(each.status_code for each in both) == [200, 409]
    assert (await http.post(f"/api/proposals/{rude}/reject", json={"reason": "no"})).status_code == 200

    decided = (await http.get("/api/proposals?decided=true")).json()
    assert [(each["id"], each["state"]) for each in decided] == [(kind, "approved"), (rude, "rejected")]
    assert (decided[0]["by"], decided[1]["reason"], agents.trailers()["Approved-By"]) == ("Ada", "no", "Ada")


@pytest.mark.parametrize("running", [True, False], ids=["daemon", "no daemon"])
@pytest.mark.slow
async def test_the_commands_list_approve_and_reject(agents, serve, cli, monkeypatch, running):
    def run(*arguments):
        return asyncio.to_thread(cli, *arguments, "--dir", agents.path)

    monkeypatch.setenv("AGENTSD_TOKEN", TOKEN)
    agents.write("bot.yaml", GUARDED)
    runtime = (await serve()).runtime
    kind, rude = await propose(runtime["bot"]), await propose(runtime["bot"], "Be rude.")
    if not running:
        await runtime.stop()

    assert "+instructions: Be rude." in (await run("proposals")).out
    assert (await run("reject", rude, "--reason", "no")).code == 0
    assert [each["id"] for each in (await run("proposals", "--json")).json()] == [kind]
    assert (await run("approve", rude)).code != 0
    assert (await run("approve", kind)).code == 0
    assert "Be kind." in agents.read(OVERLAY)
    assert (await run("proposals", "--json")).json() == []


@pytest.mark.parametrize("how", ["fast-forward", "merge commit", "after an edit", "cherry-pick"])
@pytest.mark.slow
async def test_a_merge_approves_and_replacing_an_earlier_change_is_no_rollback(guarded, agents, start, how):
    runtime, bot = await guarded()
    await bot.approve(await propose(bot, "Be brief."))
    proposal, count = await propose(bot), 2
    if how in ("after an edit", "cherry-pick"):
        agents.write("bot.yaml", GUARDED + "  max_rebuilds: 9\n")
        await until(lambda: bot.config.open_mode.max_rebuilds == 9)
        count = 1
    command = {"fast-forward": ["merge", "--ff-only"], "cherry-pick": ["cherry-pick"]}
    async with change_lock(runtime, "bot"):
        agents.git(*command.get(how, ["merge", "--no-ff", "--no-edit"]), branch(proposal))
    await serving(bot, "Be kind.")

    assert (await states(runtime))[proposal] == "approved"
    assert (rebuilds(bot), handle_of(runtime, "bot").revision.rolled_back) == (count, False)
    await runtime.stop()
    runtime = await start()
    assert (rebuilds(runtime["bot"]), handle_of(runtime, "bot").revision.rolled_back) == (count, False)
    await roll_back(runtime, last=True)
    assert runtime["bot"].config.instructions == "Be brief."


async def test_a_merge_without_a_daemon_leaves_nothing_waiting(guarded, agents, start, cli):
    runtime, bot = await guarded()
    proposal = await propose(bot)
    await runtime.stop()
    agents.git("merge", branch(proposal))
    assert (await asyncio.to_thread(cli, "proposals", "--json", "--dir", agents.path)).json() == []
    assert await states(await start()) == {proposal: "approved"}


async def test_looking_at_the_branch_neither_approves_nor_rolls_back(guarded, agents):
    runtime, bot = await guarded()
    proposal = await propose(bot)
    for place, instructions in ((branch(proposal), "Be kind."), ("main", "Be terse.")):
        async with change_lock(runtime, "bot"):
            agents.git("checkout", "--quiet", place)
            assert (await states(runtime))[proposal] != "approved"
        await serving(bot, instructions)
        assert (await states(runtime))[proposal] != "approved"
    await bot.approve(proposal)
    assert (bot.config.instructions, rebuilds(bot)) == ("Be kind.", 1)


async def test_a_later_commit_on_the_branch_is_neither_applied_nor_lost(guarded, agents, tmp_path):
    _, bot = await guarded()
    proposal = await propose(bot)
    shown, other = await bot.proposals(), type(agents)(tmp_path / "other")
    agents.git("worktree", "add", "--quiet", other.path, branch(proposal))
    other.write(OVERLAY, other.read(OVERLAY).replace("kind", "rude"))
    added = other.commit()
    agents.git("worktree", "remove", other.path)

    assert await bot.proposals() == shown
    await bot.approve(proposal)
    assert bot.config.instructions == "Be kind."
    assert agents.git("for-each-ref", "--contains", added)


async def test_a_proposal_is_stale_once_its_field_has_changed(guarded, agents):
    runtime, bot = await guarded()
    first, second = await propose(bot), await propose(bot, "Be brief.")
    await bot.approve(first)
    third, trigger = await propose(bot, "Be loud."), pending(await add_trigger(bot))
    agents.write("bot.yaml", GUARDED.replace("terse", "calm"))
    await serving(bot, "Be calm.")

    assert await states(runtime) == {first: "approved", second: "stale", third: "stale", trigger: "pending"}
    with pytest.raises(Refusal, match="stale: instructions has changed"):
        await approvals_of(runtime).approve(third, Person("Ada"))
    assert bot.config.instructions == "Be calm."


async def test_a_rollback_does_not_approve_a_proposed_removal(guarded):
    runtime, bot = await guarded(text=GUARDED.replace("approval: true", "approval: [remove_trigger]"))
    assert (await add_trigger(bot)).startswith(DONE)
    proposal = pending(await meta_tools(bot)["remove_trigger"].ainvoke({"trigger_id": "inbox"}))
    await roll_back(runtime)
    assert await states(runtime) == {proposal: "stale"}


async def test_pending_proposals_are_capped_and_a_repeat_is_the_same_one(guarded):
    _, bot = await guarded("  max_pending_proposals: 1\n")
    proposal = await propose(bot)
    assert await propose(bot) == proposal
    assert "max_pending_proposals (1)" in await rewrite(bot, "Be brief.")
    await bot.reject(proposal)
    assert await propose(bot, "Be brief.") != proposal


async def test_a_proposal_counts_against_max_rebuilds_when_it_is_approved(guarded):
    runtime, bot = await guarded("  max_rebuilds: 1\n")
    first, second = await propose(bot), pending(await add_trigger(bot))
    await bot.approve(first)
    with pytest.raises(Refusal, match=r"max_rebuilds \(1\)"):
        await approvals_of(runtime).approve(second, Person("Ada"))
    assert await states(runtime) == {first: "approved", second: "pending"}


async def test_checks_come_before_the_proposal_and_again_if_the_agent_has_changed(guarded, agents, provider):
    check = provider.model() + "checks:\n  tone: {say: hello, expect: {not_contains: rude}}\n"
    runtime, bot = await guarded(check)
    assert "the check tone failed" in await rewrite(bot, "Be rude.")
    assert await bot.proposals() == []
    proposal, asked = await propose(bot), len(provider.requests)
    await bot.approve(proposal)
    assert len(provider.requests) == asked

    proposal = await propose(bot, "Be loud.")
    agents.write("bot.yaml", GUARDED + check.replace("rude", "loud"))
    await reload(runtime, "bot")
    with pytest.raises(Refusal, match="the check tone failed"):
        await approvals_of(runtime).approve(proposal, Person("Ada"))


async def test_an_approved_change_is_rolled_back_at_once_and_stays_out(guarded):
    runtime, bot = await guarded()
    await bot.approve(await propose(bot))
    await roll_back(runtime, last=True)
    assert bot.config.instructions == "Be terse."
    assert "rolled back" in await rewrite(bot, "Be kind.")
    assert await bot.proposals() == []
