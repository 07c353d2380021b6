"""A turn is seen and stopped from a node that does not run it."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster.nodes import Cluster
from support.forge import Forge
from support.provider import Answer
from support.waiting import wait_for


@pytest.mark.slow
def test_another_node_sees_a_turn_run_and_stops_it(postgres, provider, tmp_path):
    release = threading.Event()
    with contextlib.closing(Cluster(postgres, Forge(tmp_path), provider, tmp_path)) as cluster:
        worker, other = cluster.start({"bot.yaml": cluster.base()}, cluster.nodes[:2])

        def is_running():
            return other.get("/api/agents/bot/conversations/default", allow_empty=True)["running"]

        provider.script.append(Answer("Too late", wait=release))
        with ThreadPoolExecutor() as pool:
            hanging = pool.submit(worker.post_chat, "bot", "Hello?")
            try:
                wait_for(lambda: provider.requests)
                assert is_running()
                assert [each["id"] for each in other.get("/api/agents/bot/unanswered")] == ["default"]
                assert other.http.post("/api/agents/bot/stop", json={"conversation": "default"}).json()["changed"]
                assert "was stopped" in hanging.result().text
            finally:
                release.set()
        wait_for(lambda: not is_running())
        assert other.say("bot", "Again") == "[Be terse.] Again"
        assert len(other.messages("bot")) == 2
