"""`extends`, instructions in parts, and `environments`."""

import jsonschema
import pytest
from ruamel.yaml import YAML

from agentsd import AgentProcess, Settings
from agentsd.config.json_schema.editor_schema import json_schema
from agentsd.errors import ConfigError, InvalidInput, Refusal
from agentsd.history.sources.opening import make_loader
from support.changing import rewritten
from support.directory import OPEN, modify
from support.internals import promote

EXTENDS = "extends: [shared/base.yaml]\n"
MAY_CHANGE = OPEN.replace("instructions: Be terse.\n", "")
STAGED = OPEN + "environments:\n  staging: {instructions: Be a test.}\n"


def load(own, shared="description: Shared.\n", env=None, **more):
    files = {"bot.yaml": own, "shared/base.yaml": shared, **more}
    return make_loader(Settings(env=env)).load("bot", lambda path: files[path].encode() if path in files else None)


@pytest.mark.parametrize(
    ("shared", "own", "merged"),
    [
        (
            "budget: {max_runs_per_day: 1, max_tokens_per_day: 2}",
            "budget: {max_runs_per_day: 3}",
            {"budget": {"max_runs_per_day": 3, "max_tokens_per_day": 2}},
        ),
        (
            "open_mode: {allowed_watch_paths: [a]}",
            "open_mode: {allowed_watch_paths: [b]}",
            {"open_mode": {"allowed_watch_paths": ["b"]}},
        ),
        ("budget: {max_runs_per_day: 1}", "budget:\n  # max_runs_per_day: 3", {"budget": {"max_runs_per_day": 1}}),
        ("budget: {max_runs_per_day: 1}", "budget: false", {}),
        (
            "tools: {a: {import: 'x:a', timeout: 1}, b: {import: 'x:b'}}",
            "tools: {a: {import: 'y:a'}, b: false}",
            {"tools": {"a": {"import": "y:a"}}},
        ),
        (
            "mcpServers: {s: {url: 'https://a.example', headers: {k: v}}}",
            "mcp_servers: {s: {url: 'https://b.example'}}",
            {"mcp_servers": {"s": {"url": "https://b.example"}}},
        ),
        (
            "model: {name: 'openai:a', api_key: '${K}'}",
            "model: openai:b",
            {"model": {"name": "openai:b", "api_key": "${K}"}},
        ),
        ("model: {name: 'openai:a', api_key: '${K}'}", "model: anthropic:b", {"model": "anthropic:b"}),
        (
            "model: {name: '${A:-openai:a}', api_key: '${K}'}",
            "model: ${A:-anthropic:b}",
            {"model": "${A:-anthropic:b}"},
        ),
        ("model: openai:a", "model: {temperature: 0}", {"model": {"name": "openai:a", "temperature": 0}}),
        ("instructions_file: gone.md", "instructions: Mine.", {"instructions": "Mine."}),
        (
            "description: 1.10",
            "instructions: [no, 'Two: 2', {file: shared/base.yaml}]",
            {"description": "1.10", "instructions": "no\n\nTwo: 2\n\ndescription: 1.10"},
        ),
    ],
)
@pytest.mark.slow
def test_how_files_merge(shared, own, merged):
    assert load(EXTENDS + own, shared).base.written() == merged
    if "false" not in own.partition("\n")[0].removeprefix("tools") or "tools" in own:
        jsonschema.validate(YAML(typ="safe").load(EXTENDS + own), json_schema())


def test_a_file_that_is_reached_twice_counts_the_first_time():
    files = {"a.yml/a.yaml": EXTENDS + "description: From a.\n", "b/b.yaml": EXTENDS}
    assert load("extends: [a.yml/a.yaml, b/b.yaml]\n", **files).base.description == "From a."


def test_an_environment_lies_over_every_file():
    shared = "environments: {staging: {description: Staged., conversation_max_messages: 1}}\n"
    own = EXTENDS + "description: Mine.\nenvironments: {staging: {conversation_max_messages: 2}}\n"
    assert load(own, shared).base.written() == {"description": "Mine."}
    assert load(own, shared, "staging").base.written() == {"description": "Staged.", "conversation_max_messages": 2}


@pytest.mark.parametrize(
    ("own", "shared", "error"),
    [
        (
            EXTENDS,
            "\nbudget:\n  max_runs_per_day: many\n",
            "shared/base.yaml:3: budget.max_runs_per_day: must be a whole",
        ),
        (EXTENDS + "model:\n  temperature: hot\n", "model: echo\n", "bot.yaml:3: model.temperature"),
        (EXTENDS, "\ntols: {}\n", "shared/base.yaml:2: unknown key 'tols'"),
        (
            EXTENDS,
            "\nextends: bot.yaml\n",
            "shared/base.yaml:2: extends: a cycle: bot.yaml extends shared/base.yaml extends bot.yaml",
        ),
        (
            "extends:\n  - shared/base.yaml\n  - gone.yaml\n",
            "model: echo\n",
            "bot.yaml:3: extends: gone.yaml does not exist",
        ),
        ("extends: [other.yaml]\n", "", "bot.yaml:1: extends: other.yaml is an agent of its own"),
        ("extends: [../up.yaml]\n", "", "bot.yaml:1: extends: must be a relative path"),
        ("extends: {a: b}\n", "", "bot.yaml:1: extends: must be a list of files"),
        (
            EXTENDS,
            "instructions:\n  - One.\n  - file: gone.md\n",
            "shared/base.yaml:3: instructions: gone.md does not exist",
        ),
        ("instructions:\n  - Note: be nice\n", "", "bot.yaml:2: instructions: a part is a text or `file: PATH`"),
        (
            "environments:\n  a:\n    extends: [x]\n",
            "",
            "bot.yaml:3: environments.a: an environment can't have extends",
        ),
        ("environments: [a]\n", "", "bot.yaml:1: environments: must be a mapping"),
        ("delegates: {bot: Me.}\n", "", "bot.yaml:1: delegates: an agent can't be its own"),
        ("delegates: {b: B.}\ntools: {ask_b: {import: 'a:b'}}\n", "", "bot.yaml:2: tools.ask_b: that name is needed"),
    ],
)
def test_an_error_names_the_file_and_line_of_the_value(own, shared, error):
    with pytest.raises(ConfigError) as raised:
        load(own, shared, **{"other.yaml": "model: echo\n"})
    assert str(raised.value).startswith(error)


