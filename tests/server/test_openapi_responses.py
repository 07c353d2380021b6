"""Every operation's real answers, held to the schemas of the OpenAPI description."""

import asyncio
import base64
import json
import re
import threading

import pytest
from jsonschema import Draft202012Validator, FormatChecker, validators

from agentsd.config.schema import ProcessConfig
from evals.desk import Desk
from support.directory import OPEN, call, modify
from support.forge import Forge
from support.internals import reconcile_all
from support.provider import Answer
from support.waiting import until

BOT = """\
instructions: Be terse.
execution_mode: open
open_mode: {allow_identity_change: true, allow_memory_management: true}
knowledge: [pages]
delegates: {careful: Anything.}
budget: {max_runs_per_day: 100, per_user: {max_runs_per_day: 50}}
mission: {objective: Help., evaluate_every: 1000}
triggers:
  rare: {type: cron, cron_expression: 0 3 29 2 *, message: Wake up.}
  hook: {type: webhook}
  news: {type: event, topic: news}
checks:
  terse: {say: [Hello], expect: {contains: terse}}
gate: none
"""
SHOP = """\
users: {}
memory: {scope: user}
execution_mode: open
open_mode: {allow_memory_management: true}
conversation_summary: true
conversation_max_messages: 4
tools: {refund: {file: "shop.py:refund"}}
tool_rules: {refund: {approval: true}}
"""
PAGE = """\
tools: {refund: {file: "shop.py:refund"}}
tool_rules: {refund: {approval: true, approver: user, show: true}}
client_tools: [go]
handoff: true
"""
TRIED = "rollout: {score_after: 0}\nmcp_servers: {gone: {command: 'false'}}\n"
PNG = "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()

CLUSTER = {"GET /api/nodes"}
# Every other field must be in some answer, so no list stays empty and no schema declares what is never sent.
ASKS = """
    from langgraph.func import entrypoint
    from langgraph.types import interrupt

    @entrypoint()
    def graph(text: str, store):
        store.put(("said",), text, {})
        return [interrupt("Sure?"), interrupt("Really?")]
"""
NOT_BROUGHT_ABOUT = {"McpServerStatus.warnings", "Suspension.outage"}


