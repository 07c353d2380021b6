"""An editor's proposal in a cluster."""

import pytest

from support.waiting import wait_for


@pytest.mark.slow
def test_a_draft_is_proposed_on_one_node_tried_on_another_and_approved_on_a_third(cluster, forge):
    first, second, third = cluster.start({"bot.yaml": cluster.base()})
    draft = {"instructions": "Be kind.", "reason": "It was curt.", "by": "Eva"}
    proposal = first.http.post("/api/agents/bot/proposals", json=draft).raise_for_status().json()["proposal"]
    wait_for(lambda: second.get("/api/proposals"))
    assert "Be kind." in second.say("bot", "Hi", headers={"X-Agentsd-Revision": f"proposal:{proposal}"})
    branch = third.http.post(f"/api/proposals/{proposal}/approve").raise_for_status().json()["branch"]
    assert first.http.post(f"/api/proposals/{proposal}/approve").status_code == 409
    assert forge.bare.git("log", "--format=%an", f"main..{branch}") == "Eva" and "Be terse." in first.say("bot", "Hi")
    forge.bare.git("update-ref", "refs/heads/main", branch)
    first.http.post("/api/sync").raise_for_status()
    wait_for(lambda: "Be kind." in third.say("bot", "Hi"))
