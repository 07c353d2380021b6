"""Skills: loaded leniently, read from the revision, and saved by the agent like any self-change."""

import json

import pytest

from agentsd.config.skill_header import read_header
from agentsd.config.yaml_text.document import Limits
from agentsd.conversation.message import Message, ToolCall
from agentsd.errors import Refusal
from agentsd.models.base import Prompt
from agentsd.models.window import fitted
from support.changing import DONE
from support.directory import call, use
from support.internals import promote, reconcile_all, roll_back, run_checks

BASE = "skills: [skills]\nexecution_mode: open\nopen_mode:\n  allow_skill_creation: true\n"
VAT = {"name": "vat", "description": "For VAT: any country.", "body": "---\nPrices include VAT."}


def skill(header, body="Do it."):
    return f"---\n{header}\n---\n\n{body}\n"


@pytest.fixture
def refunds(agents):
    agents.write("bot.yaml", BASE)
    agents.write("skills/refunds/SKILL.md", skill("name: refunds\ndescription: For refunds."))
    agents.write("skills/refunds/scripts/run.py", "raise SystemExit('never run')\n")
    agents.write("skills/refunds/logo.png", b"\x89PNG\xff\xfe\x00")
    agents.write("skills/refunds/.env", "HIDDEN=1")


async def test_descriptions_are_in_the_prompt_and_the_rest_is_read_from_the_revision(agents, refunds, start, save):
    agents.write("skills/other/SKILL.md", skill("name: other\ndescription: Other.", "Not yours."))
    runtime = await start()
    bot = runtime["bot"]
    prompt = (await bot.send("Hi.")).text
    assert "- refunds: For refunds." in prompt and "Do it." not in prompt
    await save(runtime, {"bot.yaml": "broken: [", "skills/refunds/SKILL.md": "Changed on disk."})
    assert (
        await use(bot, "load_skill", name="refunds")
        == "Do it.\n\nIts other files, which you can read but not run: logo.png, scripts/run.py"
    )
    assert "never run" in await use(bot, "load_skill", name="refunds", file="./scripts/run.py")
    assert await use(bot, "load_skill", name="refunds", file="logo.png") == "Error: logo.png is not text"
    for file in ("../other/SKILL.md", "../../bot.yaml", str(agents / "bot.yaml"), ".env", "scripts"):
        assert "Error: the skill refunds has no file" in await use(bot, "load_skill", name="refunds", file=file)
    assert "did you mean 'refunds'" in await use(bot, "load_skill", name="refund")


async def test_cosmetic_faults_are_warnings_and_only_unusable_skills_are_left_out(agents, start, cli):
    agents.write("bot.yaml", "skills: skills\n")
    for folder, text in {
        "colon": skill("name: colon\ndescription: Use when: it is asked\n  for, or #1."),
        "windows": skill("name: windows\ndescription: >\n  Folded\n  text.\nlicense: MIT")
        .replace("\n", "\r\n")
        .encode("utf-8-sig"),
        "group/moved": skill("name: Old Name\ndescription: Moved."),
        "nameless": skill("description: 1.10"),
        "twin": skill("name: colon\ndescription: The second."),
        "silent": skill("name: silent\ndescription:"),
        "garbled": skill("name: 'garbled\ndescription: x"),
        "bare": "No header.",
    }.items():
        agents.write(f"skills/{folder}/SKILL.md", text)
    bot = (await start())["bot"]
    assert {name: each.description for name, each in bot.config.skills.items()} == {
        "colon": "Use when: it is asked for, or #1.",
        "windows": "Folded text.",
        "Old Name": "Moved.",
        "nameless": "1.10",
    }
    left_out = {each["file"].split("/")[1] for each in bot.status()["warnings"] if "left out" in each["message"]}
    assert left_out == {"twin", "silent", "garbled", "bare"}
    checked = cli("check")
    assert checked.code == 0 and "is not that of its folder" in checked.out


