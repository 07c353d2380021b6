"""A replay, a check and a case that are made of a user's conversation, with bound arguments and knowledge."""

import json

import pytest

from support.directory import call

BOT = """\
model: echo
knowledge: help
tools: {orders: {code: "def run(customer: int, email: str): return 'two orders'"}}
tool_rules: {orders: {bind: {customer: user.id, email: user.email}}}
evals: {table: {cases: evals/table.csv}}
"""


@pytest.mark.slow
def test_they_read_the_pages_that_are_tried_and_have_a_user_to_bind(agents, daemon):
    agents.write("bot.yaml", BOT)
    agents.write("help/returns.md", "# Returns\n\nYou have 30 days.\n")
    agents.write("evals/table.csv", "input,expected\nHello,Hi\n")
    running, ann = daemon(), {"user": "4471", "metadata": {"email": "ann@example.com"}}
    assert "30 days" in running.say("bot", call("search_knowledge", query="returns"), "page", **ann)
    assert "two orders" in running.say("bot", call("orders"), "bound", **ann)
    agents.write("help/returns.md", "# Returns\n\nYou have 14 days.\n")
    running.http.post("/api/agents/bot/reload").raise_for_status()

    for conversation, right in {"page": "14 days", "bound": "two orders"}.items():
        lines = running.http.post("/api/agents/bot/replay", json={"conversation": conversation}).text.splitlines()
        [_, turn] = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]
        assert right in turn["replayed"]["reply"]
        running.command("checks", "add", "bot", conversation, "--contains", right, check=True)
    assert "2 passed, 0 failed" in running.command("test", "bot").stdout
    assert "4471" not in agents.read("bot.yaml") and "ann@" not in agents.read("bot.yaml")
    assert "A child can't be named here" in running.command("replay", "bot.helper", "page").stderr

    refused = running.http.post("/api/agents/bot/evals/table/cases", json={"conversation": "bound", "equals": "Two."})
    assert refused.status_code == 400 and "can't hold the result of orders" in refused.text