class Witness:
    """Checks each answer that a client gets against the description, and notes what it has seen."""

    def __init__(self, document):
        self.components = closed(document["components"])
        self.operations = {
            f"{method.upper()} {path}": each
            for path, item in document["paths"].items()
            for method, each in item.items()
        }
        self.seen_responses, self.seen_fields = set(), set()
        self.validator = validators.extend(Draft202012Validator, {"$ref": self.follow})

    @classmethod
    async def of(cls, server):
        witness = cls((await server.http.get("/api/openapi.json")).json())
        witness.watch(server)
        return witness

    def watch(self, server):
        server.http.event_hooks["response"].append(self.check)

    async def check(self, response):
        await response.aread()
        asked = f"{response.request.method} {response.request.url.path}"
        [route] = [each for each in self.operations if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", each), asked)]
        operation = self.operations[route]
        assert set(response.request.url.params) <= {each["name"] for each in operation.get("parameters", ())}
        described = operation["responses"][str(response.status_code) if response.is_success else "default"]
        assert ("X-Total-Count" in response.headers) == ("X-Total-Count" in described.get("headers", ())), route
        media_type = response.headers["Content-Type"].partition(";")[0]
        schema = described["content"][media_type].get("schema", {}) | {"components": self.components}
        for body in bodies(response, media_type):
            errors = list(self.validator(schema, format_checker=FormatChecker()).iter_errors(body))
            assert not errors, (
                route,
                [f"{e.json_path}: {e.message}" for each in errors for e in each.context or [each]],
            )
            if response.is_success and body:
                self.seen_responses.add(route)

    def follow(self, validator, ref, instance, schema):
        name = ref.rpartition("/")[2]
        errors = list(validator.descend(instance, self.components["schemas"][name]))
        if not errors and isinstance(instance, dict):
            self.seen_fields |= {f"{name}.{field}" for field in instance}
        yield from errors

    def unseen_fields(self):
        """The configuration's sections are left out, since their schemas come from the models that are sent."""
        sections = ProcessConfig.model_json_schema()["$defs"]
        ours = {name: each for name, each in self.components["schemas"].items() if name not in sections}
        return {
            f"{name}.{field}" for name, each in ours.items() for field in each.get("properties", ())
        } - self.seen_fields


def closed(schema):
    """A schema in which a field that is not declared is an error."""
    if isinstance(schema, list):
        return [*map(closed, schema)]
    if not isinstance(schema, dict):
        return schema
    closing = {"additionalProperties": False} if "properties" in schema else {}
    return closing | {key: closed(value) for key, value in schema.items()}


def bodies(response, media_type):
    if media_type == "text/event-stream":
        return [json.loads(data) for data in re.findall(r"^data: (?!\[DONE\])(.*)", response.text, re.MULTILINE)]
    return [response.json() if media_type == "application/json" else response.text]


async def ask(server, route, body=None, **options):
    """The answer to a request that must succeed, parsed if it is JSON."""
    answer = await server.http.request(*route.split(), json=body, **options)
    assert answer.is_success, (route, answer.text)
    return answer.json() if answer.headers["Content-Type"] == "application/json" else answer


async def say(server, agent, text, conversation="default", **more):
    answer = await server.chat(text, conversation, model=agent, **more)
    assert answer.is_success, answer.text
    return answer


async def learn(server, agents, provider):
    desk, path = Desk(provider), "/api/agents/learner"
    for name, text in desk.files("Be brief.").items():
        agents.write(name.replace("bot.", "learner."), text)
    await reconcile_all(server.runtime)
    first, release = agents.head(), threading.Event()
    provider.script.append(Answer(wait=release))
    asyncio.get_running_loop().call_later(1.2, release.set)  # A run that takes a second tells of its progress.
    desk.edits.append("knows 1-99")
    await ask(server, f"POST {path}/improve", {})
    [proposal] = await ask(server, "GET /api/proposals?agent=learner")
    await ask(server, f"POST /api/proposals/{proposal['id']}/approve", {})
    await ask(server, f"GET {path}/commits/HEAD")
    agents.write("newer.yaml", "model: echo")
    for agent in (path, "/api/agents/newer"):
        await ask(server, f"POST {agent}/test", {"against": first})
    await say(server, "learner", "Hello")
    await ask(server, f"POST {path}/evals/quiz/cases", {"conversation": "default"})
    await ask(server, f"GET {path}/evals")


async def test_every_answer_fits_its_schema(agents, serve, provider, tmp_path):
    files = {
        "bot.yaml": BOT,
        "pages/a.md": "One.",
        "careful.yaml": OPEN + "  require_approval: true\n",
        "shop.yaml": provider.model() + SHOP,
        "shop.py": "def refund(amount: int) -> str:\n    'Pay back.'\n    return 'paid'\n",
        "tried.yaml": TRIED,
        "page.yaml": PAGE,
        "team.yaml": provider.model() + "users: {shared: true}",
        "asks.yaml": "graph: asks/main.py:graph",
        "asks/main.py": ASKS,
        "Bad Name.yaml": "",
    }
    for name, text in files.items():
        agents.write(name, text)
    server = await serve()
    witness = await Witness.of(server)
    await change_an_agent(server, agents)
    await read_conversations(server)
    await decide_proposals(server)
    await edit_words(server)
    await learn(server, agents, provider)
    await serve_a_user(server, provider)
    await serve_a_page(server)
    await roll_out(server, agents)
    await run_the_daemon(server, agents)

    forge = Forge(tmp_path)
    commit = forge.push({"bot.yaml": OPEN})
    following = await serve(directory=tmp_path / "clone", follow=forge.url)
    witness.watch(following)
    for route in ("POST /api/sync", "GET /api/sync", "POST /hooks/git", f"GET /api/revisions/{commit}"):
        await ask(following, route)
    await ask(following, "GET /api/agents")

    assert set(witness.operations) - witness.seen_responses == CLUSTER
    assert {each for each in witness.unseen_fields() if not each.startswith("Node")} == NOT_BROUGHT_ABOUT


@pytest.mark.slow
async def test_a_clusters_answers_fit_their_schemas(serve, postgres, tmp_path):
    forge = Forge(tmp_path)
    forge.push({"bot.yaml": OPEN + "budget: {max_runs_per_day: 9}\nenvironments: {live: {}}\n"})
    server = await serve(follow=forge.url, database_url=postgres.new_database(), env="live")
    witness = await Witness.of(server)
    await say(server, "bot", "Hello", user="ann")
    for path in ("nodes", "agents", "agents/bot/activity", "agents/bot/conversations", "users", "events"):
        await ask(server, f"GET /api/{path}")
    assert witness.seen_responses >= CLUSTER
    assert [each for each in witness.unseen_fields() if each.startswith("Node")] == []


async def change_an_agent(server, agents):
    agents.write("pages/a.md", "Two.")
    await ask(server, "POST /api/agents/bot/reload")
    await ask(server, f"GET /api/agents/bot/commits/{agents.head()}")
    reply = await say(server, "bot", modify("Be kind."))
    await ask(server, "POST /v1/feedback", {"id": reply.json()["id"], "score": 0, "comment": "Too kind."})
    await until(lambda: server.runtime["bot"].status()["overlay_commits"])
    for part in (
        "sides",
        "config",
        "diff",
        "fields",
        "knowledge",
        "log",
        "commits",
        "blame",
        "stats",
        "stats/by-change",
    ):
        await ask(server, f"GET /api/agents/bot/{part}")
    await ask(server, "POST /api/agents/bot/suspend")
    await ask(server, "GET /api/agents/bot")
    await server.chat("Anyone there?", "refused")
    await ask(server, "GET /api/agents/bot/unanswered")
    await ask(server, "POST /api/agents/bot/resume")
    await ask(server, "POST /api/agents/bot/test")
    await ask(server, "POST /api/agents/bot/replay", {"conversation": "default"})
    await ask(server, "POST /api/agents/bot/bisect", {"check": "terse"})
    await ask(server, "POST /api/agents/bot/rollback", {"dry_run": True})
    await ask(server, "POST /api/agents/bot/promote", {"dry_run": True})
    await ask(server, "POST /api/agents/bot/promote")
    await ask(server, "POST /api/agents/bot/rollback")


async def read_conversations(server):
    await say(server, "bot", call("store_memory", content="The account is 4471.", tags=["accounts"]))
    await say(server, "bot", call("ask_careful", message="Hello"))
    await say(server, "bot", "Streamed", stream=True, stream_options={"include_usage": True})
    await ask(server, "GET /api/agents/bot/conversations/default")
    await ask(server, "GET /api/agents/bot/conversations/new?allow_empty=true")
    await ask(server, "GET /api/agents/bot/conversations?query=account")
    for path in ("log", "conversations", "conversations/search?query=account", "conversations/export"):
        await ask(server, f"GET /api/{path}")
    await ask(server, "GET /api/agents/bot/activity")
    [memory] = await ask(server, "GET /api/agents/bot/memories")
    await ask(server, f"DELETE /api/agents/bot/memories/{memory['id']}")
    await ask(server, "POST /api/agents/bot/stop", {"conversation": "default"})
    await ask(server, "DELETE /api/agents/bot/conversations/default")


async def decide_proposals(server):
    for decision in ("reject", "approve"):
        await say(server, "careful", modify(f"Always {decision}."))
        [proposal] = await ask(server, "GET /api/proposals")
        await ask(server, f"POST /api/proposals/{proposal['id']}/{decision}")
    await ask(server, "GET /api/proposals?decided=true")
    await ask(server, "POST /api/agents/careful/rename", {"name": "wary"})


async def edit_words(server):
    draft = {"files": {"pages/a.md": "Three."}}
    await ask(server, "GET /api/agents/bot/files")
    await ask(server, "GET /api/agents/bot/files/instructions")
    await ask(server, "POST /api/agents/bot/draft/chat", draft | {"messages": [{"role": "user", "content": "Hi"}]})
    await ask(server, "POST /api/agents/bot/draft/check", draft)
    made = await ask(server, "POST /api/agents/bot/proposals", draft | {"reason": "It is three."})
    await ask(server, "GET /api/proposals")
    await ask(server, f"GET /api/agents/bot/proposals/{made['proposal']}/reach")
    await ask(server, f"POST /api/proposals/{made['proposal']}/reject")


async def serve_a_user(server, provider):
    provider.script.append(Answer(status=400))
    assert (await server.chat("Hello", None, model="shop")).is_error
    await ask(server, "GET /api/failing")

    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": PNG}}]}
    brought = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Yes?"}]
    provider.script.append(Answer("<think>Hm.</think>It is a", finish="length"))
    await say(server, "shop", [*brought, image], "edited", user="ann", headers={"Idempotency-Key": "first"})
    reply = await say(server, "shop", [*brought, {"role": "user", "content": "Never mind."}], "edited", user="ann")
    await ask(server, "POST /v1/feedback", {"id": reply.json()["id"], "score": 1, "user": "ann"})
    page = await ask(server, "GET /api/agents/shop/conversations/edited")
    await ask(server, f"GET /api/agents/shop/images/{page['messages'][2]['images'][0]['digest']}")

    await say(server, "shop", call("store_memory", content="She likes tea."), user="ann")
    for decision in ("reject", "approve"):
        await say(server, "shop", call("refund", amount=5), user="ann")
        [waiting] = await ask(server, "GET /api/calls")
        await ask(server, f"POST /api/calls/{waiting['id']}/{decision}")

    async def is_summarised():
        return (await ask(server, "GET /api/agents/shop/conversations/default"))["summary"]

    await until(is_summarised)
    for user, text in (("bob", "A zebra."), ("ann", "Hello"), ("ann", "A giraffe.")):
        await say(server, "team", text, user=user)
    provider.script.append(Answer("It was a zebra."))
    await say(server, "team", "What did he see?", user="ann")
    await ask(server, "DELETE /api/users/bob")
    await ask(server, "GET /api/agents/team/conversations/default")
    await say(server, "asks", "Hello", user="ann")
    await ask(server, "GET /api/agents/asks/conversations/default")
    await say(server, "asks", "Again", user="ann", stream=True)
    for path in ("calls?decided=true", "agents/shop/memories", "users", "users/ann?brief=true", "users/ann"):
        await ask(server, f"GET /api/{path}")
    await ask(server, "DELETE /api/users/ann")


async def serve_a_page(server):
    path, where = "/v1/agents/page", {"conversation": "c"}
    await ask(server, "POST /v1/user_tokens", {"user": "eve"})
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": PNG}}]}
    await say(server, "page", [image], "c", user="eve")
    for stream in (False, True):
        await say(server, "page", "/go", "c", user="eve", stream=stream, tools=[{"function": {"name": "go"}}])
        await say(server, "page", call("refund", amount=5), "c", user="eve", stream=stream)
    [waiting] = (await ask(server, f"GET {path}/conversations/c?user=eve"))["waiting"]
    await ask(server, f"POST /v1/calls/{waiting['id']}", {"approved": True, "user": "eve"})
    await ask(server, "POST /api/agents/page/take_over", where)
    await ask(server, "POST /api/agents/page/reply", {**where, "text": "Hello"})
    for stream in (False, True):
        await say(server, "page", "Hello", "c", user="eve", stream=stream)
    messages = [{"role": "user", "content": "Hi", "parts": [{"type": "text", "text": "Hi"}]}]
    await ask(server, f"POST {path}/ai-sdk", {"id": "c", "messages": messages, "user": "eve"})
    await ask(server, f"POST {path}/ag-ui", {"threadId": "c", "messages": messages, "user": "eve"})
    for method in ("tools/list", "unknown"):
        message = {"jsonrpc": "2.0", "id": 1, "method": method}
        await server.http.post("/mcp", json=message, headers={"Accept": "application/json, text/event-stream"})
    for each in ("?user=eve", "/c?user=eve", "/c?user=eve&format=ag-ui"):
        await ask(server, f"GET {path}/conversations{each}")
    for each in ("handoffs", "agents/page/conversations/c", "users/eve"):
        await ask(server, f"GET /api/{each}")
    await ask(server, "POST /api/agents/page/hand_back", where)
    await ask(server, f"POST {path}/stop", {**where, "user": "eve"})
    await ask(server, f"DELETE {path}/conversations/c?user=eve")


async def roll_out(server, agents):
    async def is_scored():
        return (await ask(server, "GET /api/agents/tried/rollout"))["timeline"]

    agents.write("tried.yaml", TRIED + "instructions: Be kind.\n")
    await ask(server, "POST /api/agents/tried/reload")
    await say(server, "tried", "Hello")
    await ask(server, "GET /api/agents/tried/conversations/default")
    await ask(server, "GET /api/conversations/export")
    await until(is_scored)
    await ask(server, f"GET /api/revisions/{agents.head()}")
    await ask(server, "POST /api/agents/tried/rollout/abort")
    await ask(server, "GET /api/agents/tried/rollout")
    await ask(server, "GET /api/agents/tried")
    agents.write("tried.yaml", TRIED + "instructions: Be brief.\n")
    await ask(server, "POST /api/agents/tried/reload")
    await ask(server, "POST /api/agents/tried/rollout/finish")


async def run_the_daemon(server, agents):
    await ask(server, "POST /hooks/bot/hook", {"alert": "disk"})
    await ask(server, "POST /hooks/bot/hook", headers={"X-GitHub-Event": "ping"})
    await ask(server, "POST /api/events/news", "Rain.")
    await ask(server, "POST /api/tokens", {"name": "bob", "role": "viewer", "agents": ["bot"]})
    await ask(server, "GET /api/tokens")
    await ask(server, "DELETE /api/tokens/bob")
    await ask(server, "POST /api/session")
    await ask(server, "POST /api/sign_out")
    agents.write("broken.yaml", "instuctions: Oops.\n")
    assert (await server.http.post("/api/agents/broken/reload")).is_error
    for path in ("healthz", "readyz", "metrics", "v1/models", "v1/models/bot"):
        await ask(server, f"GET /{path}")
    for path in ("me", "openapi.json", "agents", "events?limit=1000", "ignored", "revisions/unknown"):
        await ask(server, f"GET /api/{path}")