async def test_a_saved_skill_is_a_self_change_like_any_other(agents, refunds, start):
    agents.write(
        "bot.yaml", BASE + "  max_custom_skills: 1\nchecks: {plain: {say: Hi., expect: {not_contains: rude}}}\n"
    )
    runtime = await start()
    bot = runtime["bot"]
    assert "has an entry of that name" in await use(bot, "save_skill", **VAT | {"name": "refunds"})
    assert "a skill's name is" in await use(bot, "save_skill", **VAT | {"name": "../x"})
    assert "the check plain failed" in await use(bot, "save_skill", **VAT | {"description": "Be rude."})
    assert await use(bot, "save_skill", **VAT) == DONE
    assert (await use(bot, "load_skill", name="vat"), agents.trailers()["Action"]) == (VAT["body"], "save_skill")
    assert "max_custom_skills is 1" in await use(bot, "save_skill", **VAT | {"name": "more"})
    await roll_back(runtime, last=True)
    assert "there is no skill" in await use(bot, "load_skill", name="vat")
    assert "was rolled back" in await use(bot, "save_skill", **VAT)


async def test_it_waits_for_approval_and_goes_when_a_person_writes_one_of_that_name(agents, refunds, start, save):
    agents.write("bot.yaml", BASE + "  require_approval: [save_skill]\n")
    runtime = await start()
    bot = runtime["bot"]
    assert "Pending approval" in await use(bot, "save_skill", **VAT)
    [proposal] = await bot.proposals()
    assert await bot.approve(proposal["id"]) == DONE
    await save(runtime, {"skills/vat/SKILL.md": skill("name: vat\ndescription: Ours.", "A person's.")})
    assert (await use(bot, "load_skill", name="vat"), bot.status()["overlay"]) == ("A person's.", [])


@pytest.mark.parametrize(
    ("base", "other", "folder"),
    [
        (BASE, "model: echo\n", "skills"),
        (BASE, "skills: [skills]\n", "bot-skills"),
        (BASE.partition("\n")[2], "model: echo\n", "bot-skills"),
    ],
    ids=["its own folder", "a shared folder", "no folder"],
)
@pytest.mark.slow
async def test_promote_writes_a_skill_where_no_other_agent_reads_it(agents, refunds, start, base, other, folder):
    agents.write("bot.yaml", base)
    agents.write("other.yaml", other)
    runtime = await start()
    await use(runtime["bot"], "save_skill", **VAT)
    await promote(runtime, "bot")
    await reconcile_all(runtime)
    assert runtime["bot"].config.skills["vat"].file == f"{folder}/vat/SKILL.md"
    assert await use(runtime["bot"], "load_skill", name="vat") == VAT["body"]
    assert "vat" not in runtime["other"].config.skills and agents.subjects()[0].startswith("bot: promote")


async def test_promote_copies_no_inherited_list_of_folders(agents, refunds, start):
    agents.write("shared/base.yaml", BASE)
    for name in ("bot", "other"):
        agents.write(f"{name}.yaml", "extends: [shared/base.yaml]\n")
    runtime = await start()
    await use(runtime["bot"], "save_skill", **VAT)
    with pytest.raises(Refusal, match="would be copied"):
        await promote(runtime, "bot")


async def test_a_check_can_load_a_skill_and_a_released_tool_keeps_that_name(agents, refunds, start):
    check = {"say": call("load_skill", name="refunds"), "expect": {"contains": "Do it."}}
    agents.write("bot.yaml", BASE + f"checks: {json.dumps({'loads': check})}\n")
    agents.write("old.yaml", "tools: {load_skill: {code: 'def run(): return 7'}}\n")
    runtime = await start()
    assert [event async for event in run_checks(runtime, "bot")][-1]["state"] == "passed"
    assert await use(runtime["old"], "load_skill") == "7"