def test_removing_what_is_not_inherited_is_a_warning():
    [warning] = load(EXTENDS + "tools:\n  refnud: false\n").warnings
    assert str(warning).startswith("bot.yaml:3: tools.refnud: false removes an inherited entry")


async def test_a_shared_edit_is_one_commit_that_each_agent_takes_or_rejects(agents, serve, save):
    agents.write("shared/base.yaml", "instructions: One.\n")
    for name in ("a", "b"):
        agents.write(f"{name}.yaml", EXTENDS)
    agents.write("c.yaml", EXTENDS + "tools: {ask_a: {code: 'def run(): pass'}}\n")
    server = await serve()
    runtime, before = server.runtime, agents.subjects()
    await save(runtime, {"shared/base.yaml": "instructions: Two.\ndelegates: {d: D.}\n"})
    assert agents.subjects() == ["edit shared/base.yaml", *before]
    await save(
        runtime,
        {
            "shared/base.yaml": "instructions: Three.\ntools: {ask_d: {code: 'def run(): pass'}}\n",
            "c.yaml": EXTENDS + "delegates: {d: D.}\n",
        },
    )
    assert [runtime[name].config.instructions for name in "abc"] == ["Three.", "Three.", "Two."]
    assert runtime["c"].status()["error"]["file"] == "shared/base.yaml"
    blamed = {each["field"]: each for each in (await server.http.get("/api/agents/b/blame")).json()}
    assert (blamed["instructions"]["file"], blamed["instructions"]["commit"]) == ("shared/base.yaml", agents.head())


def test_check_validates_every_environment(agents, cli):
    agents.write("bot.yaml", "model: echo\nenvironments:\n  a: {}\n  b:\n    gate: some\n")
    checked = cli("check")
    assert checked.code == 1 and "error: bot.yaml:5: in b: gate: must be" in checked.out


async def test_an_unknown_environment_is_refused_before_anything_changes(agents, start, cli):
    agents.write("bot.yaml", STAGED)
    with pytest.raises(InvalidInput, match="no agent has an environment 'stagign'; did you mean 'staging'"):
        await start(env="stagign")
    assert agents.git("for-each-ref") == ""
    assert "no agent has an environment" in cli("show", "bot", "--env", "prod").err


def test_commands_go_by_the_environment_that_the_directory_ran_in(agents, daemon, cli):
    agents.write("bot.yaml", STAGED)
    running = daemon("--env", "staging")
    assert running.status("bot")["env"] == "staging"
    for text in ("One.", "Two."):
        running.say("bot", modify(text))
    assert (
        "the environment staging in bot.yaml sets instructions, and would shadow it"
        in running.http.post("/api/agents/bot/promote").text
    )
    running.close()
    assert cli("rollback", "bot", "--last").code == 0
    assert cli("show", "bot", "--json").json()["instructions"] == "One."


async def test_promote_writes_only_the_agents_own_file_and_copies_no_shared_part(agents, start):
    shared = "instructions: [{file: tone.md}, Help.]\n"
    agents.write("shared/base.yaml", shared)
    agents.write("tone.md", "Be kind.\n")
    agents.write("bot.yaml", EXTENDS + MAY_CHANGE)
    agents.write("other.yaml", EXTENDS)
    runtime = await start()
    await rewritten(runtime["bot"], "Be kind.\n\nSell.")
    with pytest.raises(Refusal, match=r"tone\.md, shared with other, which would be copied"):
        await promote(runtime, "bot")
    await rewritten(runtime["bot"], "Sell.")
    await promote(runtime, "bot")
    assert agents.read("bot.yaml") == EXTENDS + MAY_CHANGE + "instructions: Sell.\n"
    assert (agents.read("shared/base.yaml"), runtime["other"].config.instructions) == (shared, "Be kind.\n\nHelp.")


async def test_a_program_can_extend_a_shared_file(agents):
    agents.write("shared/base.yaml", "model: {name: echo, timeout: 9}\nconversation_max_messages: 7\n")
    config = {"extends": ["shared/base.yaml"], "conversation_max_messages": 100}
    async with AgentProcess("bot", config, agents) as bot:
        assert (bot.config.model.timeout, bot.config.conversation_max_messages) == (9, 100)


@pytest.mark.parametrize(
    ("limit", "message"),
    [({"max_agent_files": 20}, "limit of 20 files"), ({"max_agent_bytes": 500}, "500 bytes in all")],
)
async def test_too_many_files_are_refused(agents, start, limit, message):
    agents.write("bot.yaml", "skills: [skills]\n")
    for number in range(30):
        agents.write(f"skills/a/{number}.md", "x" * 20)
    assert message in (await start(**limit))["bot"].status()["error"]["message"]
