"""A newcomer's ordinary mistakes, and the words that lead on from each."""

import pytest

from support.daemon import CHAT_TOKEN, TOKEN
from support.directory import call
from support.provider import Answer
from support.waiting import wait_for

REFUND = 'def refund(customer: str, amount: int) -> str:\n    """Pay back."""\n    return "done"\n'
TOOL = "model: echo\ntools: {refund: {file: 'tools/pay.py:refund'}}\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (TOOL + "tool_rules: {refund: {bind: {customer_id: user.id}}}", "error: bot.yaml:3: tool_rules.refund.bind"),
        (TOOL + "tool_rules: {refund: {approval: amount > 5}}", "0 errors"),
        ("rollout: {score_after: 5m}", "times are in seconds"),
        ("rollout: {steps: [0.1, 0.5]}", "write 10 for 10%"),
    ],
)
def test_check_names_the_mistake(cli, agents, text, said):
    agents.write("tools/pay.py", REFUND)
    agents.write("bot.yaml", text)
    assert said in cli("check").out


def test_a_command_inside_the_directory_says_so(cli, agents, monkeypatch):
    agents.write("bot.yaml", "model: echo\n")
    monkeypatch.chdir(agents.path)
    assert "you are inside agents.d" in cli("status").err


def test_a_command_inside_a_langgraph_project_names_the_flag(cli, tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    (project / "langgraph.json").write_text("{}")
    monkeypatch.chdir(project)
    assert "add `--dir .`" in cli("chat", "bot", "Hello").err


@pytest.mark.slow
def test_chat_tells_of_an_edit_that_is_rejected_while_it_runs(cli, agents, daemon, provider, monkeypatch):
    def break_the_file(body):
        agents.write("bot.yaml", "modle: echo\n")
        wait_for(lambda: running.status("bot")["error"])
        return Answer("Hello.")

    agents.write("bot.yaml", provider.model())
    provider.respond, running = break_the_file, daemon()
    monkeypatch.setenv("AGENTSD_TOKEN", TOKEN)
    done = cli("chat", "bot", "Hi", "--url", running.url)
    assert done.code == 0 and done.err.count("rejected bot.yaml:1") == 1 and "(still serving " in done.err


async def test_a_call_that_lacks_an_argument_waits_for_nobody(agents, start):
    agents.write("tools/pay.py", REFUND)
    agents.write("bot.yaml", TOOL + "tool_rules: {refund: {approval: true}}")
    bot = (await start())["bot"]
    assert "amount: is required" in (await bot.send(call("refund", customer="c-1"))).text
    assert not bot.status()["calls"]


def test_reports_tell_of_a_held_edit_and_how_to_get_back(cli, agents, daemon, monkeypatch):
    monkeypatch.setenv("AGENTSD_TOKEN", TOKEN)
    base = "model: echo\nrollout: {}\ninstructions: "
    agents.write("bot.yaml", base + "Be kind.")
    running = daemon()

    def save(text):
        agents.write("bot.yaml", base + text)
        running.http.post("/api/agents/bot/reload").raise_for_status()

    assert "roll back with `--to`" in cli("rollback", "bot").out
    save("Be rude.")
    assert cli("rollout", "abort", "bot").code == 0
    for command in ("show", "blame"):
        assert "`agentsd rollback bot --to " in cli(command, "bot").err
    save("Be rude. Be brief.")
    wait_for(lambda: "the aborted edit is in its candidate" in running.output)

    headers = {"Authorization": f"Bearer {CHAT_TOKEN}", "X-Conversation-Id": "b1"}
    body = {"model": "bot", "messages": [{"role": "user", "content": "Hello."}]}
    running.http.post("/v1/chat/completions", json=body, headers=headers).raise_for_status()
    assert "did you mean 'chat:b1'" in cli("conversations", "show", "bot", "b1").err


def test_check_and_status_name_a_file_that_was_meant_as_an_agent(agents, cli):
    for name in ("bot.yaml", "porter.agent", "notepad.yaml.txt", "notes.txt"):
        agents.write(name, "model: echo\n")
    for command in ("check", "status"):
        done = cli(command, "--dir", agents.path)
        assert "porter.agent" in done.out and "promptise" in done.out, done
        assert "notepad.yaml.txt" in done.out and "notes.txt" not in done.out
