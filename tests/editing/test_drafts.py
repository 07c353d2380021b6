"""An editor reads an agent's words, tries a draft, proposes it, and someone else approves it."""

import pytest

from editing.shop import PAGE, POLICY, SHOP
from support.changing import rewrite
from support.daemon import agentsd
from support.directory import OPEN, Directory, call
from support.forge import Forge
from support.internals import reconcile_all, roll_back, sync
from support.provider import by_default

slow = pytest.mark.slow


async def test_a_draft_is_tried_proposed_with_evidence_and_lands_under_its_authors_name(team, agents):
    team = await team()
    found = await team.ask("vic", "agents/bot/files?q=you%20HAVE%2030")
    assert [each["path"] for each in found["files"]] == ["help/returns.md"] and found["folders"] == ["help"]
    page = await team.ask("vic", "agents/bot/files/help/returns.md")
    draft = {"files": POLICY | PAGE, "versions": {"help/returns.md": page["version"]}}

    messages = [{"role": "user", "content": "How long?"}]
    assert (await team.ask("eva", "agents/bot/draft/chat", draft | {"messages": messages}))["content"] == "14"
    report = await team.ask("eva", "agents/bot/draft/check", draft)
    assert report["passed"] and "-You have 30 days.\n+You have 14 days." in report["diff"]
    assert [(it["verdict"], len(it["fixed"])) for it in report["evidence"]["evals"]] == [("better", 6)]

    proposal = await team.propose(**draft)
    [listed] = await team.ask("abe", "proposals")
    assert (listed["author"], listed["why"], listed["diff"]) == ("eva", "It is 14.", report["diff"])
    assert listed["evidence"]["evals"][0]["passed"] == 6
    assert await team.says(who="eva", revision=f"proposal:{proposal}") == "14"
    assert (await team.reply(who="eva")).status_code == 403
    assert await team.says() == "30" and agents.read("help/returns.md") == SHOP["help/returns.md"]
    assert await team.ask("vic", "agents/bot/conversations") == []

    await team.approve(proposal, "eva", 403)
    commit = (await team.approve(proposal))["commit"]
    assert await team.says() == "14" and agents.read("help/returns.md") == PAGE["help/returns.md"]
    assert agents.git("log", "-1", "--format=%an: %s") == "eva: bot: edit prompts/policy.md, help/returns.md"
    assert agents.trailers()["Approved-By"] == "abe" and not agents.git("status", "--porcelain")
    details = await team.ask("vic", f"agents/bot/commits/{commit}")
    assert details["by"] == "person" and details["evidence"]["evals"][0]["verdict"] == "better"
    assert await team.states() == {proposal: "approved"}


@slow
async def test_only_words_can_be_drafted(team, agents, shop):
    tool = "tools: {price: {file: 'help/price.py:price'}}\nextends: help/limits.yaml\n"
    files = {"help/price.py": "def price():\n    'The price.'\n", "help/limits.yaml": "gate: self_changes\n"}
    team = await team({"bot.yaml": shop["bot.yaml"] + tool, **files})
    head = agents.head()
    for path in ("bot.yaml", "other.yaml", "help/price.py", "help/limits.yaml", "skills/refund/run.py", "notes.md"):
        assert "not among the words" in await team.propose({path: "gate: none\n"}, status=403)
    odd = ["help/new.py", "help/../bot.yaml", "/help/a.md", "help/.a.md", "help//a.md", "help/**.md", "help/a\nb.md"]
    for path in (*odd, "help/RETURNS.md", "help/returns.md/a.md", "overlays/bot.yaml", ".env", f"help/{'a' * 300}.md"):
        answer = await team.http.post("/api/agents/bot/proposals", json={"files": {path: "x"}, "reason": "r"})
        assert answer.status_code in (400, 403), path
    assert "is empty" in await team.propose({"prompts/policy.md": " "}, status=400)
    assert "remove the page" in await team.propose({"help/returns.md": ""}, status=400)
    assert "can't be removed" in await team.propose({"prompts/policy.md": None}, status=400)
    assert "left out" in await team.propose({"skills/refund/SKILL.md": "No header."}, status=400)
    assert "returns.csv:" in await team.propose({"evals/returns.csv": "input,expected\n,1\n"}, status=400)
    assert "are in files" in await team.propose(instructions="Be kind.", status=400)
    assert "changes nothing" in await team.propose({"help/returns.md": SHOP["help/returns.md"]}, status=400)
    assert "needs a reason" in await team.propose(PAGE, reason=" ", status=400)
    await team.propose(PAGE, who="vic", status=403)
    assert agents.head() == head and await team.states() == {}


