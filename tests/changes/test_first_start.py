"""A first start: the refs of many agents move together, and nothing serves that a save would reject."""

import pytest

from agentsd_watcher.location import locate
from agentsd_watcher.refs import Refs
from fleet.graphs import PREBUILT, one_node
from support.waiting import until

NAMES = [f"bot-{number}" for number in range(30)]


def serving_refs(agents):
    rows = agents.git("for-each-ref", "--format=%(refname:lstrip=4)", "refs/agentsd/*/serving/*")
    return set(rows.split())


def commit_fleet(agents):
    agents.init()
    for name in NAMES:
        agents.write(f"{name}.yaml", "model: echo\n")
    agents.commit()


async def test_their_refs_take_fewer_git_processes_than_there_are_agents(agents, start, monkeypatch):
    commit_fleet(agents)
    updates, update = [], Refs.update
    monkeypatch.setattr(Refs, "update", lambda self, refs, *rest: (updates.append(refs), update(self, refs, *rest)))
    await start()
    assert serving_refs(agents) == set(NAMES)
    assert len(updates) < len(NAMES)


async def test_a_ref_that_can_not_be_written_holds_up_only_its_agent(agents, start):
    commit_fleet(agents)
    in_the_way = f"refs/agentsd/{locate(agents.path).key}/serving/bot-7/x"
    agents.git("update-ref", in_the_way, "HEAD")
    await start()
    assert serving_refs(agents) == set(NAMES) - {"bot-7"}


MISSPELT = one_node("return {'messages': [('ai', 'Hi.')]}").replace("add_edge('node', END)", "add_edge('nod', END)")


@pytest.mark.parametrize("follows", [False, True], ids=["work tree", "follow"])
async def test_code_that_a_save_would_reject_is_rejected_when_it_is_committed_already(agents, serve, tmp_path, follows):
    agents.init()
    agents.write("bot.yaml", "graph: graphs/main.py:build\n")
    agents.write("graphs/main.py", MISSPELT)
    agents.write("coder.yaml", "tools: {broken: {code: 'def run(): return 1\n\n  raise ValueError'}}\n")
    commit = agents.commit()
    server = await (serve(directory=tmp_path / "clone", follow=str(agents.path)) if follows else serve())
    for name, cause in (("bot", "nod"), ("coder", "the code does not load")):
        status = server.runtime[name].status()
        assert status["state"] == "failed" and cause in status["error"]["message"]
    assert (await server.http.get("/readyz")).status_code == 503

    async def verdict():
        return (await server.http.get(f"/api/revisions/{commit}")).json()["state"].replace("pending", "")

    assert await until(verdict) == "rejected"


@pytest.mark.slow
async def test_a_graph_that_has_served_is_built_again_at_a_restart(agents, start, monkeypatch, tmp_path):
    agents.write("bot.yaml", "graph: graphs/main.py:build\n")
    agents.write("graphs/main.py", PREBUILT.replace("langchain.agents", "installed"))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "installed.py").write_text("from langchain.agents import create_agent\n")
    await (await start()).stop()
    (tmp_path / "installed.py").write_text("def create_agent(model): pass\n")  # as after an upgrade
    status = (await start())["bot"].status()
    assert status["state"] == "failed" and "TypeError" in status["error"]["message"]
