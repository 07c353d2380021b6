"""What the console relies on the server for."""

import pytest

from agentsd.server.tokens import issue_pass, sign_in_link
from support.daemon import CHAT_TOKEN, TOKEN
from support.directory import OPEN, modify
from support.waiting import until


@pytest.fixture
async def server(agents, serve):
    agents.write("bot.yaml", OPEN)
    return await serve()


async def ask(server, token, request):
    return await server.http.request(*request.split(), headers={"Authorization": f"Bearer {token}"})


async def test_the_files_are_public_and_carry_a_strict_policy(server):
    for path in ("/", "/console/main.js", "/console/parts/dom.js", "/console/icon.svg"):
        response = await ask(server, "wrong", f"GET {path}")
        assert response.status_code == 200
        policy = dict(part.split(" ", 1) for part in response.headers["Content-Security-Policy"].split("; "))
        assert policy["default-src"] == policy["frame-ancestors"] == policy["form-action"] == "'none'"
        assert policy["script-src"] == policy["style-src"] == policy["connect-src"] == "'self'"
        assert response.headers["X-Content-Type-Options"] == "nosniff"
    for name in ("..%2Fguard.py", "parts/..%2Fmain.js", "parts", "vendor/README.md"):
        assert (await ask(server, "wrong", f"GET /console/{name}")).status_code == 404


async def test_a_link_buys_a_pass_and_nothing_else(server):
    link = sign_in_link(server.url, TOKEN)
    code = link.partition("#code=")[2]
    assert TOKEN not in link
    for request in ("GET /api/agents", "POST /api/agents/bot/suspend", "GET /v1/models", "GET /metrics"):
        assert (await ask(server, code, request)).status_code == 401
    response = await ask(server, code, "POST /api/session")
    assert "set-cookie" not in response.headers
    assert TOKEN not in response.text
    given = response.json()["token"]
    assert (await ask(server, given, "GET /api/agents")).status_code == 200
    assert (await ask(server, given, "POST /api/session")).status_code == 401


async def test_expired_and_foreign_passes_and_the_chat_token_are_refused(server):
    expired = issue_pass(TOKEN, "link", until=1)
    prolonged = f"99999999999.{expired.partition('.')[2]}"
    for code in (expired, prolonged, issue_pass(CHAT_TOKEN, "link")):
        assert (await ask(server, code, "POST /api/session")).status_code == 401
    assert (await ask(server, issue_pass(TOKEN, "session", until=1), "GET /api/agents")).status_code == 401
    assert (await ask(server, CHAT_TOKEN, "POST /api/session")).status_code == 403


async def test_a_dry_run_changes_nothing(server, agents):
    await server.chat(modify("Be kind."))

    def state():
        files = {file: file.read_bytes() for file in agents.path.glob("*.yaml")}
        return agents.git("for-each-ref"), agents.git("status", "--short"), files, server.runtime["bot"].status()

    before = state()
    for action, added in (("rollback", "Be terse."), ("promote", "Be kind.")):
        preview = (await server.http.post(f"/api/agents/bot/{action}", json={"dry_run": True})).json()
        assert f"+instructions: {added}" in preview["diff"]
        assert (preview["changed"], preview["commit"]) == (False, agents.head())
        assert state() == before


async def test_a_rejected_line_is_quoted_unless_it_may_hold_a_secret(server, agents):
    async def rejected(key, value):
        agents.write("bot.yaml", f"{OPEN}{key}: {value}\n")
        await until(lambda: key in str(server.runtime["bot"].status()["error"]))
        return await server.http.get("/api/agents/bot")

    assert (await rejected("colour", "blue")).json()["error_line"] == "colour: blue"
    secret = "sk-ant-api03-" + "a1B2c3D4" * 6
    agents.write("bot.yaml", f"{OPEN}api_key: {secret}\n")
    await until(lambda: "colour" not in str(server.runtime["bot"].status()["error"]))
    response = await server.http.get("/api/agents/bot")
    assert response.json()["error"]
    assert response.json()["error_line"] is None
    assert secret not in response.text