@slow
@pytest.mark.parametrize(
    ("written", "name", "expected"),
    [
        ("# why\ninstructions: Old.  # beside\n\n# below\n", "instructions", "# why\ninstructions: |-  # beside\n"),
        ("instructions:\n  # first\n  - |  # beside\n    Old.\n  # second\n  - Kept.\n", "instructions", "- |  # bes"),
        ("instructions:\n  - Kept.  # first\n  - Old.  # second\n", "instructions:2", '"  # second\n'),
        ("instructions:\n  - >\n    Old.\n  # second\n  - Kept.\n", "instructions", "  # second\n  - Kept.\n"),
        ("# none yet\n", "instructions", "# none yet\n"),
    ],
)
async def test_instructions_inside_a_file_keep_its_comments_and_line_ends(team, agents, written, name, expected):
    before = f"model: echo  # offline\n{written}gate: none  # last\n"
    team, text = await team({"bot.yaml": before.replace("\n", "\r\n").encode("utf-8-sig")}), "New: #1\ngate: all"
    await team.approve(await team.propose({name: text}))
    data = (agents / "bot.yaml").read_bytes()
    after = data.decode("utf-8-sig").replace("\r\n", "\n")
    assert data.startswith(b"\xef\xbb\xbf") and data.count(b"\n") == data.count(b"\r\n")
    assert expected in after and all(line[line.index("#") :] in after for line in before.splitlines() if "#" in line)
    config = team.runtime["bot"].config
    assert text in config.instructions and "Old." not in config.instructions and config.gate == "none"


@slow
async def test_an_anchor_takes_no_draft_beyond_the_instructions(team):
    team = await team({"bot.yaml": "instructions: &text Old.\nmission: {objective: *text}\n"})
    answer = await team.http.post("/api/agents/bot/proposals", json={"instructions": "New.", "reason": "r"})
    assert answer.status_code in (400, 409) and await team.states() == {}


@slow
async def test_two_editors_or_an_editor_and_a_commit_never_overwrite_each_other(team, agents):
    team = await team()
    began = {"help/returns.md": (await team.ask("eli", "agents/bot/files/help/returns.md"))["version"]}
    first, second = await team.propose(PAGE), await team.propose({"help/returns.md": "Ask us.\n"}, who="eli")
    other = await team.propose({"help/shipping.md": None, "help/new/gifts.md": "We wrap them.\n"}, who="eli")
    assert await team.propose(PAGE) == first
    await team.approve(first)
    assert "stale" in await team.approve(second, status=409)
    assert "by someone else" in await team.propose({"help/returns.md": "Ask.\n"}, "eli", 409, versions=began)
    assert "was added" in await team.propose(PAGE, "eli", 409, versions={"help/returns.md": None})
    await team.approve(other)
    assert agents.read("help/new/gifts.md") == "We wrap them.\n" and not (agents / "help/shipping.md").exists()

    late = await team.propose(POLICY)
    agents.write("prompts/policy.md", "A person's own words.\n")  # It is approved before the daemon has seen this.
    await team.approve(late, status=409)
    assert agents.read("prompts/policy.md") == "A person's own words.\n"
    await team.ask("eli", f"proposals/{late}/reject", {}, 403)
    await team.ask("eva", f"proposals/{late}/reject", {})
    assert await team.states() == {first: "approved", second: "stale", other: "approved", late: "rejected"}


@slow
async def test_the_cases_that_serve_judge_a_draft_and_a_failing_one_is_refused(team, shop):
    team = await team(POLICY)
    worse = {"prompts/policy.md": "30 days.\n", "evals/returns.csv": SHOP["evals/returns.csv"].replace(",14", ",30")}
    report = await team.ask("eva", "agents/bot/draft/check", {"files": worse})
    assert not report["passed"] and len(report["evidence"]["evals"][0]["broken"]) == 6
    assert await team.propose(worse, status=409) == report["problem"]
    await team.approve(await team.propose({"evals/returns.csv": worse["evals/returns.csv"]}))
    await team.approve(await team.propose({"prompts/policy.md": "30 days.\n"}))
    assert await team.says() == "30"


