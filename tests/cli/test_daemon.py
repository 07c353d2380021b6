"""`agentsd run` as a process, and the commands beside it."""

import os
import pty
import re
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.daemon import AGENTSD, TOKEN, agentsd
from support.directory import OPEN, Directory, modify
from support.plain_install import variables_of_a_plain_install
from support.provider import Answer
from support.waiting import wait_for


@pytest.fixture(autouse=True)
def token(clean_machine, monkeypatch):
    monkeypatch.setenv("AGENTSD_TOKEN", TOKEN)


@pytest.mark.slow
def test_each_change_gets_one_line_and_the_commands_talk_to_the_daemon(daemon, agents, cli):
    agents.write("bot.yaml", OPEN)
    running = daemon()
    assert f"commits  go to the checked-out branch of {agents.path}" in running.output
    assert f"state    {agents.path}/.git/agentsd/root" in running.output

    agents.write("bot.yaml", OPEN.replace("terse", "brief"))
    wait_for(lambda: running.status("bot")["reload_count"])
    assert cli("chat", "bot", modify("Be kind."), "-c", "Zürich", "--json").json()["commit"] == agents.head()
    agents.write("bot.yaml", "modle: echo\n")
    wait_for(lambda: running.status("bot")["error"])
    assert cli("status", "--json").json() == [running.status("bot")]
    shown = cli("show", "bot", "--json")
    assert (shown.json()["instructions"], "last good revision" in shown.err) == ("Be kind.", True)
    assert cli("diff", "bot", "--json").json()["changes"][0]["live"] == "Be kind."
    assert "mend the files" in cli("promote", "bot").err
    assert cli("rollback", "bot").code == 0
    assert "Instructions: Be brief." in cli("chat", "bot", "Hello", "-c", "Zürich").out

    assert running.stop() == 0
    assert re.findall(r"^\d\d:\d\d:\d\d bot: ([a-z-]+): (.*) \(", running.output, re.MULTILINE) == [
        ("start", "add agent"),
        ("reload", "edit instructions"),
        ("self-change", "rewrite own instructions"),
        ("rejected", "bot.yaml:1: unknown key 'modle'; did you mean 'model'?"),
        ("rollback", "roll back to the base file"),
    ]


@pytest.mark.slow
def test_after_a_broken_file_and_a_kill_the_last_good_revision_serves(daemon, agents):
    agents.write("bot.yaml", OPEN)
    running = daemon()
    running.say("bot", modify("Be kind."))
    good, said = agents.head(), running.messages("bot")
    agents.write("bot.yaml", OPEN + "\tmodel: echo\n")
    running.kill()
    running.start()
    status = running.status("bot")
    assert (status["commit"], status["error"]["file"], status["error"]["line"]) == (good, "bot.yaml", 5)
    assert running.messages("bot") == said
    assert "Instructions: Be kind." in running.say("bot", "Hello")


@pytest.mark.slow
def test_status_names_failing_turns_and_misnamed_files_and_show_can_leave_out_defaults(daemon, agents, provider, cli):
    agents.write("bot.yaml", provider.model())
    agents.write("fine.yaml", "instructions: Be fine.\nbudget: {max_runs_per_day: 5}\n")
    agents.write("My-Bot.yaml", OPEN)

    def says_what_the_files_hold():
        assert "My-Bot.yaml: ignored: a base file is NAME.yaml" in cli("status").out
        assert "My-Bot.yaml" not in cli("status", "fine").out
        assert cli("show", "fine", "--no-defaults").out == "instructions: Be fine.\nbudget:\n  max_runs_per_day: 5\n"
        assert "execution_mode:" in cli("show", "fine").out

    says_what_the_files_hold()
    assert "No daemon is running yet" in cli("status").out
    daemon()
    says_what_the_files_hold()
    provider.script.append(Answer(status=400))
    assert cli("chat", "bot", "Hello").code == 1
    assert re.search(r"^bot: its last turn failed, at .*400", wait_for(lambda: _if_failing(cli)), re.MULTILINE)
    assert "failed" not in cli("status", "fine").out
    assert cli("chat", "bot", "Hello again").code == 0
    wait_for(lambda: not _if_failing(cli))


@pytest.mark.slow
def test_a_dry_run_shows_a_rollback_or_a_promotion_and_makes_neither(daemon, agents, cli):
    agents.write("bot.yaml", OPEN)
    assert "needs a daemon" in cli("rollback", "bot", "--dry-run").err
    daemon().say("bot", modify("Be kind."))
    serving = agents.head()
    assert "-instructions: Be kind.\n+instructions: Be terse." in cli("rollback", "bot", "--dry-run").out
    assert "+instructions: Be kind." in cli("promote", "bot", "--dry-run", "--json").json()["diff"]
    assert (agents.head(), agents.git("status", "--porcelain")) == (serving, "")
    assert cli("calls", "list").out == cli("calls").out == "No call waits.\n"


def _if_failing(cli):
    shown = cli("status").out
    return "failed" in shown and shown


def test_sigterm_lets_a_running_turn_finish(daemon, agents, provider):
    agents.write("bot.yaml", provider.model())
    running, release = daemon(), threading.Event()
    provider.script.append(Answer("Finished.", wait=release))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(running.say, "bot", "Hello")
        wait_for(lambda: provider.requests)
        running.process.send_signal(signal.SIGTERM)
        wait_for(lambda: "stopping" in running.output)
        release.set()
        assert reply.result() == "Finished."
    assert running.process.wait(60) == 0


