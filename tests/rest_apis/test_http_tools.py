"""`http` tools against real servers: what the model is told, and where credentials go."""

import json
import logging
import socket

import pytest

from agentsd.errors import ConfigError
from rest_apis.test_openapi import file as openapi_file
from rest_apis.test_openapi import load, old_files
from support.crowd import Shop
from support.directory import call, use
from support.internals import run_checks, store_of
from support.waiting import until

ODD = """\
tools:
  order: {http: "GET ${SHOP_URL}/orders/{id}", description: Look up., headers: {X-Key: "${SHOP_KEY:-k}"}}
  read: {http: "GET ${SHOP_URL}/odd/{how}", description: Read., timeout: 0.5, headers: {X-Key: "${SHOP_KEY:-k}"}}
  write: {http: "POST ${SHOP_URL}/odd/{how}", description: Write., timeout: 0.5}
  away: {http: "GET ${SHOP_URL}/odd/away?to={to}", description: Go., headers: {X-Key: "${SHOP_KEY:-k}"}}
"""
ME = """\
tools:
  me: {http: "POST ${SHOP_URL}/me", description: Who., headers: {Authorization: "Bearer {user.access_token}"}}
"""


def ann(number):
    return {"id": "ann", "access_token": f"eyJ.ann/{number}.signed"}


@pytest.mark.slow
async def test_each_odd_answer_gives_a_clear_result_and_nothing_is_sent_twice(api, other_api, agents, start):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"  down: {{http: 'POST http://127.0.0.1:{closed.getsockname()[1]}/', description: Down.}}\n"
        agents.write("bot.yaml", ODD + down)
        bot = (await start(max_tool_result_chars=2000))["bot"]
        assert "down was not called: can't connect" in await use(bot, "down")
    for id in ("..", ".", "", "1/tags", "..\\me", "..;x"):
        assert "order was not called: id is part of a path" in await use(bot, "order", id=id)
    assert not api.requests
    for tool, how, told in [
        ("read", "slow", "Error: read timed out after 0.5 seconds; it only reads"),
        ("write", "slow", "its outcome is unknown"),
        ("write", "gateway", "its outcome is unknown: HTTP 504"),
        ("write", "moved", "a redirect to /orders/7, which is not followed"),
        ("read", "busy", "Error: HTTP 429 Too Many Requests (Retry-After: 30): later"),
        ("read", "pdf", "700 bytes of application/pdf"),
        ("read", "endless", "The response is cut here: it has at least"),
    ]:
        assert told in await use(bot, tool, how=how) and len(api.requests) == 1
        api.requests.clear()
    assert json.loads(await use(bot, "read", how="moved"))["id"] == "7" and api.headers("x-key") == ["k", "k"]
    assert "redirected more than 5 times" in await use(bot, "read", how="circle")
    assert "which is not followed" in await use(bot, "away", to=f"{other_api.url}/orders/1")
    assert not other_api.requests


@pytest.mark.slow
async def test_a_users_value_is_sent_and_never_shown(api, agents, serve, caplog):
    caplog.set_level(logging.INFO)
    agents.write("bot.yaml", ME)
    server = await serve()
    bot = server.runtime["bot"]
    for _ in range(2):
        assert "you are Bearer [secret]" in (await bot.send("/me {}", "a", user=ann(1))).text
    assert api.headers("authorization") == ["Bearer eyJ.ann/1.signed"] * 2 and api.headers("cookie") == [None] * 2
    assert "needs user.access_token" in (await bot.send("/me {}", "a", user="ann")).text
    broken = await bot.send("/me {}", "a", user={"id": "ann", "access_token": "a\r\nX-Admin: 1"})
    assert "must be one line of ASCII" in broken.text and len(api.requests) == 2
    made = await server.http.post(
        "/v1/user_tokens", json={"user": "ann", "metadata": {"access_token": "eyJ.ann/2.signed"}}
    )
    exported = await server.runtime.export_user("ann")
    assert made.is_success and exported["tokens"] and "eyJ" not in json.dumps(exported) + caplog.text
    assert api.url not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("asked", ["bot", "front"])
async def test_a_waiting_call_uses_her_newest_value_and_drops_it(api, agents, start, asked):
    agents.write("bot.yaml", ME + "tool_rules: {me: {approval: true}}\n")
    agents.write("front.yaml", "users: {}\ndelegates: {bot: Anything.}\n")
    agents.write("other.yaml", ME)
    runtime = await start()
    await runtime[asked].send("/me {}" if asked == "bot" else call("ask_bot", message="/me {}"), "a", user=ann(1))
    await runtime[asked].send("Hello", "b", user=ann(2))
    await runtime["other"].send("Hello", "c", user=ann(3))
    await runtime[asked].send("Hello", "d", user=ann(4) | {"id": "bob"})
    [waiting] = await runtime["bot"].calls()
    await runtime["bot"].approve_call(waiting["id"])
    assert api.headers("authorization") == ["Bearer eyJ.ann/2.signed"]
    stored = await store_of(runtime).calls.get(waiting["id"])
    assert stored.outcome == "ok" and "eyJ" not in repr(stored)


@pytest.mark.slow
async def test_a_confirmation_uses_the_value_that_comes_with_it(api, agents, start):
    agents.write("bot.yaml", ME + "tool_rules: {me: {approval: true, approver: user}}\n")
    bot = (await start())["bot"]
    [asked] = (await bot.send("/me {}", "a", user=ann(1))).waiting
    await bot.confirm(asked["id"], True, user=ann(2))
    assert api.headers("authorization") == ["Bearer eyJ.ann/2.signed"]