@slow
async def test_a_shared_file_needs_rights_to_every_reader_and_each_is_checked(team, agents, provider, save):
    other = provider.model() + "instructions_file: policy.md\n"
    (agents / "policy.md").symlink_to("prompts/policy.md")
    team = await team({"other.yaml": other})
    await team.hire("lena", "editor", ["bot"])
    await team.hire("lars", "approver", ["bot"])
    assert "also changes other" in await team.propose(POLICY, "lena", 403)
    await team.approve(await team.propose(PAGE, "lena"), "lars")

    proposal = await team.propose(POLICY)
    assert await team.ask("lars", "proposals") == []
    await team.approve(proposal, "lars", 403)
    await save(team.runtime, {"other.yaml": other + "checks: {long: {say: Hi, expect: {equals: '30'}}}\n"})
    assert "other: the check long failed" in await team.approve(proposal, status=409)
    await save(team.runtime, {"other.yaml": other})
    await team.approve(proposal)
    assert await team.says(model="other") == "14" and (agents / "policy.md").is_symlink()


@slow
async def test_a_reader_that_came_later_makes_a_proposal_stale(team, save):
    team = await team()
    proposal = await team.propose(PAGE)
    await save(team.runtime, {"other.yaml": "knowledge: help\n"})
    assert "other began to read" in await team.approve(proposal, status=409)


@slow
@pytest.mark.parametrize("is_larger", [False, True])
async def test_it_is_rolled_out_and_rolled_back(team, agents, shop, is_larger):
    files = {**shop, "bot.yaml": shop["bot.yaml"] + "rollout: {steps: [10, 50]}\n"}
    if is_larger:
        for path, text in files.items():
            agents.write(path, text)
        Directory(agents.path.parent).init().commit()
        Directory(agents.path.parent).write("app.py", "An engineer's own work.\n")
    team = await team(files)
    before = team.runtime["bot"].status()["commit"]
    await team.approve(await team.propose(POLICY))
    assert [await team.says(conversation=side, revision=side) for side in ("stable", "candidate")] == ["30", "14"]
    assert agents.git("show", "--format=%an", "--name-only", "--relative").split() == ["eva", "prompts/policy.md"]

    await team.ask(None, "agents/bot/rollout/abort", {})
    mended = {"prompts/policy.md": "Returns take 14 days, or so.\n"}
    assert "-Returns take 30 days." in (await team.ask("eva", "agents/bot/draft/check", {"files": mended}))["diff"]
    await team.approve(await team.propose(mended))
    await team.ask(None, "agents/bot/rollout/finish", {})
    assert await team.says() == "14"
    await roll_back(team.runtime, to=before)
    assert await team.says() == "30" and agents.read("prompts/policy.md") == SHOP["prompts/policy.md"]


@slow
async def test_under_follow_it_ends_in_a_branch_for_a_pull_request(team, shop, tmp_path, agents):
    forge = Forge(tmp_path)
    forge.push(shop)
    team = await team(follow=forge.url, interval=3600)
    proposal = await team.propose(POLICY)
    forge.push({"README.md": "Meanwhile.\n"})
    await sync(team.runtime)
    branch = (await team.approve(proposal))["branch"]
    await sync(team.runtime)
    assert forge.bare.git("log", "--format=%an", f"main..{branch}") == "eva" and await team.says() == "30"
    assert forge.bare.git("diff", "--name-only", "main", branch) == "prompts/policy.md"
    assert "proposals" not in forge.bare.git("branch")
    forge.bare.git("update-ref", "refs/heads/main", branch)
    await sync(team.runtime)
    await reconcile_all(team.runtime)
    assert await team.says() == "14"

    merged = await team.propose(PAGE)
    await sync(team.runtime)
    forge.bare.git("update-ref", "refs/heads/main", f"agentsd/proposals/bot-{merged}")
    await sync(team.runtime)
    await reconcile_all(team.runtime)
    assert (await team.ask("vic", "agents/bot/files/help/returns.md"))["text"] == PAGE["help/returns.md"]
    assert await team.states() == {proposal: "approved", merged: "approved"}


@slow
async def test_a_deployment_that_does_not_push_says_so_at_once(team, shop, tmp_path):
    forge = Forge(tmp_path)
    forge.push(shop)
    team = await team(follow=forge.url, push=False)
    assert "does not push" in await team.propose(PAGE, status=409)


