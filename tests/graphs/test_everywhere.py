"""State and an open question through a kill, a lost node, a backup, a migration, a rename and an erasure."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster.nodes import Cluster
from graphs.sources import CART, changed
from support.directory import Directory
from support.forge import Forge
from support.internals import reconcile_all, sync
from support.waiting import wait_for

V2 = changed(CART, '"v1"', '"v2"')
SLOW = """
    def pay(state):
        answer = interrupt("Pay?")
        act("paid")
        return {}

    def ship(state):
        act("shipping")
        time.sleep(60 if len(open(LEDGER).readlines()) == 2 else 0)
        return reply("Shipped.")

    graph = line(pay, ship)
"""


async def test_they_outlast_a_rename_and_a_restored_backup(run, start, cli):
    shop = await run(CART)
    await shop.say("add tea", "pay")
    await shop.edit(V2)
    await shop.runtime.rename("bot", "till")
    for arguments in (("backup", "b.tar.gz", "--dir", shop.agents.path), ("restore", "b.tar.gz", "--dir", "new")):
        assert (await asyncio.to_thread(cli, *arguments)).code == 0
    till = (await start(Directory("new")))["till"]
    assert [(await till.send(text)).text for text in ("yes", "show")] == ["v1 took yes", "v2 ['tea']"]


@pytest.mark.parametrize("users", ["{}", "{shared: true}"])
async def test_they_are_exported_and_go_with_an_erasure(run, users):
    shop = await run(CART, yaml=f"users: {users}\n")
    await shop.say("add daisy", conversation="default" if "shared" in users else "his", user="bob")
    await shop.say("add rare-orchid", "pay", user="ann")
    [exported] = (await shop.bot.export_user("ann"))["conversations"]
    assert exported["state"] == ({} if "shared" in users else {"cart": ["rare-orchid"]})
    await shop.bot.delete_user("ann")
    stored = b"".join(file.read_bytes() for file in shop.agents.path.rglob(".git/**/*.db*"))
    assert b"daisy" in stored and b"rare-orchid" not in stored
    assert await shop.say("yes", user="ann") == "v1 []" and shop.acts == []


@pytest.mark.slow
async def test_in_a_larger_repository_an_uncommitted_edit_gets_its_answer_until_it_is_undone(project, start):
    Directory(project.agents.path.parent).init()
    project.write(CART)
    project.agents.commit()
    project.runtime = await start()
    await project.edit(V2)
    for conversation in ("answered", "undone"):
        await project.say("pay", conversation=conversation)
    await project.edit(changed(CART, '"v1"', '"v3"'))
    assert await project.say("yes", conversation="answered") == "v2 took yes"
    project.agents.git("checkout", ".")
    await reconcile_all(project.runtime)
    assert "withdrawn" in await project.say("yes", conversation="undone")


@pytest.mark.slow
def test_after_a_kill_the_question_waits_and_a_finished_step_is_not_made_again(project, daemon):
    project.write(SLOW)
    running, key = daemon(), {"Idempotency-Key": "once"}
    assert running.say("bot", "Hi") == "Pay?"
    running.kill()
    project.write(SLOW.replace("Shipped.", "Sent."))
    running = daemon()
    with ThreadPoolExecutor() as pool:
        pool.submit(running.post_chat, "bot", "yes", headers=key)
        wait_for(lambda: len(project.acts) == 2)
        running.kill()
    assert daemon().say("bot", "yes", headers=key) == "Shipped."
    assert project.acts == ["paid", "shipping", "shipping"]


@pytest.mark.slow
async def test_they_outlast_a_migration(project, start, postgres, cli, tmp_path):
    forge, url, clone = Forge(tmp_path), postgres.new_database(), tmp_path / "clone"
    forge.push({"bot.yaml": "graph: shop/main.py:graph\n", "shop/main.py": project.code(CART)})
    project.runtime = await start(clone, follow=forge.url)
    await project.say("add tea", "pay")
    forge.push({"shop/main.py": project.code(V2)})
    await sync(project.runtime)
    await project.runtime.stop()
    assert (await asyncio.to_thread(cli, "migrate", "--to", url, "--dir", clone)).code == 0
    project.runtime = await start(tmp_path / "node", follow=forge.url, database_url=url)
    assert [await project.say(text) for text in ("yes", "show")] == ["v1 took yes", "v2 ['tea']"]


@pytest.mark.slow
def test_another_node_takes_the_answer_when_the_one_that_asked_has_died(project, postgres, provider, tmp_path):
    remembers = changed(
        V2, "def shop(state):", "def shop(state, store):\n    store.put(('a',), 'k', {'b': len(store.search(('a',)))})"
    )
    with contextlib.closing(Cluster(postgres, Forge(tmp_path), provider, tmp_path)) as cluster:
        files = {"bot.yaml": "graph: shop/main.py:graph\n", "shop/main.py": project.code(CART)}
        one, two = cluster.start(files, cluster.nodes[:2])

        def serve(source, version):
            cluster.forge.push({"shop/main.py": project.code(source)})
            two.http.post("/api/sync").raise_for_status()
            wait_for(lambda: two.say("bot", "show", "probe").startswith(version))

        assert [one.say("bot", text, user="ann") for text in ("add tea", "pay")][-1] == "Pay?"
        one.kill()
        serve(remembers, "v2")
        assert [two.say("bot", text, user="ann") for text in ("yes", "show", "pay")][:2] == [
            "v1 took yes",
            "v2 ['tea']",
        ]
        serve(CART, "v1")
        assert "withdrawn" in two.say("bot", "yes", user="ann") and project.acts == ["v1 paid tea"]
        two.http.delete("/api/users/ann").raise_for_status()
        assert "tea" not in str(cluster.query("SELECT body FROM graph_states"))
        assert cluster.query("SELECT writers FROM store_items") == [("[]",)]