@pytest.mark.slow
async def test_lists_of_calls_show_only_the_id_and_the_shown_attributes(agents, serve):
    agents.write(
        "bot.yaml",
        "users: {show: [plan]}\n"
        "tools: {pay: {code: 'def run(who: str, plan: str, jwt: str, sum: int): return [jwt, len(jwt)]'}}\n"
        "tool_rules: {pay: {approval: true, bind: {who: user.id, plan: user.plan, jwt: user.access_token}}}\n",
    )
    server = await serve()
    await server.runtime["bot"].send(call("pay", sum=5), "a", user=ann(1) | {"plan": "gold"})
    listed = await server.http.get("/api/calls")
    assert listed.json()[0]["arguments"] == {"who": "ann", "plan": "gold", "jwt": "[hidden]", "sum": 5}
    await server.http.post(f"/api/calls/{listed.json()[0]['id']}/approve")
    decided = await server.http.get("/api/calls?decided=true")
    assert json.loads(decided.json()[0]["result"]) == ["[hidden]", 16] and "eyJ" not in listed.text + decided.text


@pytest.mark.slow
async def test_secrets_reach_it_a_check_does_not_and_an_overlay_cannot_add_one(api, agents, start, save, monkeypatch):
    monkeypatch.setenv("CODE", "open-sesame-7")
    more = (
        "secrets: {code: {value: '${CODE}', tools: [order]}}\n"
        "execution_mode: open\nopen_mode: {allow_tool_creation: true}\n"
        """checks: {dry: {say: ['/order {"id": "1"}'], expect: {contains: does not run in a rehearsal}}}\n"""
    )
    agents.write("bot.yaml", ODD + more)
    runtime = await start()
    bot = runtime["bot"]
    assert [each.get("state") async for each in run_checks(runtime, "bot")] == [None, "passed"] and not api.requests
    assert json.loads(await use(bot, "order", id="{{secret:code}}"))["id"] == "[secret]"
    assert api.requests[0].url.path == "/orders/open-sesame-7"
    await save(runtime, {"overlays/bot.yaml": f"tools: {{own: {{http: 'GET {api.url}/me', description: Mine.}}}}\n"})
    assert "own" not in bot.status()["tools"]
    spec = load({"bot.yaml": ODD + more, "overlays/bot.yaml": ME.replace("Authorization", "X-Name")})
    assert spec.without_outranked()[1] == {"tools.me": "only a person can set http"}


@pytest.mark.slow
@pytest.mark.parametrize("place", ["larger", "follow"])
async def test_a_new_key_reaches_both_sides_and_never_another_address(api, other_api, tmp_path, monkeypatch, place):
    for name in "ABC":
        monkeypatch.setenv(f"KEY_{name}", name)

    def bot(key, url=api.url):
        more = f"    headers: {{X-Key: '${{KEY_{key}}}'}}\nrollout: {{steps: [50]}}\n"
        return openapi_file("[order]", more=more).replace("${SHOP_URL}", url)

    async def sent():
        await shop.crowd(call("order", id=1), size=20)
        found = [{(it.url.path, it.headers["x-key"]) for it in each.requests} for each in (api, other_api)]
        api.requests.clear()
        other_api.requests.clear()
        return found

    shop, files = Shop(tmp_path, place), old_files(bot("A"))
    try:
        await shop.edit(files)
        await shop.edit({"apis/shop.yaml": files["apis/shop.yaml"].replace("/orders/", "/v2/")})
        await until(lambda: shop.bot.status()["rollout"])
        await shop.edit(bot("B"))
        assert await sent() == [{("/orders/1", "B"), ("/v2/1", "B")}, set()]
        await shop.edit(bot("C", other_api.url))
        await shop.restart()
        assert await sent() == [{("/orders/1", "B")}, {("/v2/1", "C")}]
    finally:
        await shop.close()


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        ("http: 'GET https://{shop}.example.com/'", "can't fill the host"),
        ("http: 'GET ${URL}{id}'", "can't fill the host"),
        ("http: 'GET ${URL}/?{key}=1'", "and not its name"),
        ("http: 'GET ${URL}/{user.token}'", "can't stand in a URL"),
        ("http: 'GET file:///orders'", "must begin with http"),
        ("http: '${URL}/orders'", "must look like"),
        ("http: 'GET ${URL}/{id}', headers: {X-Id: '{id}'}", "can't fill a header"),
        ("http: 'GET ${URL}/', headers: {X-Key: abcdefghij0123456789}", "looks like a secret"),
        ("http: 'GET ${URL}/{id}', parameters: {type: object}", "must have the property 'id'"),
        ("http: 'GET ${URL}/', parameters: {type: object, properties: {a: {type: int}}}", "is not valid"),
        ("code: 'def run(): pass', headers: {A: b}", "only for an http tool"),
        ("http: 'GET ${URL}/', headers: {A: '{user.jwt}'}}}\nusers: {show: [jwt]}\n#", "can't be shown"),
    ],
)
def test_a_request_that_cannot_be_made_safely_rejects_the_file(tool, cause):
    with pytest.raises(ConfigError, match=cause):
        load({"bot.yaml": f"tools: {{t: {{description: It., {tool}}}}}\n"})
