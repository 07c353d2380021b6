"""Named tokens, and what each role may do."""

import re

import pytest

from agentsd.server import openapi
from agentsd.server.routing import route
from support.directory import OPEN, modify
from support.internals import routes_of

OPEN_PATHS = ("/", "/console/{name:path}", "/healthz", "/readyz", "/hooks/git", "/hooks/{agent}/{trigger}")
OPEN_PATHS += ("/console/sign_in", "/console/sign_in/begin", "/console/sign_in/finish")


def may(role, method, path):
    """The manual's table of roles, written without the server's."""
    if role in ("chat", "user"):
        return path.startswith(("/v1/", "/mcp")) and (role, path) != ("user", "/v1/user_tokens")
    reads = method == "GET" and path != "/api/tokens" and not path.startswith("/v1/agents/")
    reads = reads or path in ("/api/session", "/api/sign_out")
    decides = path.endswith(("/approve", "/reject", "/take_over", "/reply", "/hand_back"))
    edits = path.endswith(("/draft/chat", "/draft/check", "{name}/proposals", "{proposal}/reject"))
    return role == "admin" or reads or (role == "approver" and decides) or (role == "editor" and edits)


async def token_of(server, name, role, agents=None):
    made = await server.http.post("/api/tokens", json={"name": name, "role": role, "agents": agents})
    return {"Authorization": f"Bearer {made.raise_for_status().json()['token']}"}


async def test_every_route_with_every_role(agents, serve):
    agents.write("bot.yaml", OPEN)
    server = await serve()
    routes = routes_of(server.runtime)
    assert {path for (_, path), roles in routes.items() if not roles} == {*OPEN_PATHS}
    tokens = {role: await token_of(server, role, role) for role in ("chat", "viewer", "editor", "approver", "admin")}
    made = await server.http.post("/v1/user_tokens", json={"user": "ann"})
    tokens["user"] = {"Authorization": f"Bearer {made.json()['token']}"}
    limited = await token_of(server, "limited", "admin", ["bot"])
    for method, path in routes:
        if path in OPEN_PATHS:
            continue
        url = re.sub(r"\{.*?\}", "nothing", path)

        async def status(headers):
            return (await server.http.request(method, url, headers=headers)).status_code  # noqa: B023

        assert await status({"Authorization": "Bearer agd_unknown"}) == 401, path
        for role, headers in tokens.items():
            answer = await status(headers)
            assert answer != 500 and (answer not in (401, 403)) == may(role, method, path), (role, method, path)
        if "{name}" in path or re.match("/api/(tokens|users|sync|nodes|revisions|events/)|/metrics", path):
            assert await status(limited) == 403, path


@pytest.mark.parametrize("declare", [lambda app: route(app, "GET /api/new"), lambda app: app.get("/api/new")])
async def test_a_route_without_roles_is_closed(agents, serve, monkeypatch, declare):
    async def handler() -> str:
        return "open"

    monkeypatch.setattr(openapi, "add_routes", lambda app: declare(app)(handler))
    assert (await (await serve()).http.get("/api/new")).status_code == 403


async def test_the_role_is_checked_before_the_body_is_read(agents, serve):
    server = await serve(max_request_bytes=1000)
    viewer = await token_of(server, "viewer", "viewer")
    assert (await server.http.post("/api/tokens", content="x" * 2000)).status_code == 413
    assert (await server.http.post("/api/tokens", content="x" * 2000, headers=viewer)).status_code == 403


async def test_a_limited_token_sees_and_decides_only_its_agents(agents, serve):
    for name in ("bot", "other"):
        agents.write(f"{name}.yaml", OPEN + "tool_rules: {modify_instructions: {approval: true}}\n")
    server = await serve()
    for name in ("bot", "other"):
        await server.runtime[name].send(modify("New."))
    limited = await token_of(server, "limited", "admin", ["bot"])
    for path in ("/api/agents", "/api/calls", "/api/events", "/v1/models"):
        assert '"other"' in (await server.http.get(path)).text
        seen = (await server.http.get(path, headers=limited)).text
        assert '"bot"' in seen and '"other"' not in seen
    [call] = await server.runtime["other"].calls()
    assert (await server.http.post(f"/api/calls/{call['id']}/approve", headers=limited)).status_code == 404
    assert (await server.chat("Hi", model="other", headers=limited)).status_code == 403
    await server.runtime.rename("bot", "renamed")
    assert (await server.chat("Hi", model="renamed", headers=limited)).status_code == 200


async def test_the_record_names_the_holder_and_revoking_ends_the_consoles_passes(agents, serve):
    agents.write("bot.yaml", OPEN)
    server = await serve()
    await server.chat(modify("New."))
    token = await token_of(server, "night-shift", "admin")
    session = {"Authorization": f"Bearer {(await server.http.post('/api/session', headers=token)).json()['token']}"}
    await server.http.post("/api/agents/bot/rollback", json={"by": "anyone"}, headers=session)
    assert agents.trailers()["Requested-By"] == "night-shift"
    assert token["Authorization"][7:] not in (await server.http.get("/api/tokens")).text
    await server.http.delete("/api/tokens/night-shift")
    assert [(await server.http.get("/api/agents", headers=each)).status_code for each in (token, session)] == [401, 401]


def test_tokens_are_made_without_a_daemon(agents, cli):
    agents.write("bot.yaml", OPEN)
    assert cli("tokens", "create", "ci", "--role", "viewer", "--agents", "bot").out.splitlines()[-1].startswith("agd_")
    assert "revoke it first" in cli("tokens", "create", "ci", "--role", "admin").err
    assert [(each["role"], each["agents"]) for each in cli("tokens", "list", "--json").json()] == [("viewer", ["bot"])]
    assert not cli("tokens", "revoke", "ci").code and cli("tokens", "revoke", "ci").code == 1