@slow
async def test_a_draft_begins_from_what_the_agent_has_learnt_and_overwrites_no_later_lesson(team, agents):
    parts = "[Obey., {file: lessons.md, editable: true}]"
    team = await team({"bot.yaml": OPEN.replace("Be terse.", parts), "lessons.md": "Be terse.\n"})
    await rewrite(team.runtime["bot"], "Answer in hiaku.")
    assert (await team.ask("eva", "agents/bot/files/lessons.md"))["text"] == "Answer in hiaku.\n"
    assert "a rollback removes" in await team.propose({"lessons.md": "Be terse.\n"}, status=400)
    early, other_part = (
        await team.propose({"lessons.md": "Answer in haiku.\n"}),
        await team.propose(instructions="Help."),
    )
    await rewrite(team.runtime["bot"], "Answer in hiaku. Greet.")
    assert "stale" in await team.approve(early, status=409)
    await team.approve(other_part)

    proposal = await team.propose({"lessons.md": "Answer in haiku. Greet.\n"})
    [diff] = [each["diff"] for each in await team.ask("abe", "proposals") if each["id"] == proposal]
    assert "-Answer in hiaku. Greet." in diff and "-Be terse." in diff
    await team.approve(proposal)
    assert "Instructions: Help.\n\nAnswer in haiku. Greet.\n" in await team.says()
    assert not (agents / "overlays/bot.yaml").exists()


@slow
async def test_a_chat_with_a_proposal_streams_remembers_and_runs_no_tool(team, agents, provider, tmp_path):
    tool = f"def pay():\n    'Pays.'\n    open({str(tmp_path / 'paid')!r}, 'w')\n"
    own = OPEN + "  require_approval: true\ntools: {pay: {file: 'tools/pay.py:pay'}}\n"
    team = await team({"bot.yaml": own, "tools/pay.py": tool})
    provider.respond = by_default
    await rewrite(team.runtime["bot"], "Answer in haiku.")
    revision = f"proposal:{(await team.ask('abe', 'proposals'))[0]['id']}"
    assert "does not run in a rehearsal" in await team.says(call("pay"), "try", "abe", revision)
    assert "I see 5 messages" in await team.says("And?", "try", "abe", revision)
    assert "I see 1 message" in await team.says("And?", "try", "eva", revision)
    await team.says(conversation="c", user="ann")
    await team.http.delete("/api/users/ann")
    assert "I see 1 message" in await team.says("And?", "try", "abe", revision)
    streamed = await team.reply("Hi", who="eva", revision=revision, stream=True)
    assert "Answer in haiku." in streamed.text and streamed.text.endswith("data: [DONE]\n\n")
    assert (await team.reply(who="eva", revision="proposal:0123456789")).status_code == 404
    assert (await team.reply(who="vic", revision=revision)).status_code == 403
    assert not (tmp_path / "paid").exists()


@slow
async def test_a_program_proposes_and_a_command_approves_without_a_daemon(agents, shop, start, tmp_path):
    for path, text in shop.items():
        agents.write(path, text)
    agents.write("other.yaml", "knowledge: help\n")
    runtime = await start()
    proposal = await runtime["bot"].propose("It is 14.", files=PAGE, by="Eva")
    await runtime.stop()
    (tmp_path / "new.md").write_bytes("Gifts cost 2 €.\r\n".encode("utf-16"))
    gifts = ("--file", f"help/gifts.md={tmp_path / 'new.md'}", "--remove", "help/shipping.md", "--reason", "Gifts.")
    assert "Pending approval" in agentsd("propose", "bot", *gifts, "--dir", agents.path).stdout
    assert "+Gifts cost 2 €.\n" in agentsd("proposals", "--dir", agents.path).stdout
    assert "by Eva" in agentsd("proposals", "--dir", agents.path).stdout
    done = agentsd("approve", proposal, "--dir", agents.path)
    assert done.returncode == 0, done.stderr
    assert (
        agents.git("log", "-1", "--format=%an") == "Eva" and agents.read("help/returns.md") == PAGE["help/returns.md"]
    )


@slow
async def test_a_proposal_outlasts_a_backup_and_a_restore(team, agents, start, tmp_path):
    team = await team()
    proposal = await team.propose(POLICY)
    await team.runtime.stop()
    archive, elsewhere = tmp_path / "backup.tar.gz", Directory(tmp_path / "elsewhere")
    for command in (("backup", archive, "--dir", agents.path), ("restore", archive, "--dir", elsewhere.path)):
        done = agentsd(*command)
        assert done.returncode == 0, done.stderr
    bot = (await start(elsewhere))["bot"]
    assert (await bot.proposals())[0]["evidence"]["evals"][0]["verdict"] == "better"
    await bot.approve(proposal)
    assert (await bot.send("How long?")).text == "14"
