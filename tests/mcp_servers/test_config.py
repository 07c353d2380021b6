"""The `mcp_servers` section, as people write and paste it."""

import json

import pytest

from agentsd import Settings
from agentsd.errors import ConfigError
from agentsd.history.sources.opening import make_loader
from mcp_servers.kit import SECRET, base
from support.waiting import until


def load(text):
    return make_loader(Settings()).load("bot", {"bot.yaml": text.encode()}.get).base.mcp_servers


@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_pasted_json_loads(indent):
    local = {"type": "stdio", "command": "x", "args": ["-p", 80], "env": {"DEBUG": True}, "disabled": False}
    pasted = {
        "Local": local | {"autoApprove": [], "alwaysAllow": ["read"], "description": "Files"},
        "remote": {"type": "streamable-http", "serverUrl": "https://tools.example/mcp"},
    }
    found = load(json.dumps({"mcpServers": pasted}, indent=indent))
    assert (found["Local"].args, found["Local"].env) == (["-p", "80"], {"DEBUG": "true"})
    assert (found["remote"].transport, found["remote"].url) == ("http", "https://tools.example/mcp")


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({}, "either command or url"),
        ({"command": "x", "headers": {"A": "b"}}, "headers does not go with command"),
        ({"command": "x", "type": "sse"}, "sse does not go with command"),
        ({"url": "tools.example"}, "must begin with http"),
        ({"type": "local", "command": ["npx", "x"]}, "put its arguments in args"),
        ({"command": "x", "envFile": ".env"}, "envFile is not supported; name each variable"),
        ({"url": "https://tools.example", "oauth": {"clientId": "a"}}, "oauth is not supported; put a token"),
        ({"command": "x", "env": {"A": "${env:A}"}}, "a variable is written"),
        ({"command": "x", "excludeTools": ["a"], "disabledTools": ["b"]}, "either excludeTools or disabledTools"),
        ({"time": {"command": "x"}}, "holds servers itself"),
        ({"command": "x", "env": {"API_KEY": SECRET}}, "looks like a secret"),
        ({"command": "x", "args": ["--token", SECRET]}, "looks like a secret"),
        ({"command": "x", "args": [f"--api-key={SECRET}"]}, "looks like a secret"),
        ({"command": "x", "args": ["--header", f"Authorization: Bearer {SECRET}"]}, "looks like a secret"),
    ],
)
def test_a_faulty_server_is_refused_with_line_and_cause(server, cause):
    with pytest.raises(ConfigError, match=f"bot.yaml:5: .*{cause}") as caught:
        load(base(small=server))
    assert SECRET not in str(caught.value)


def test_check_warns_of_arguments_that_take_in_the_directory_or_the_state(agents, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTSD_STATE_DIR", str(tmp_path / "state"))
    (tmp_path / "link").symlink_to(agents.path)
    risky = [".", "--root=..", "../link", "overlays/bot.yaml", "../state", f"{agents.path}:/data", "type=bind,src=.."]
    harmless = ["-y", "./runbooks", "@scope/server", "https://tools.example/", "${UNSET_ROOT}/"]
    agents.write("bot.yaml", base(on={"command": "x", "args": risky + harmless}))
    done = cli("check")
    assert not done.code
    assert [it for it in risky + harmless if f"on: {it} takes in" in done.out + done.err] == risky


async def test_a_running_agent_warns_of_them_too(agents, start, program):
    agents.write("bot.yaml", base())
    runtime, events = await start(), []
    runtime.events.subscribe(events.append)
    agents.write("bot.yaml", base(files=program.config(".")))
    warnings = await until(lambda: [event.message for event in events if event.kind == "warning"])
    assert "mcp_servers.files: . takes in the agents directory" in warnings[0]


@pytest.mark.parametrize(
    ("pasted", "offered"),
    [
        ({"type": "local", "tools": ["*"]}, "abc"),
        ({"includeTools": ["a", "b"], "excludeTools": ["b"], "trust": False}, "a"),
        ({"transportType": "stdio", "disabledTools": ["a"], "alwaysAllow": []}, "bc"),
        ({"enabled_tools": ["a", "c"], "disabled_tools": ["c"], "enabled": True}, "a"),
    ],
    ids=["Copilot", "Gemini", "Cline", "Codex"],
)
def test_other_clients_lists_of_tools_mean_what_they_mean_there(pasted, offered):
    server = load(base(small={"command": "x", **pasted}))["small"]
    assert "".join(filter(server.allows, "abc")) == offered
    assert not server.disabled and not list(server.doubts())


def test_enabled_false_turns_a_server_off():
    assert load(base(small={"type": "remote", "url": "https://tools.example", "enabled": False}))["small"].disabled


def test_a_timeout_in_milliseconds_is_read_so_and_stays_as_it_was_written():
    for written, seconds in {60: 60, 3000: 3000, 3600: 3600, 7200: 7200, 5000: 5, 30000: 30, 600000: 600}.items():
        server = load(base(small={"command": "x", "timeout": written}))["small"]
        assert (server.timeout_seconds, server.written()["timeout"]) == (seconds, written)
    assert load(base(small={"command": "x", "tool_timeout_sec": 30000}))["small"].timeout_seconds == 30000


def test_check_warns_of_what_another_client_would_read_differently(agents, cli):
    doubtful = {"command": "x", "timeout": 30000, "args": ["$HOME/notes"], "env": {"A": "{env:A}", "B": "%APPDATA%"}}
    plain = {"command": "sh", "timeout": 3600, "args": ["-c", "exec server $HOME"], "env": {"PRICE": "$5 or 5%"}}
    agents.write("bot.yaml", base(on=doubtful, plain=plain, short={"command": "x", "timeout": 3000}) + "model: echo\n")
    done = cli("check")
    said = done.out + done.err
    assert not done.code and "plain" not in said
    assert "bot.yaml:5: mcp_servers.on: timeout: 30000 is read as 30 seconds" in said
    assert "timeout: 3000 is read as 3000 seconds" in said
    assert all(f"{where} is passed on as it is written" in said for where in ("args.0", "env.A", "env.B"))
