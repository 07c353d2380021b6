"""Tools from OpenAPI documents, called for real, and what is refused."""

import asyncio
import json

import pytest

from agentsd import AgentsdError, Settings
from agentsd.config.yaml_text.emit import to_yaml
from agentsd.errors import ConfigError
from agentsd.history.sources.opening import make_loader
from rest_apis.shop_api import shop_app
from support.daemon import TOKEN
from support.directory import use
from support.forge import Forge
from support.internals import roll_back, sync

OLD = """\
openapi: 3.0.3
info: {title: Shop, version: "1"}
paths:
  /orders/{id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: order
      parameters:
        - {name: tags, in: query, explode: false, schema: {type: array, items: {type: string}}}
        - {name: X-Trace, in: header, schema: {type: string}}
      responses: {200: {description: Fine.}}
    patch:
      operationId: change
      requestBody:
        content: {application/json: {schema: {allOf: [{$ref: "parts/change.yaml#/Change"}]}}}
components:
  parameters:
    Id: {name: id, in: path, required: true, schema: {type: integer, minimum: 0, exclusiveMinimum: true}}
"""
CHANGE = """\
Change:
  required: [id]
  properties: {id: {type: integer, readOnly: true}, note: {$ref: "#/Note"}, rush: {type: boolean, default: false}}
Note: {type: string, nullable: true}
"""


def file(operations, spec="apis/shop.yaml", more=""):
    return f"openapi:\n  shop:\n    spec: {spec}\n    base_url: ${{SHOP_URL}}\n    operations: {operations}\n{more}"


def old_files(bot=None, document=OLD):
    return {"bot.yaml": bot or file("[order, change]"), "apis/shop.yaml": document, "apis/parts/change.yaml": CHANGE}


def load(files):
    return make_loader(Settings()).load("bot", {path: text.encode() for path, text in files.items()}.get)


@pytest.mark.parametrize(("path", "dump"), [("apis/shop.json", json.dumps), ("apis/shop.yaml", to_yaml)])
async def test_fastapis_document_gives_tools_that_call_it(api, agents, start, provider, path, dump):
    agents.write(path, dump(json.loads(json.dumps(api.app.openapi()))))
    agents.write("bot.yaml", file("[order, create, change, tag, cancel, note]", path) + provider.model())
    bot = (await start())["bot"]
    assert bot.status()["tools"] == ["cancel", "change", "create", "note", "order", "tag"]
    found = await use(bot, "order", id="#W 1?", tags=["a&b=c", "é"], full="true", host="x")
    assert json.loads(found) == {"id": "#W 1?", "tags": ["a&b=c", "é"], "full": True}
    order = {"page_token": "p", "items": [{"sku": "a", "parts": [{"sku": "b"}]}]}
    status, _, body = (await use(bot, "create", **order)).partition(": ")
    assert (status, json.loads(body)) == ("HTTP 201 Created", order)
    assert await use(bot, "change", id=1, note="x") == '{"note":"x"}'
    assert await use(bot, "tag", id=1, body=["a"]) == '["a"]'
    assert await use(bot, "note", text="a&b") == '"a&b"'
    assert await use(bot, "cancel", id=1) == "HTTP 204 No Content: no content"
    assert await use(bot, "order", id="0") == 'Error: HTTP 404 Not Found: {"detail":"no such order"}'
    assert "id: must be of type integer" in await use(bot, "cancel", id="all")
    assert len(api.requests) == 7


@pytest.mark.slow
async def test_agentsds_own_document_gives_tools_that_call_it(agents, serve, save, monkeypatch):
    agents.write("bot.yaml", "instructions: Be terse.\n")
    server = await serve()
    document = (await server.http.get("/api/openapi.json")).json()
    await server.chat("Hello")
    every = [f"{method.upper()} {path}" for path, item in document["paths"].items() for method in item]
    operations = {f"t{number}": each for number, each in enumerate(every)}
    text = file(json.dumps(operations), "apis/own.json", "    headers: {Authorization: 'Bearer ${OWN_TOKEN}'}\n")
    tools = load({"bot.yaml": text, "apis/own.json": json.dumps(document)}).config.tools
    assert len(tools) == len(every) > 40

    (agents.path.parent / "token").write_text(TOKEN)
    text = text.replace("${SHOP_URL}", server.url).replace("OWN_TOKEN", f"file:{agents.path.parent}/token")
    await save(server.runtime, {"apis/own.json": json.dumps(document), "admin.yaml": text})
    admin, named = server.runtime["admin"], {each: name for name, each in operations.items()}
    assert json.loads(await use(admin, named["GET /api/agents/{name}"], name="bot"))["name"] == "bot"
    chat = {"model": "bot", "messages": [{"role": "user", "content": "Ping"}]}
    tool = named["POST /v1/chat/completions"]
    answer = await use(admin, tool, **({"body": chat} if tools[tool].body else chat))
    assert "Ping" in json.loads(answer)["choices"][0]["message"]["content"]


