"""No backup holds a secret that a waiting call, a user's token, a graph's state or its store has."""

import gzip
import json
from pathlib import Path

import pytest

from graphs.conftest import project, run  # noqa: F401
from rest_apis.conftest import api  # noqa: F401
from support.internals import store_of
from support.waiting import until
from web.shop import Customer

pytestmark = pytest.mark.slow
FILE = Path("backup.tar.gz")
ME = """\
users: {}
tools: {me: {http: "POST ${SHOP_URL}/me", description: Who., headers: {Authorization: "Bearer {user.token}"}}}
"""
KEEPER = """
import os

class State(MessagesState):
    kept: list

async def keep(state, config, store):
    user = config["configurable"]["langgraph_auth_user"]
    earlier = await store.aget(("keys",), "k")
    hers = [*(earlier.value["hers"] if earlier else ()), user["token"]]
    await store.aput(("keys",), "k", {"key": os.environ["SHOP_TOKEN"], "hers": hers})
    kept = state.get("kept") or ["socks", os.environ["SHOP_CODE"], user["token"]]
    return {"kept": kept, "messages": [AIMessage(f"{kept[0]} {len(kept[1])}")]}

graph = StateGraph(State).add_node(keep).add_edge("__start__", "keep").compile()
"""


def ann(number):
    return {"id": "ann", "token": f"eyJ.ann-{number}.signed"}


async def test_after_a_restore_a_waiting_call_runs_with_her_next_value(api, agents, serve, start, command):  # noqa: F811
    agents.write("bot.yaml", ME + "tool_rules: {me: {approval: true}}\n")
    server = await serve()
    await server.runtime["bot"].send("/me {}", "a", user=ann(1))
    await server.runtime["bot"].send("Hello", "a", user=ann(2))
    await Customer.named(server, "ann", metadata={"token": ann(3)["token"]})
    await command("backup", FILE, "--dir", agents.path)
    assert b"eyJ.ann" not in gzip.decompress(FILE.read_bytes())

    await server.runtime.stop()
    await command("restore", FILE, "--force", "--dir", agents.path)
    bot = (runtime := await start())["bot"]
    [waiting] = await bot.calls()
    await bot.approve_call(waiting["id"])
    assert "her next message" in (await store_of(runtime).calls.get(waiting["id"])).blocked
    await bot.send("Well?", "b", user=ann(4))
    await until(lambda: api.headers("authorization"))
    assert api.headers("authorization") == ["Bearer eyJ.ann-4.signed"]


async def test_a_graphs_secrets_stay_with_the_graph(api, run, start, command, monkeypatch):  # noqa: F811
    monkeypatch.setenv("SHOP_CODE", "hush-open-sesame")  # Only its use in the file makes it a secret.
    monkeypatch.setenv("SHOP_TOKEN", "hush-value-123")
    shop = await run(KEEPER, yaml=ME + "secrets: {code: {value: '${SHOP_CODE}', tools: [me]}}\n")
    assert await shop.say("Hi", user=ann(1)) == await shop.say("Again", user=ann(3)) == "socks 16"
    monkeypatch.delenv("SHOP_CODE")  # A command may lack the daemon's variables.
    here = ("--dir", shop.agents.path)
    await command("backup", FILE, *here)
    printed = await command("conversations", "show", "bot", "default", "--json", *here)
    assert printed.json()["state"] == await shop.state() == {"kept": ["socks", "[secret]", "[secret]"]}
    copies = json.dumps(await shop.bot.export_user("ann")).encode() + gzip.decompress(FILE.read_bytes())
    assert b"hush-" not in copies and b"eyJ.ann" not in copies

    monkeypatch.setenv("SHOP_CODE", "hush-open-sesame")
    await shop.runtime.stop()
    await command("restore", FILE, "--force", *here)
    assert (await (await start())["bot"].send("Hi", user=ann(2))).text == f"socks {len('[secret]')}"


async def test_a_call_that_is_bound_to_the_secret_is_restored_as_rejected(api, agents, start, command):  # noqa: F811
    tools = ME.replace("tools: {", "tools: {pay: {code: 'def run(jwt: str): return 1'}, ")
    agents.write("bot.yaml", tools + "tool_rules: {pay: {approval: true, bind: {jwt: user.token}}}\n")
    runtime = await start()
    await runtime["bot"].send("/pay {}", "a", user=ann(1))
    [waiting] = await runtime["bot"].calls()
    await runtime.stop()
    await command("backup", FILE, "--dir", agents.path)
    assert b"eyJ.ann" not in gzip.decompress(FILE.read_bytes())
    await command("restore", FILE, "--force", "--dir", agents.path)
    restored = await store_of(await start()).calls.get(waiting["id"])
    assert (restored.state, restored.by) == ("rejected", "a backup")
