"""Today's agentsd opens what each release wrote, and goes on from there."""

import re
from functools import partial

import pytest

from release import customers
from release.customers import ANN, post, say, sides, text
from support.daemon import CHAT_TOKEN
from support.directory import Directory, call, modify
from support.waiting import wait_for


def recordings(*quick, slow=()):
    marked = [pytest.param(each, marks=pytest.mark.slow) for each in slow]
    return pytest.mark.parametrize("upgraded", [*quick, *marked], indirect=True)


def cut_to(old, new):
    """`new` without the keys that `old` lacks, since an answer may gain fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: cut_to(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list):
        return [*map(cut_to, old, new), *new[len(old) :]]
    return new


def one_entry_each(old, new):
    """The releases listed a commit and its snapshot as two changes, and left out a rollback that only made a pin."""
    known = {each["commit"] for each in old}
    pins = [each for each in new if each["action"] == "rollback" and each["commit"] not in known]
    if old and old[0]["action"] == "snapshot":
        own = old[1] if not pins else pins.pop(0)
        old = [
            own | {key: old[0][key] for key in old[0].keys() & {"serving", "serves"}},
            *(it for it in old[1:] if it != own),
        ]
    return old, [each for each in new if each not in pins]


@recordings(
    *(f"{release}/{kind}" for release in ("721e224", "51982bc") for kind in ("directory", "backup", "cluster")),
    "51982bc/larger",
)
def test_it_answers_as_the_release_did(upgraded, request):
    for path, old in upgraded.answers.items():
        new = upgraded.daemon.http.get(path).raise_for_status().json()
        if path.startswith("/api/events"):
            new = new[: len(old)]  # The journal has gone on.
        if path.endswith("/log") and "721e224" in request.node.name:  # It also starred other agents' commits.
            own = next(each["commit"] for each in old if each["serving"])
            old = [each | {"serving": each["commit"] == own} for each in old]
        if path.endswith("/log"):
            old, new = one_entry_each(old, new)
        assert cut_to(old, new) == old, path


@recordings("721e224/directory", "721e224/cluster", slow=["51982bc/directory", "51982bc/cluster"])
def test_the_agents_go_on(upgraded):
    daemon, before = upgraded.daemon, upgraded.answers["/api/agents/bot"]

    post = partial(customers.post, daemon)

    ticket = upgraded.answers["/api/agents/bot/conversations/ticket-7"]["messages"]
    assert "ticket-7" in [
        each["id"] for each in daemon.get("/api/agents/bot/conversations", query=ticket[0]["content"])
    ]
    reply = daemon.say("bot", "Who has the pagers?", "ticket-7")
    for shown in ("Instructions: Be kind.", 'region: "north"', "belongs to Zoë", f"I see {len(ticket) + 1} messages"):
        assert shown in reply
    assert daemon.say("bot", call("double", n=50), "ticket-7").endswith("The last: 100")
    assert [each["seq"] for each in daemon.messages("bot", "ticket-7")] == list(range(1, len(ticket) + 7))
    stored = 1 + sum(len(answer) for path, answer in upgraded.answers.items() if path.endswith("/memories"))
    assert f"Stored as memory {stored}" in daemon.say("bot", call("store_memory", content="Dana owns billing."))
    assert post("/api/events/news", headline="An upgrade.")["triggers"]
    wait_for(lambda: has_answered(daemon, "bot", "trigger:news", "An upgrade."))

    assert "was rolled back by an operator" in daemon.say("bot", modify("Be rude."))
    assert "Rebuild successful" in daemon.say("bot", modify("Be new."))
    assert daemon.status("bot")["rebuild_count"] == before["rebuild_count"] + 1
    for earlier in ("Be kind.", "Be terse."):  # The second undoes a change that the release made.
        assert post("/api/agents/bot/rollback", last=True)["changed"]
        assert f"Instructions: {earlier}" in daemon.say("bot", "Who?")
    assert daemon.status("bot")["overlay"] == [key for key in before["overlay"] if key != "instructions"]

    assert re.search("The last: Error: .*rejected", daemon.say("careful", modify("Be hasty.")))
    [proposal] = upgraded.answers["/api/agents/careful"]["proposals"]
    assert post(f"/api/proposals/{proposal}/approve")["changed"]
    assert "Instructions: Be bold." in daemon.say("careful", "Who?")

    assert "Instructions: Be the first." in daemon.say("versioned", "Who?")  # In the cluster, by its pin.
    assert [daemon.post_chat("thrifty", "More.").status_code for _ in range(2)] == [200, 429]

    refused = daemon.post_chat("paused", "Hello.")
    assert refused.status_code == 503 and "an audit" in refused.text
    post("/api/agents/paused/resume")
    wait_for(lambda: has_answered(daemon, "paused", "trigger:hook", "The disk is full."))

    upgraded.repository.git("merge-base", "--is-ancestor", before["commit"], daemon.status("bot")["commit"])
    upgraded.repository.git("fsck", "--strict")


@recordings("51982bc/directory", "51982bc/cluster")
def test_the_customers_go_on(upgraded):
    daemon, ann, bob = upgraded.daemon, ("ann", CHAT_TOKEN), ("bob", CHAT_TOKEN)

    def status_of(path, token):
        return daemon.http.get(path, headers={"Authorization": f"Bearer {upgraded.tokens[token]}"}).status_code

    assert [status_of("/api/agents/shop", name) for name in ("maria", "auditor", "gone")] == [200, 200, 401]
    assert status_of("/api/agents/desk", "maria") in (403, 404)

    [image] = daemon.messages("shop", "chat:order-1")[0]["images"]
    assert daemon.http.get(f"/api/agents/shop/images/{image['digest']}").content == customers.PIXEL_BYTES
    assert f"{ANN} 6" in text(say(daemon, "shop", "Where do her parcels go?", "order-1", *ann))
    reply = text(say(daemon, "shop", "Where do his parcels go?", "order-2", *bob))
    assert "Birkenweg" in reply and ANN not in reply
    as_bob = {"headers": {"Authorization": f"Bearer {CHAT_TOKEN}"}, "user": "bob"}
    assert daemon.post_chat("shop", "What did she say?", "order-1", **as_bob).status_code == 404
    assert "opens at nine" in daemon.say("desk", "When does the shop open?", "walk-in")
    assert "I see 3 messages" in text(say(daemon, "desk", "Still there?", "named", "ann"))
    # The release did not record whose this is, and a child now has its parent's `users`: it is the operator's to read.
    assert daemon.post_chat("shop.helper", "What did she say?", "aside", **as_bob).status_code == 404
    assert len(daemon.messages("shop.helper", "chat:aside")) == 2

    calls = {(each["tool"], each["state"]): each for each in daemon.get("/api/calls", decided=True)}
    for state in ("approved", "rejected"):
        assert daemon.http.post(f"/api/calls/{calls['refund', state]['id']}/approve").status_code == 409
    for tool, outcome in (("refund", "Refunded 30 to bob"), ("reroute", "Rerouted to Birkenweg")):
        waiting = calls[tool, "pending"]
        post(daemon, f"/api/calls/{waiting['id']}/approve")
        wait_for(lambda: has_answered(daemon, waiting["agent"], waiting["conversation"], outcome))  # noqa: B023

    [proposal] = daemon.status("learner")["proposals"]
    assert post(daemon, f"/api/proposals/{proposal}/approve")["changed"]
    assert "Instructions: Learn faster." in text(say(daemon, "learner", "Who?", "lesson-2", "bob"))

    daemon.http.delete("/api/users/ann").raise_for_status()
    assert daemon.http.get("/api/users/ann").status_code == 404
    erased = ("shop/conversations/chat:order-1", "learner/conversations/lesson-1", "desk/conversations/named")
    for path in (*erased, "shop/conversations/trigger:review", "shop/memories"):
        assert ANN not in daemon.http.get(f"/api/agents/{path}").text, path
    assert ANN not in str(daemon.get("/api/proposals", decided=True)) and calls["refund", "approved"]["outcome"] == "ok"
    assert ANN not in upgraded.repository.git("log", "--patch", "--glob=refs/agentsd/*")
    assert "Birkenweg" in str(daemon.get("/api/users/bob")["memories"])


@recordings("51982bc/directory", "51982bc/cluster", "51982bc/larger")
def test_the_rollouts_and_the_pin_go_on(upgraded):
    daemon = upgraded.daemon
    assert customers.scored(daemon) == len(customers.CROWD)
    assert sides(daemon, "trial") == upgraded.sides
    assert set(sides(daemon, "held").values()) == {"Be stable."}
    assert "Instructions: Be early." in daemon.say("pinned", "Who?")
    assert "Instructions: Be late." in daemon.say("sharing", "Who?")

    post(daemon, "/api/agents/trial/rollout/abort")
    assert set(sides(daemon, "trial").values()) == {"Be stable."}
    post(daemon, "/api/agents/held/rollout/finish")
    assert set(sides(daemon, "held").values()) == {"Be aborted."}
    assert daemon.stop() == 0
    daemon.start()
    assert [set(sides(daemon, agent).values()) for agent in ("trial", "held")] == [{"Be stable."}, {"Be aborted."}]
    upgraded.repository.git("fsck", "--strict")


def has_answered(daemon, agent, conversation, text):
    messages = daemon.http.get(f"/api/agents/{agent}/conversations/{conversation}").json().get("messages", ())
    return any(each["role"] == "assistant" and text in each["content"] for each in messages)


@pytest.mark.parametrize("release", ["721e224", pytest.param("51982bc", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_pin_holds_until_the_agent_changes_upstream(release, unpack, daemon, tmp_path):
    """With an empty disk and no database, so all that the daemon knows is what the release pushed."""
    answers = unpack(release, "cluster")
    running = daemon("--follow", tmp_path / "remote.git", directory=tmp_path / "clone")
    person, remote = Directory(tmp_path / "person"), Directory(tmp_path / "remote.git")
    person.git("clone", "--quiet", remote.path, ".")

    def deploy(name, text):
        person.write(name, text)
        commit = person.commit()
        person.git("push", "--quiet")
        assert running.http.post("/api/sync").json()["applied"] == commit

    deploy("thrifty.yaml", "instructions: Be frugal.\n")
    assert running.status("versioned")["pinned"] == answers["/api/agents/versioned"]["pinned"] is not None
    assert "Instructions: Be the first." in running.say("versioned", "Who?")
    assert "was rolled back by an operator" in running.say("bot", modify("Be rude."))
    deploy("versioned.yaml", "instructions: Be the third.\n")
    assert running.status("versioned")["pinned"] is None
    assert "Instructions: Be the third." in running.say("versioned", "Who?")
    wait_for(lambda: remote.git("rev-parse", "agentsd/live") == running.status("versioned")["commit"])
    assert "Be kind." in remote.git("show", "agentsd/live:overlays/bot.yaml")


@recordings(slow=["51982bc/directory", "721e224/cluster"])
def test_the_changes_and_decisions_that_a_release_journalled_outlast_traffic(upgraded):
    daemon, kinds = upgraded.daemon, "reload,self_change,rollback,proposal_approved,proposal_rejected"
    before = daemon.get("/api/events", kind=kinds, limit=1000)
    daemon.stop()
    daemon.env["AGENTSD_MAX_JOURNAL_ENTRIES"] = "1"
    daemon.start().say("bot", "Hello", "traffic")
    assert len(daemon.get("/api/events", kind="turn")) <= 1
    assert before and daemon.get("/api/events", kind=kinds, limit=1000)[: len(before)] == before