@pytest.mark.slow
async def test_a_document_in_3_0_with_references_and_an_edit_that_makes_a_call_stale(api, agents, start, save):
    files = old_files(file("[order, change]", more="tool_rules: {change: {approval: id > 5}}\n"))
    for path, text in files.items():
        agents.write(path, text)
    runtime = await start()
    bot = runtime["bot"]
    assert json.loads(await use(bot, "order", id="7", tags=["a", "b"]))["tags"] == ["a,b"]
    assert await use(bot, "change", id=1, note=None) == '{"note":null}'
    assert "Pending approval" in await use(bot, "change", id=6, rush=True)
    [waiting] = await bot.calls()
    await save(runtime, {"apis/shop.yaml": OLD.replace("patch:", "put:")})
    assert "edit tools" in agents.subjects()[0] and "put:" in agents.git("show", "HEAD:apis/shop.yaml")
    with pytest.raises(AgentsdError, match="its tool has changed"):
        await bot.approve_call(waiting["id"])
    assert len(api.requests) == 2
    await roll_back(runtime, to=waiting["commit"])
    assert await use(bot, "change", id=1, rush=True) == '{"rush":true}' and api.requests[-1].method == "PATCH"


@pytest.mark.slow
async def test_plan_shows_an_edit_of_the_document(api, tmp_path, start, cli):
    forge = Forge(tmp_path)
    forge.push(old_files())
    await sync(await start(tmp_path / "clone", follow=forge.url))
    forge.check_out("main")
    forge.person.write("apis/parts/change.yaml", CHANGE.replace("rush", "hurry"))
    done = await asyncio.to_thread(cli, "plan", "--dir", forge.person.path)
    assert done.code == 0 and "edit tools" in done.out and "hurry" in done.out


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("operationId: order", "operationId: orders", "order can't be a tool: .* no such operation.*orders"),
        ("operationId: change", "operationId: order", "2 operations have that id"),
        ("in: header,", "in: header, required: true,", "order can't be a tool: it needs the header X-Trace"),
        ("explode: false", "style: deepObject", "tags has the style deepObject"),
        ("items: {type: string}", "items: {type: object}", "tags is an object"),
        ("items: {type: string}", "items: {type: text}", "properties.tags.items.* is not valid"),
        ("application/json", "application/xml", "change can't be a tool: its body is application/xml"),
        ("parts/change.yaml", "https://example.com/change.yaml", "is not fetched"),
        ("parts/change.yaml", "../../change.yaml", "stays inside the agents directory"),
        ("#/Change", "#/Gone", "leads nowhere"),
        ("    Id: {", "    Id: {$ref: '#/components/parameters/Id', ", "go in a circle"),
        ("/orders/{id}", "/${HOME}/{id}", "not a plain path"),
        ("/orders/{id}", "/orders/{number}", "disagree about 'id'"),
        ("openapi: 3.0.3", "swagger: '2.0'", "is Swagger 2.0"),
        ("[order, change]", "['GET /orders/{id}']", "name its tool"),
        ("[order, change]", "[order]\ntools: {order: {code: 'def run(): pass'}}", "needed for tools.order"),
        ("[order, change]", "[]", "must list at least one"),
    ],
)
def test_what_cannot_be_expressed_is_refused_by_name(old, new, cause):
    with pytest.raises(ConfigError, match=cause):
        load({path: text.replace(old, new) for path, text in old_files().items()})


def test_an_upload_is_refused_at_its_line():
    files = {"bot.yaml": file("\n      - order\n      - upload"), "apis/shop.yaml": json.dumps(shop_app().openapi())}
    with pytest.raises(ConfigError, match="upload can't be a tool: its body is multipart/form-data") as refused:
        load(files)
    assert refused.value.line == 7