def test_a_second_daemon_is_refused_and_so_is_a_wrong_token(daemon, agents, cli, monkeypatch):
    agents.write("bot.yaml", OPEN)
    running = daemon()
    assert f"pid {running.process.pid}" in cli("run").err
    monkeypatch.setenv("AGENTSD_TOKEN", "another")
    assert "refused the token" in cli("status").err
    monkeypatch.delenv("AGENTSD_TOKEN")
    assert "set it here too" in cli("status").err


def test_a_port_that_is_taken_is_named(agents):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = agentsd("run", "--port", taken.getsockname()[1])
    assert done.returncode == 1
    assert "Address already in use; see --host and --port" in done.stderr


def test_tools_are_imported_from_the_directory_and_see_its_env_file(daemon, agents):
    agents.write("mine.py", "import os\n\ndef region():\n    'The region.'\n    return os.environ['REGION']\n")
    agents.write(".env", "REGION=north\n")
    agents.write("bot.yaml", "tools:\n  region: {import: 'mine:region'}\n")
    assert daemon("--no-commit-edits").say("bot", "/region").endswith("The last: north")
    assert agents.git("log", "main", check=False) == ""
    assert not (agents / "__pycache__").exists()


def test_the_prompt_shows_the_history_and_marks_a_change(daemon, agents):
    agents.write("bot.yaml", OPEN)
    daemon().say("bot", "Said earlier")
    keyboard, terminal = pty.openpty()
    with subprocess.Popen([*AGENTSD, "chat", "bot"], stdin=terminal, stdout=subprocess.PIPE, text=True) as chat:
        os.write(keyboard, f"{modify('Be kind.')}\n\x04".encode())
        shown = chat.communicate(timeout=60)[0]
    for descriptor in (keyboard, terminal):
        os.close(descriptor)
    assert re.search("> Said earlier.*Rebuild successful.*the configuration changed", shown, re.DOTALL)
    assert chat.returncode == 0


@pytest.mark.slow
def test_the_prompt_sends_a_proposals_chat_its_history(daemon, agents, provider):
    agents.write("bot.yaml", provider.model())
    running = daemon()
    made = running.http.post("/api/agents/bot/proposals", json={"instructions": "Be fair.", "reason": "It had none."})
    keyboard, terminal = pty.openpty()
    command = [*AGENTSD, "chat", "bot", "--proposal", made.json()["proposal"]]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, text=True) as chat:
        os.write(keyboard, b"one\n")
        chat.stdout.readline(), chat.stdout.readline()  # the heading, and the reply
        running.say("bot", "Hello", "hers", user="ann")
        running.http.delete("/api/users/ann").raise_for_status()  # The daemon now knows as little as another node.
        os.write(keyboard, b"two\n\x04")
        chat.communicate(timeout=60)
    for descriptor in (keyboard, terminal):
        os.close(descriptor)
    assert [each["content"] for each in provider.requests[-1]["messages"] if each["role"] == "user"] == ["one", "two"]


def test_the_demo_runs_the_whole_loop_without_any_extra_whatever_the_users_settings(tmp_path):
    settings = {"AGENTSD_MODEL": "openai:gpt-5-mini", "AGENTSD_STATE_DIR": str(tmp_path / "mine")}
    done = agentsd("demo", env=settings | variables_of_a_plain_install(tmp_path / "site"))
    assert done.returncode == 0, done.stderr
    steps = re.findall(r"serving (\w+); conversation whole: (\d+) messages, from .*4471", done.stdout)
    assert len({commit for commit, _ in steps}) == 8
    assert re.findall(r"checkout is (SEV\d)", done.stdout) == ["SEV3", "SEV1", "SEV3"]
    assert "the check names-the-severity failed" in done.stdout
    assert re.findall(r"bot> (In your cart.*|Pay .*|Charged .*)", done.stdout) == [
        "In your cart: tea, at $4 each.",
        "In your cart: tea, milk, at $5 each.",
        "Pay $10?",
        "Charged $10.",
        "In your cart: jam, at $9 each.",
    ]
    assert [int(count) for _, count in steps] == sorted(int(count) for _, count in steps)
    assert not (tmp_path / "mine").exists()


@pytest.mark.slow
def test_a_command_typed_while_the_daemon_starts_works_and_so_does_the_daemon(daemon, agents):
    agents.write("bot.yaml", OPEN)
    with ThreadPoolExecutor() as pool:
        chat = pool.submit(agentsd, "chat", "bot", "Hello")
        running = daemon(cold=True)
        assert chat.result().returncode == 0, chat.result().stderr
    assert len(running.messages("bot")) == 2


async def test_a_state_directory_is_kept_out_of_git_and_serves_one_directory(start, agents, tmp_path):
    agents.write("bot.yaml", OPEN)
    await start(state_dir=agents / "state")
    assert agents.git("status", "--porcelain") == ""
    with pytest.raises(RuntimeError, match="each directory needs its own"):
        await start(Directory(tmp_path / "other"), state_dir=agents / "state")
