"""Three nodes act as one daemon. Starting them takes seconds, so one test takes them through every step."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster.nodes import Traffic, rewrite, said, side_by_side
from support.postgres import PASSWORD
from support.provider import Answer
from support.waiting import wait_for

TRIGGERS = "triggers:\n  hook: {type: webhook, secret: '${HOOK_SECRET:-hush}', message: Look.}\n"
BEAT = "  beat: {type: cron, cron_expression: '* * * * * *', message: Tick.}\n"


@pytest.mark.timeout(280)
def test_three_nodes_act_as_one(cluster):
    files = {
        "bot.yaml": cluster.base(allow_memory_management=True),
        "capped.yaml": cluster.base(max_rebuilds=4),
        "careful.yaml": cluster.base(require_approval=True),
        "thrifty.yaml": cluster.base(more="budget: {max_runs_per_day: 4}\n"),
        "woken.yaml": cluster.base(more=TRIGGERS),
    }
    nodes = cluster.start(files, AGENTSD_MAX_QUEUED_TURNS="3", AGENTSD_NODE_TIMEOUT="60")
    for step in (
        turns_run_in_order,
        a_stream_crosses_nodes,
        a_change_serves_on_the_next_turn,
        a_rollback_elsewhere_outranks_the_agent,
        racing_self_changes_obey_the_cap,
        memory_budget_and_suspension_are_shared,
        a_proposal_is_decided_once,
        triggers_fire_once,
        every_node_shows_all_nodes,
    ):
        step(cluster, *nodes)


def turns_run_in_order(cluster, a, b, c):
    release, provider = threading.Event(), cluster.provider
    provider.script.append(Answer("first", wait=release))
    waiting = "SELECT count(*) FROM dbos.workflow_status WHERE queue_partition_key = 'conversation bot/order'"
    with ThreadPoolExecutor(4) as pool:
        for number, node in enumerate((a, b, c, a)):
            pool.submit(node.say, "bot", f"m{number}", "order")
            wait_for(lambda: cluster.query(waiting) == [(number + 1,)])  # noqa: B023
        assert b.post_chat("bot", "one too many", "order").status_code == 429
        assert wait_for(lambda: len(provider.requests)) == 1
        release.set()
    assert [text for role, text in said(c, "bot", "order") if role == "user"] == ["m0", "m1", "m2", "m3"]
    assert [len(body["messages"]) for body in provider.requests] == [2, 4, 6, 8]
    assert b.status("bot")["conversation_messages"] == 8
    assert b.http.delete("/api/agents/bot/conversations/order").json()["changed"]
    assert c.http.get("/api/agents/bot/conversations/order").status_code == 404
    provider.script.append(Answer(status=400))
    refused = c.post_chat("bot", "Hello.")
    assert (refused.status_code, refused.headers["x-should-retry"]) == (502, "false")
    assert c.say("bot", "Hello.", conversation=None) == "[Be terse.] Hello."


def a_stream_crosses_nodes(cluster, a, b, c):
    """A turn that has to wait is most often run by the node that ran the one before it."""
    text, crossed = "A long answer, \0 with 🙂. " * 50 + "🙂" * 2000, False
    for attempt in range(10):
        first, second, name = threading.Event(), threading.Event(), f"stream-{attempt}"
        cluster.provider.script.extend([Answer("first", wait=first), Answer(text, wait=second)])
        with ThreadPoolExecutor(2) as pool:
            held = pool.submit(a.say, "bot", "Wait.", name)
            cluster.worker("bot", name)
            streaming = pool.submit(b.post_chat, "bot", "Go on.", name, stream=True)
            wait_for(lambda: cluster.query("SELECT 1 FROM dbos.workflow_status WHERE status = 'ENQUEUED'"))
            first.set()
            held.result()
            crossed = cluster.worker("bot", name) is not b
            second.set()
        *events, done = [line[6:] for line in streaming.result().text.split("\n\n") if line]
        pieces = [json.loads(event)["choices"][0]["delta"].get("content", "") for event in events]
        assert ("".join(pieces), done) == (text, "[DONE]") and len(pieces) > 4
        if crossed:
            return
    pytest.fail("no stream crossed nodes")


def a_change_serves_on_the_next_turn(cluster, *nodes):
    for number, (here, there) in enumerate(itertools.pairwise((*nodes, nodes[0]))):
        here.say("bot", rewrite(f"Version {number}."))
        assert there.say("bot", "Who?") == f"[Version {number}.] Who?"
    [commit] = {node.status("bot")["commit"] for node in nodes}
    wait_for(lambda: cluster.forge.tip() == commit)
    assert [each["kind"] for each in nodes[0].get("/api/events", agent="bot", limit=1000)].count("self_change") == 3


def a_rollback_elsewhere_outranks_the_agent(cluster, a, b, c):
    release, asked = threading.Event(), len(cluster.provider.requests)
    cluster.provider.script.append(Answer(calls=[("modify_instructions", {"new_instructions": "Late."})], wait=release))
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(a.say, "bot", "Change.")
        wait_for(lambda: len(cluster.provider.requests) > asked)
        other = cluster.others(cluster.worker("bot", "default"))[0]
        assert other.http.post("/api/agents/bot/rollback").json()["changed"]
        release.set()
    assert reply.result().startswith("[Be terse.") and "Error: a person changed or rolled back" in reply.result()


def racing_self_changes_obey_the_cap(cluster, *nodes):
    with Traffic(list(nodes), 3, 0.2) as traffic:
        traffic.flows()
        replies = side_by_side(lambda n: nodes[n % 3].say("capped", rewrite(f"Racer {n}."), f"race-{n}"), range(12))
        traffic.flows()
    traffic.check(nodes[0])
    assert sum("Rebuild successful" in reply for reply in replies) == 4, replies
    assert sum("max_rebuilds" in reply for reply in replies) == 8, replies
    [(commit, count)] = {(status["commit"], status["rebuild_count"]) for status in (n.status("capped") for n in nodes)}
    wait_for(lambda: cluster.forge.tip() == commit)
    counts = cluster.forge.bare.git(
        "log", "--format=%(trailers:key=Rebuilds,valueonly)", commit, "--", "overlays/capped.yaml"
    )
    assert (count, counts.split()) == (4, ["4", "3", "2", "1"])


def memory_budget_and_suspension_are_shared(cluster, a, b, c):
    a.say("bot", '/store_memory {"content": "The pager belongs to Zoë."}')
    assert "belongs to Zoë" in b.say("bot", "Who has the pagers?")
    codes = side_by_side(lambda n: (a, b, c)[n % 3].post_chat("thrifty", "Hello.", f"c{n}").status_code, range(9))
    assert sorted(codes) == [200] * 4 + [429] * 5
    a.http.post("/api/agents/bot/suspend", json={"reason": "a drill"}).raise_for_status()
    assert "a drill" in b.post_chat("bot", "Hello.").text
    c.http.post("/api/agents/bot/resume").raise_for_status()
    a.say("bot", "Hello.")


def a_proposal_is_decided_once(cluster, a, b, c):
    assert "Pending approval" in a.say("careful", rewrite("Be bold."))
    [proposal] = [each["id"] for each in b.get("/api/proposals")]
    verbs = {a: "reject", b: "approve", c: "approve"}
    codes = side_by_side(lambda node: node.http.post(f"/api/proposals/{proposal}/{verbs[node]}").status_code, verbs)
    assert sorted(codes) == [200, 409, 409]
    expected = "[Be terse." if codes[0] == 200 else "[Be bold."
    assert all(node.say("careful", "Who?").startswith(expected) and not node.get("/api/proposals") for node in verbs)


def triggers_fire_once(cluster, *nodes):
    def deliver(number):
        headers = {"Idempotency-Key": f"delivery-{number // 3}"}
        return nodes[number % 3].http.post("/hooks/woken/hook", content=str(number // 3), headers=headers).json()

    assert sum(each["accepted"] for each in side_by_side(deliver, range(9))) == 3
    cluster.forge.push({"woken.yaml": cluster.base("Listen.", TRIGGERS + BEAT)})
    nodes[0].http.post("/api/sync").raise_for_status()
    slots = "SELECT count(*) FROM deliveries WHERE trigger = 'beat' AND key LIKE 'cron:%'"
    wait_for(lambda: cluster.query(slots)[0][0] >= 3)
    cluster.forge.push({"woken.yaml": cluster.base("Listen.", TRIGGERS + BEAT.replace("* * * * * *", "0 0 29 2 *"))})
    nodes[1].http.post("/api/sync").raise_for_status()
    wait_for(lambda: cluster.query("SELECT schedule FROM dbos.workflow_schedules") == [("0 * * * * *",)])
    wait_for(lambda: not cluster.query("SELECT 1 FROM deliveries WHERE body IS NOT NULL"))
    assert len(said(nodes[2], "woken", "trigger:beat")) == 2 * cluster.query(slots)[0][0]
    assert len(said(nodes[2], "woken", "trigger:hook")) == 2 * 3


def every_node_shows_all_nodes(cluster, *nodes):
    names, commit = sorted(map(cluster.name, nodes)), nodes[0].status("woken")["commit"]
    wait_for(lambda: nodes[2].status("woken")["nodes"] == dict.fromkeys(names, commit))
    shown = nodes[0].command("status").stdout
    assert all(any(name in line and commit[:7] in line for line in shown.splitlines()) for name in names), shown
    assert all(PASSWORD not in node.output for node in nodes)
