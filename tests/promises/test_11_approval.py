"""Promise 11: a call under a rule never runs without its approval, and an approved one runs once or says why not."""

import pytest

from agentsd import AgentsdError, Runtime
from support.directory import call
from support.internals import reconcile_all
from support.waiting import until
from users.shop import refunds

TOOL = """
def wipe(account: int, dry_run: bool = False) -> str:
    with open("refunds.log", "a") as log:
        print(account, dry_run, file=log)
    return "done"
"""


def write(agents, more=""):
    agents.write("tools/wipe.py", TOOL)
    rule = "tool_rules: {wipe: {approval: 'not dry_run and account in [1, 42]'}}\n"
    agents.write("bot.yaml", f"tools: {{wipe: {{file: 'tools/wipe.py:wipe'}}}}\n{rule}{more}")


async def test_a_call_waits_however_it_is_spelt_and_then_runs_once_across_a_restart(agents):
    write(agents)
    async with Runtime(agents.path) as runtime:
        for arguments in ({"account": "42", "dry_run": "false"}, {"account": 42.0, "dry_run": "no"}, {"account": 42}):
            assert "Pending approval" in (await runtime["bot"].send(call("wipe", **arguments), user="ann")).text
        await runtime["bot"].send(call("wipe", account="42", dry_run="true"), user="ann")
        [waiting] = await runtime["bot"].calls()
        assert (waiting["arguments"], refunds()) == ({"account": 42, "dry_run": False}, ["42 True"])
    async with Runtime(agents.path) as runtime:
        await runtime["bot"].approve_call(waiting["id"])
        with pytest.raises(AgentsdError, match="approved already"):
            await runtime["bot"].approve_call(waiting["id"])
    assert refunds() == ["42 True", "42 False"]


@pytest.mark.slow
async def test_an_approved_call_waits_for_the_budget_and_says_so(agents, serve):
    write(agents, "budget: {per_user: {max_tool_calls_per_day: 1}}\n")
    server = await serve()
    await server.chat(call("wipe", account=42), user="ann")
    await server.chat(call("wipe", account=7), user="ann")
    [waiting] = await server.runtime["bot"].calls()
    [note] = (await server.http.post(f"/api/calls/{waiting['id']}/approve")).json()["notes"]
    [listed] = (await server.http.get("/api/calls?decided=true")).json()
    assert "max_tool_calls_per_day (1)" in listed["blocked"] and listed["blocked"] in note
    assert (listed["state"], listed["outcome"], refunds()) == ("approved", None, ["7 False"])

    write(agents, "budget: {per_user: {max_tool_calls_per_day: 2}}\n")
    await reconcile_all(server.runtime)
    await until(lambda: refunds() == ["7 False", "42 False"])
