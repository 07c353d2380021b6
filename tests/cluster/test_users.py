"""Users' words and calls, on their way through a cluster's queue."""

import json

import pytest

from support.directory import call
from support.provider import Answer
from support.waiting import wait_for
from users.shop import screenshot

SHIP = {"ship": {"code": "def run(to: str):\n    return 'Sent to ' + to"}}


@pytest.mark.slow
def test_a_historys_images_are_kept_and_an_erasure_on_another_node_leaves_the_others_calls(cluster, provider):
    more = f"users: {{shared: true}}\ntools: {json.dumps(SHIP)}\ntool_rules: {{ship: {{approval: true}}}}\n"
    first, second = cluster.start({"bot.yaml": cluster.base(more=more)}, cluster.nodes[:2])
    history = [{"role": "user", "content": screenshot()}, {"role": "assistant", "content": "I see."}]
    first.say("bot", "", "team", user="ann-1", messages=[*history, {"role": "user", "content": "Quixote Lane."}])
    assert provider.requests[-1]["messages"][1]["images"] == [screenshot()[1]["image_url"]["url"]]
    [image] = second.messages("bot", "team")[0]["images"]
    download = second.http.get(f"/api/agents/bot/images/{image['digest']}")
    assert download.content.endswith(b"checkout page") and download.headers["content-type"] == image["media_type"]

    first.say("bot", call("ship", to="Elm Street"), "team", user="bob-2")
    provider.script += [Answer(calls=[("ship", {"to": "Quixote Lane"})]), Answer("It waits.")]
    first.say("bot", "And to her.", "team", user="bob-2")
    second.http.delete("/api/users/ann-1").raise_for_status()
    wait_for(lambda: any(each.get("decision") for each in first.messages("bot", "team")))
    assert [each["arguments"] for each in first.get("/api/calls")] == [{"to": "Elm Street"}]
    assert "Quixote" not in json.dumps([first.messages("bot", "team"), first.get("/api/calls", decided=True)])
    assert not any("images" in each for each in first.messages("bot", "team"))
