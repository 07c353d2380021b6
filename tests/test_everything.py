"""Every kind of self-change at once, through a crash and a rollback."""

import json
import socket
import subprocess
import sys

import pytest

from agentsd.config.schema.tools import META_TOOL_NAMES
from support.directory import call
from support.provider import system_prompt, tool_names
from support.waiting import wait_for

SERVER = """
import socket, sys, uvicorn
from mcp.server import MCPServer

server = MCPServer("weather")

@server.tool()
def forecast() -> str:
    return "Rain."

config = uvicorn.Config(server.streamable_http_app(), log_level="error")
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
"""
BASE = """\
instructions: Be terse.
execution_mode: open
open_mode:
  allow_identity_change: true
  allow_tool_creation: true
  allow_mcp_connect: true
  allow_trigger_management: true
  allow_memory_management: true
  allow_process_spawn: true
  allowed_mcp_urls: [URL]
secrets: {pager: {value: "${PAGER_TOKEN}"}}
budget: {max_runs_per_day: 100}
mission: {objective: Keep the site up., evaluate_every: 1000}
"""


@pytest.fixture
def weather():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", SERVER, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            process.kill()


def test_all_changes_outlive_a_kill_and_one_rollback_clears_them(daemon, agents, provider, weather):
    agents.write("bot.yaml", provider.model() + BASE.replace("URL", weather))
    running = daemon(env={"PAGER_TOKEN": "pager-token-value"})

    def use(tool, **arguments):
        running.say("bot", call(tool, **arguments))
        return running.messages("bot")[-2]["content"]

    answers = [
        use("modify_instructions", new_instructions="Be kind."),
        use("create_tool", tool_name="double", tool_description="Twice.", python_code="def run(n: int): return 2 * n"),
        use("connect_mcp_server", server_name="weather", url=weather, transport="http"),
        use("add_trigger", trigger_type="webhook", trigger_id="ping"),
        use("add_trigger", trigger_type="cron", cron_expression="0 3 29 2 *", trigger_id="rare"),
        use("remove_trigger", trigger_id="rare"),
        use("spawn_process", process_name="scout", instructions="Look around."),
    ]
    assert [answer[:18] for answer in answers] == ["Rebuild successful"] * 7
    assert set(tool_names(provider.requests[0])) == META_TOOL_NAMES
    use("store_memory", content="The account is 4471.")
    said = running.messages("bot")

    running.kill()
    running.start()
    status = running.status("bot")
    assert status["overlay"] == [
        "instructions",
        "tools.double",
        "mcp_servers.weather",
        "triggers.ping",
        "processes.scout",
    ]
    assert (status["commit"], status["rebuild_count"], status["budget"]["runs"]["used"]) == (agents.head(), 7, 8)
    assert (use("double", n=21), use("forecast")) == ("42", "Rain.")
    assert system_prompt(provider.requests[-1]).startswith("Be kind.")
    assert running.say("bot.scout", "Hello") == "[Look around.] Hello"
    assert running.http.post("/hooks/bot/ping").status_code == 202
    wait_for(lambda: running.http.get("/api/agents/bot/conversations/trigger:ping").is_success)

    assert running.command("rollback", "bot").returncode == 0
    [status] = running.get("/api/agents")
    assert [status[key] for key in ("overlay", "tools", "mcp_servers", "triggers")] == [[], [], {}, {}]
    assert not (agents / "overlays/bot.yaml").exists()
    assert running.http.post("/hooks/bot/ping").status_code == 404
    assert running.post_chat("bot.scout", "Hello").status_code == 404
    assert [each["content"] for each in json.loads(use("search_memory", query="account"))] == ["The account is 4471."]
    assert system_prompt(provider.requests[-1]).startswith("Be terse.")
    assert set(tool_names(provider.requests[-1])) == META_TOOL_NAMES
    assert running.messages("bot")[: len(said)] == said
