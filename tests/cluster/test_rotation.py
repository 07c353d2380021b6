"""Each node has keys of its own, which rotate with no move of the shared history."""

import pytest

from rotation.kit import NEW, OLD, MountedSecret, demand_key
from support.waiting import wait_for


@pytest.mark.slow
def test_each_node_takes_a_key_late_and_rotates_it(cluster, tmp_path):
    login, valid, nodes = MountedSecret(tmp_path), demand_key(cluster.provider, OLD, "fixed"), cluster.nodes[:2]
    cluster.start({"bot.yaml": cluster.provider.model(api_key=login.reference)}, nodes=nodes)
    assert [node.status("bot")["state"] for node in nodes] == ["failed", "failed"]
    login.set(OLD)
    wait_for(lambda: all(node.status("bot")["state"] == "running" for node in nodes))
    assert [node.say("bot", "Before.") for node in nodes] == ["[] Before."] * 2
    commit = nodes[0].status("bot")["commit"]

    login.set(NEW)
    valid.symmetric_difference_update({OLD, NEW})
    assert [node.say("bot", "At once.") for node in nodes] == ["[] At once."] * 2
    wait_for(lambda: all(f"uses the new {login.name}" in node.output for node in nodes))
    assert [node.status("bot")["commit"] for node in nodes] == [commit] * 2
    assert not any(key in node.output for node in nodes for key in (OLD, NEW))