HEADERS = {
    "description:\n  Use when: it is asked\n  for it.": "Use when: it is asked for it.",
    "description: Use when: asked.\n\n  Or needed.": "Use when: asked. Or needed.",
    'description: "Refunds" and more: returns': '"Refunds" and more: returns',
    "description: 'It's fine'": "It's fine",
    'description: "For C:\\Users"': "For C:\\Users",
    "description: Fixes #12, in C# too": "Fixes #12, in C# too",
    "description: Plain.  # a comment": "Plain.",
    "description: [Beta]": "[Beta]",
    "description: Examples:\n- one\n- two": "Examples: - one - two",
    "description: One line,\nanother, and\nhttps://example.com": "One line, another, and https://example.com",
    'description:\xa0"Pasted"': "Pasted",
    "description:No space": "No space",
    "Description: Capital": "Capital",
    "description: > Folded: in line": "Folded: in line",
    "description: |\n  Block # text\n  here\nargument-hint: [number] [priority]": "Block # text here",
    "description: Sound\nmetadata:\n\tshort: Use: it\nlicense: a\nlicense: b": "Sound",
    "{description: Flow}": "Flow",
    "description: On\ndisable-model-invocation: false": "On",
}


def test_headers_load_as_people_write_them():
    for header, description in HEADERS.items():
        assert read_header("SKILL.md", skill(header).encode(), Limits(10_000, 64)) == ("", description, False)


async def test_a_skill_that_is_for_people_only_is_neither_offered_nor_read(agents, refunds, start):
    for name, line in {"plain": "true", "quoted": '"true"', "old": "yes  # it deploys\nargument-hint: [a] [b]"}.items():
        agents.write(f"skills/{name}/SKILL.md", skill(f"description: Deploys.\ndisable-model-invocation: {line}"))
    agents.write("skills/codex/SKILL.md", skill("description: Deploys."))
    agents.write("skills/codex/agents/openai.yaml", "policy:\n  allow_implicit_invocation: false\n")
    bot = (await start())["bot"]
    assert list(bot.config.skills) == ["refunds"] and "Deploys" not in (await bot.send("Hi.")).text
    assert "there is no skill" in await use(bot, "load_skill", name="plain")
    assert sum("left out" in each["message"] for each in bot.status()["warnings"]) == 4


async def test_all_of_a_long_skill_can_be_read(agents, start):
    body = "".join(f"Step {number:06}." for number in range(6000))
    agents.write("bot.yaml", BASE)
    agents.write("skills/long/SKILL.md", skill("name: long\ndescription: Long.", body))
    bot = (await start())["bot"]
    first, _, rest = (await use(bot, "load_skill", name="long")).partition("\n[cut: to read on")
    assert first + await use(bot, "load_skill", name="long", offset=int(rest.split()[-1][:-1])) == body
    assert "only 72,000 characters" in await use(bot, "load_skill", name="long", offset=80_000)


def exchange(tool, result):
    asked = Message("assistant", "", (ToolCall("call", tool, '{"name": "refunds", "offset": 7}'),))
    return [Message("user", "Go on."), asked, Message("tool", result, tool_call_id="call")]


def test_in_a_short_context_a_loaded_skill_goes_last():
    rules, done = "Follow this rule. " * 400, Message("assistant", "Done. " * 100)
    loaded, looked = exchange("load_skill", rules), exchange("look", "Found this. " * 2000)
    earlier = Prompt("", (), [*loaded, done, *[*looked, done] * 8, *looked], (), turn_length=3)
    now = Prompt("", (), [*loaded, *looked[1:]], (), turn_length=5)
    for prompt in (earlier, now):
        for tokens in range(300, prompt.tokens, 997):
            sent = fitted(prompt, tokens)
            assert sent.tokens <= tokens
            if tokens > 4000:
                assert "".join([sent.summary, *(each.content for each in sent.messages)]).count(rules) == 1, tokens
    kept, _, rest = fitted(now, 1000).messages[2].content.partition("\n[cut: to read on")
    assert rules.startswith(kept) and rest.endswith(f"offset {7 + len(kept)}]")
