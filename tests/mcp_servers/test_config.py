"""The `mcp_servers` section, as people write and paste it."""

import json

import pytest

from agentsd import Settings
from agentsd.changes.workspace import make_loader
from agentsd.errors import ConfigError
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
    runtime.host.events.subscribe(events.append)
    agents.write("bot.yaml", base(files=program.config(".")))
    warnings = await until(lambda: [event.message for event in events if event.kind == "warning"])
    assert "mcp_servers.files: . takes in the agents directory" in warnings[0]
