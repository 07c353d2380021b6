"""Each node has workers of its own."""

import pytest

from support.processes import is_running
from support.waiting import wait_for

CODE = "import os\ndef act(crash: bool = False):\n    return os.abort() if crash else 'version %d'\n"


@pytest.mark.slow
def test_a_worker_fails_on_one_node_alone_and_ends_with_its_node(cluster):
    files = {"bot.yaml": "model: echo\ntools: {act: {file: 'shop/main.py:act'}}\n", "shop/main.py": CODE % 1}
    one, two = cluster.start(files, cluster.nodes[:2])
    assert "outcome is unknown" in one.say("bot", '/act {"crash": true}')
    assert sorted(node.status("bot")["worker"]["failures"] for node in (one, two)) == [0, 1]
    assert [node.say("bot", "/act")[-9:] for node in (one, two)] == ["version 1"] * 2

    cluster.forge.push({"shop/main.py": CODE % 2})
    one.http.post("/api/sync").raise_for_status()
    wait_for(lambda: [node.say("bot", "/act")[-9:] for node in (one, two)] == ["version 2"] * 2)
    lost = one.status("bot")["worker"]["pid"]
    one.kill()
    wait_for(lambda: not is_running(lost))
    assert two.say("bot", "/act").endswith("version 2")
