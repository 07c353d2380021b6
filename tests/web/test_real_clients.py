"""One visit to a shop, with each real client, through an edit of the agent and the death of its daemon."""

import contextlib
import json
import re
import subprocess
import threading

import pytest

from cluster.conftest import cluster, forge  # noqa: F401
from support.provider import Answer, system_prompt
from support.waiting import wait_for
from web.pages import NPM, page_on
from web.shop import CANCEL, HIDDEN, LOOK_UP, OPEN, TRACK, bearer, token_request

LAST_EVENTS = {"ai-sdk": ("finish", "error"), "ag-ui": ("RUN_FINISHED", "RUN_ERROR"), "openai": ("stop", "error")}


def visit(client, shop, daemon, edit, replace):
    """`edit` changes the agent's instructions, and `replace` kills the daemon and gives the one that goes on."""
    (ended, failed), provider = LAST_EVENTS[client], shop.provider
    token = daemon.http.post("/v1/user_tokens", json=token_request("ann")).json()["token"]
    with contextlib.closing(page_on(client)) as page:

        def reply(command, argument=None):
            shown = page(command, argument)
            assert (shown["failed"], shown["last_event"], shown["texts"][-1][0]) == (False, ended, "assistant"), shown
            return shown["texts"][-1][1]

        page("move", {"url": daemon.url, "token": token})
        assert reply("say", "Hello") == "You said Hello"
        rating = {"id": page("look")["id"], "score": 1}
        assert daemon.http.post("/v1/feedback", json=rating, headers=bearer(token)).status_code == 200

        slow = shop.ledger.with_suffix(".slow")
        slow.touch()
        page("begin", TRACK)
        wait_for(lambda: page("look")["tools"] == [["track_parcel", {"order": 7}, "", False]])
        slow.unlink()
        assert page("finish")["tools"] == [["track_parcel", {"order": 7}, "in Leeds", True]]
        provider.script.append(Answer(calls=[("look_up", LOOK_UP.partition(" ")[2])]))
        assert page("say", "Who am I?")["tools"][-1] == ["look_up", {}, "", True]

        assert reply("say", OPEN) == "Done: it is open." and page("look")["opened"] == ["/cart"]
        assert shop.prompt[-1] == ("tool", "it is open")

        assert page("say", CANCEL)["asked"] == [{"order": 7}]
        assert reply("confirm", False) == "Done: declined." and not shop.cancelled

        assert page("say", CANCEL)["asked"] == [{"order": 7}]
        edit("Be warm.")
        daemon = replace()
        before = page("move", {"url": daemon.url})
        after = page("reload")
        assert (after["texts"], after["asked"]) == (before["texts"], before["asked"])
        assert [each[:2] for each in after["tools"]] == [each[:2] for each in before["tools"]]
        assert reply("confirm", True) == "Done: is cancelled." and shop.cancelled == ["acct-ann 7"]
        assert (
            shop.prompt[-1] == ("tool", "order 7 is cancelled") and system_prompt(provider.requests[-1]) == "Be warm."
        )

        provider.script.append(Answer("A poor reply."))
        assert reply("say", "Thanks") == "A poor reply." and reply("regenerate") == "You said Thanks"
        assert reply("edit", "Cheers") == "You said Cheers"
        assert shop.prompt[-2:] == [("assistant", "Done: is cancelled."), ("user", "Cheers")]

        never, asked = threading.Event(), len(provider.requests)
        provider.script.append(Answer("Too late.", wait=never))
        page("begin", "Tell me a story")
        wait_for(lambda: len(provider.requests) > asked)
        page("stop")
        assert reply("say", "Never mind").endswith("Never mind")
        never.set()

        provider.script.extend([Answer(calls=[("track_parcel", {"order": 8})]), Answer("Quetzal broke", status=500)])
        broken = page("say", "And the other one?")
        assert (broken["failed"], broken["last_event"]) == (True, failed)
        assert reply("regenerate") == "Done: in Leeds."

        shown = json.dumps([broken, page("look"), page("reload")])
        assert not [each for each in (*HIDDEN, "Too late") if each in shown] and len(shop.cancelled) == 1


@pytest.mark.parametrize("client", LAST_EVENTS)
def test_a_visit(agents, shop, daemon, client):
    shop.write(agents)
    running = daemon()

    def edit(instructions):
        shop.write(agents, instructions=instructions)
        running.http.post("/api/agents/bot/reload").raise_for_status()

    def replace():
        running.kill()
        return running.start()

    visit(client, shop, running, edit, replace)


@pytest.mark.slow
@pytest.mark.parametrize("client", LAST_EVENTS)
def test_on_a_cluster_the_answer_goes_to_another_node(shop, cluster, client):  # noqa: F811
    first, second = cluster.start(shop.files(), cluster.nodes[:2])

    def edit(instructions):
        cluster.forge.push(shop.files(instructions=instructions))
        first.http.post("/api/sync").raise_for_status()

    visit(client, shop, first, edit, lambda: first.kill() or second)


@pytest.mark.slow
@pytest.mark.parametrize("client", LAST_EVENTS)
def test_she_can_confirm_after_later_messages_and_a_reload(agents, shop, daemon, client):
    shop.write(agents)
    running = daemon()
    token = running.http.post("/v1/user_tokens", json=token_request("ann")).json()["token"]
    with contextlib.closing(page_on(client)) as page:
        page("move", {"url": running.url, "token": token})
        page("say", f'{CANCEL}\n/refund {{"euros": 5}}')
        running.http.post(f"/api/calls/{running.get('/api/calls')[0]['id']}/approve").raise_for_status()
        page("reload")
        assert page("confirm", True)["texts"][-1][1] == "Done: is cancelled." and len(shop.cancelled) == 1


@pytest.mark.slow
def test_the_manuals_clients_work(agents, daemon):
    page_on("ag-ui").close()  # It skips the test without npm's clients.
    blocks = re.findall(r'^```\w+ title="(.*?)"\n(.*?)^```$', (NPM / "../../docs/web-apps.md").read_text(), re.M | re.S)
    for path, text in blocks[:2]:
        agents.write(path.removeprefix("agents.d/"), text)
    running = daemon()
    token = running.http.post("/v1/user_tokens", json={"user": "ann"}).json()["token"]
    for _, code in blocks[2:]:
        given = f"const url = {running.url!r}, token = {token!r};\n"
        subprocess.run(["node", "--input-type=module", "-e", given + code], cwd=NPM, check=True)
    assert [each["result"] for each in running.get("/api/calls", decided=True)] == [
        f"Order {n} is cancelled." for n in (7, 8)
    ]
