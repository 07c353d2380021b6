"""The commands, working on the files."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from agentsd import Runtime
from agentsd.cli.commands.init import STARTER
from support.daemon import agentsd
from support.directory import OPEN, modify

EXAMPLES = Path(__file__).parents[2] / "agents.d"


def say(agents, *messages):
    async def run():
        async with Runtime(agents.path) as runtime:
            return [(await runtime["bot"].send(message)).text for message in messages]

    return asyncio.run(run())


@pytest.fixture
def changed(agents):
    """An agent that has rewritten itself twice, with no daemon running."""
    agents.write("bot.yaml", "# Mine.\n" + OPEN)
    say(agents, modify("One."), modify("Two."))
    return agents


def test_init_writes_the_examples_and_they_pass_check(cli, agents):
    assert cli("init").code == 0
    files = [str(file.relative_to(STARTER)) for file in STARTER.rglob("*") if file.is_file()]
    line = "# yaml-language-server: $schema=agentsd.schema.json\n"
    for file in files:
        assert agents.read(file) == line * file.endswith(".yaml") + (EXAMPLES / file).read_text()
    assert json.loads(agents.read("agentsd.schema.json")) == cli("schema").json()
    assert cli("check", "--json").json() == {
        "ok": True,
        "agents": ["incident-bot", "support-bot"],
        "errors": [],
        "warnings": [],
        "packages": {},
    }


def test_init_overwrites_nothing(cli, agents):
    agents.write("prompts/support.md", "Mine.")
    assert "nothing was written" in cli("init").err
    assert agents.read("prompts/support.md") == "Mine."
    assert not (agents / "incident-bot.yaml").exists()


def test_the_examples_take_a_real_model_from_one_variable(cli, monkeypatch):
    monkeypatch.setenv("AGENTSD_MODEL", "openai:gpt-5-mini")
    assert {each["model"] for each in cli("status", "--dir", STARTER, "--json").json()} == {"openai:gpt-5-mini"}


def test_commands_that_only_look_leave_no_trace_and_import_little(agents):
    agents.write("bot.yaml", OPEN)
    program = """if True:
        import sys
        from agentsd.cli.main import app_for
        for command in ("--version", "status", "check", "log", "show bot", "diff bot", "schema", "--help"):
            app_for(command.split())(command.split(), standalone_mode=False)
            print(*sys.modules, file=sys.stderr)
    """
    ran = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True)
    for_version, *_, for_all, for_help = (set(line.split()) for line in ran.stderr.splitlines())
    libraries = {name.partition(".")[0] for name in for_all if name[0] != "_"} - {*sys.stdlib_module_names}
    assert libraries - {"sitecustomize", "usercustomize"} <= {
        *("agentsd", "agentsd_watcher", "cachetools", "cronsim", "ruamel", "typer", "annotated_doc", "shellingham"),
        *("pydantic", "pydantic_core", "annotated_types", "typing_extensions", "typing_inspection"),
    }
    assert (
        not {"asyncio", "ssl", "logging", "agentsd.agent", "agentsd.changes.pipeline", "agentsd.cli.commands.run"}
        & for_all
    )
    assert not {"agentsd.models.base", "agentsd.tools.tool", "agentsd.conversation.message"} & for_all
    assert "agentsd.config" not in for_version
    assert not {"langgraph", "langchain_core", "openai", "sqlalchemy", "fastapi"} & for_help  # It loads every command.
    assert [entry.name for entry in agents.path.iterdir()] == ["bot.yaml"]


def test_status_show_diff_and_log_tell_what_the_agent_changed(cli, changed):
    status = cli("status", "bot", "--json").json()
    assert (status["state"], status["commit"], status["rebuild_count"]) == ("stopped", changed.head(), 2)
    assert status["conversation_messages"] == 8
    assert cli("show", "bot", "--json").json()["instructions"] == "Two."
    assert "-instructions: Be terse.\n+instructions: Two." in cli("diff", "bot").out
    assert [(each["by"], each["serving"]) for each in cli("log", "bot", "--json").json()] == [
        ("agent", True),
        ("agent", False),
        ("person", False),
    ]
    assert "bot (agent)" in cli("log", "-n", 1).out


def test_status_of_a_broken_file_names_it_and_the_last_good_commit(cli, changed):
    changed.write("bot.yaml", "modle: echo\n")
    [status] = cli("status", "--json").json()
    assert (status["commit"], status["error"]["file"], status["error"]["line"]) == (changed.head(), "bot.yaml", 1)
    assert "did you mean 'model'" in cli("status").out
    assert "bot.yaml:1" in cli("show", "bot").err


@pytest.mark.slow
def test_rollback_promote_and_rename_need_no_daemon(cli, changed):
    assert cli("rollback", "bot", "--last", "--json").json()["commit"] == changed.head()
    assert cli("promote", "bot").code == 0
    assert changed.read("bot.yaml") == "# Mine.\n" + OPEN.replace("Be terse.", "One.")
    assert "nothing to roll back" in cli("rollback", "bot").out
    changed.write("bot.yaml", OPEN)
    assert cli("rename", "bot", "helper").code == 0
    assert [(s["name"], s["conversation_messages"]) for s in cli("status", "--json").json()] == [("helper", 8)]
    assert "bot: add agent" in cli("log", "helper").out
    assert changed.git("status", "--porcelain") == ""


def test_check_fails_on_errors_and_only_warns_of_the_rest(cli, agents):
    agents.write("keyed.yaml", "model:\n  name: openai:x\n  api_key: ${NOT_SET_HERE}\n")
    agents.write("My Bot.yaml", OPEN)
    done = cli("check")
    assert done.code == 0
    assert "warning: keyed.yaml:3: model.api_key: the variable NOT_SET_HERE is not set" in done.out
    assert "warning: My Bot.yaml: ignored" in done.out
    agents.write("bad.yaml", "model: gpt-5\n")
    agents.write("worse.yaml", "model: echo\nmodel: echo\n")
    done = cli("check", "--json")
    assert (done.code, [(e["file"], e["line"]) for e in done.json()["errors"]]) == (
        1,
        [("bad.yaml", 1), ("worse.yaml", 2)],
    )


@pytest.mark.parametrize("command", ["status", "show", "diff", "log", "rollback", "promote"])
@pytest.mark.slow
def test_an_unknown_agent_is_an_error_with_a_suggestion(cli, changed, command):
    done = cli(command, "bott")
    assert (done.code, done.out) == (1, "")
    assert "did you mean 'bot'" in done.err


def test_a_missing_directory_points_to_init(cli):
    assert "agentsd init" in cli("status", "--dir", "nowhere").err


def test_text_from_a_model_can_not_drive_the_terminal(cli, agents):
    agents.write("bot.yaml", OPEN)
    say(agents, modify("\x1b]0;title\x07\x1b[2J\u202e"))
    for command in ("show", "diff"):
        assert cli(command, "bot").out.replace("\n", "").isprintable()


@pytest.mark.slow
def test_chat_runs_the_agent_itself_and_keeps_the_conversation(agents):
    agents.write("bot.yaml", OPEN)
    assert "The last: Account 4471 \\x1b[2J" in agentsd("chat", "bot", input="Account 4471 \x1b[2J\n").stdout
    assert "I see 3 messages" in say(agents, "Which?")[0]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["windows line ends", "byte order mark", "utf-16"],
)
@pytest.mark.slow
def test_the_examples_saved_another_way_show_the_same(cli, agents, resave):
    for file in EXAMPLES.rglob("*"):
        if file.is_file():
            agents.write(file.relative_to(EXAMPLES), resave(file.read_text()))
    for name in (file.stem for file in EXAMPLES.glob("*.yaml")):
        assert cli("show", name, "--json").json() == cli("show", name, "--json", "--dir", EXAMPLES).json()


def test_a_command_commits_no_saved_edit_and_keeps_the_last_good_revision(cli, changed):
    changed.write("other.yaml", OPEN)
    changed.write("bot.yaml", OPEN + "tools: {gone: {import: 'no_such_module:tool'}}\n")
    assert cli("rollback", "bot").code == 0
    assert changed.git("status", "--porcelain").splitlines() == [" M bot.yaml", "?? other.yaml"]
    assert "Instructions: Be terse." in say(changed, "Hello")[0]


def test_promote_sees_the_other_agents_that_share_a_prompt(cli, agents):
    agents.write("shared.md", "Be terse.")
    for name in ("bot", "other"):
        agents.write(f"{name}.yaml", OPEN.replace("instructions: Be terse.", "instructions_file: shared.md"))
    say(agents, modify("One."))
    assert "also holds the instructions of other" in cli("promote", "bot").err


def test_the_wrong_directory_fails_and_is_left_as_it_was(cli, tmp_path):
    assert [cli(*words, "--dir", ".").code for words in (["check"], ["chat", "bot", "Hi"], ["promote", "bot"])] == [
        1
    ] * 3
    assert not (tmp_path / ".git").exists()
