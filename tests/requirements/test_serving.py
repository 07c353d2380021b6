"""Packages are part of the commit: they change, roll back and roll out with it."""

import asyncio
import contextlib
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from subprocess import PIPE, Popen, check_output

import psutil
import pytest

from agentsd.tools.packages.folders import PackageFolders
from cluster.nodes import Cluster
from requirements.greeting import BASE, KEYS, files, write
from support.crowd import PLACES, file, shop_in
from support.daemon import AGENTSD, TOKEN, agentsd
from support.directory import OPEN, call, modify, use
from support.forge import Forge
from support.internals import reconcile_all
from support.package_index import PackageIndex, wheel
from support.waiting import until, wait_for

slow = pytest.mark.slow


def installed(agents):
    return sorted(agents.path.glob(".git/agentsd/*/packages/installed/*"))


def installers(folder):
    """The processes that install under a folder."""
    return [
        each
        for each in psutil.process_iter(["cmdline"])
        if f"{folder}/" in " ".join(each.info["cmdline"] or ()) and "pip" in each.info["cmdline"]
    ]


async def change(runtime, agents, requirements):
    agents.write("requirements.txt", requirements)
    await reconcile_all(runtime)
    return runtime["bot"].status()


async def test_each_agent_and_commit_has_its_version_and_going_back_needs_no_index(agents, start, index):
    write(agents)
    agents.write("other.txt", "greeter==2.0\n")
    agents.write("other.yaml", BASE.replace("requirements.txt", "other.txt"))
    runtime = await start()
    bot, first = runtime["bot"], runtime["bot"].status()["commit"]
    assert [await use(runtime[name], "version") for name in ("bot", "other")] == ["greeter 1.0", "greeter 2.0"]

    index.is_down, index.requests = True, []
    await change(runtime, agents, "# As the other has it\nGreeter == 2.0\n")
    assert await use(bot, "version") == "greeter 2.0" and len(await bot.messages()) == 8
    assert agents.subjects()[0] == "bot: edit requirements"
    assert "-greeter==2.0\n+greeter==1.0" in (await bot.preview_rollback(to=first))["diff"]
    await bot.rollback(to=first)
    assert await use(bot, "version") == "greeter 1.0" and agents.read("requirements.txt") == "greeter==1.0\n"
    assert not index.requests and len(installed(agents)) == 2 and not agents.git("status", "--porcelain")
    assert all(list(folder.glob("greeter/__pycache__/*.pyc")) for folder in installed(agents))


@slow
async def test_one_that_cannot_be_installed_is_rejected_and_an_outage_is_tried_again(agents, start, index, clock):
    write(agents)
    runtime = await start()
    error = (await change(runtime, agents, "greeter==2.0\nnowhere==1\n"))["error"]
    assert (error["file"], error["line"]) == ("requirements.txt", 2) and "nowhere was not found" in error["message"]
    index.is_down = True
    assert "503" in (await change(runtime, agents, "greeter==2.0\n"))["error"]["message"]
    assert await use(runtime["bot"], "version") == "greeter 1.0" and len(installed(agents)) == 1
    index.is_down = False
    clock.advance(3)
    await until(lambda: not runtime["bot"].status()["error"])
    assert await use(runtime["bot"], "version") == "greeter 2.0"


@slow
@pytest.mark.parametrize("place", PLACES)
async def test_each_side_of_a_rollout_has_its_packages_through_a_restart_with_no_index(tmp_path, index, place):
    async def versions():
        return {text.rpartition("greeter ")[2][:3] for text in await shop.crowd(call("version"))}

    async with shop_in(tmp_path, place, files(base=file("One.", **KEYS))) as shop:
        await shop.edit({"requirements.txt": "greeter==2.0\n"})
        await reconcile_all(shop.runtime)  # A sync does not wait for a slow change.
        index.is_down, index.requests = True, []
        assert await versions() == {"1.0", "2.0"}
        await shop.restart()
        assert await versions() == {"1.0", "2.0"}
        await shop.bot.abort_rollout()
        await shop.edit(file("Two.", **KEYS))
        await reconcile_all(shop.runtime)
        assert await versions() == {"1.0"} and shop.held == ["requirements"]
        await shop.bot.finish_rollout()
        await shop.bot.finish_rollout()
        assert await versions() == {"2.0"}
        await shop.restart()
        await shop.bot.rollback(to=shop.first)
        assert await versions() == {"1.0"} and not index.requests


@slow
async def test_a_pin_keeps_a_shared_files_packages_and_history_names_their_commit(agents, start, index, cli):
    write(agents)
    agents.write("other.yaml", BASE)
    runtime = await start()
    first = runtime["bot"].status()["commit"]
    await change(runtime, agents, "greeter==2.0\n")
    second = agents.git("log", "-1", "--format=%H", "requirements.txt")
    blamed = (await asyncio.to_thread(cli, "blame", "other", "--json")).json()
    assert [each["commit"] for each in blamed if each["field"] == "requirements.txt"] == [second]
    await runtime["bot"].rollback(to=first)
    await runtime.rename("bot", "renamed")
    assert [await use(runtime[name], "version") for name in ("renamed", "other")] == ["greeter 1.0", "greeter 2.0"]


@slow
async def test_a_slow_installation_holds_up_no_turn_no_other_agent_and_no_rollback(agents, start, index, tmp_path):
    write(agents, base=BASE.replace("execution_mode: open\n", OPEN))
    agents.write("other.yaml", "instructions: Before.")
    runtime = await start()
    bot = runtime["bot"]
    await bot.send(modify("Changed."))
    index.flowing.clear()
    index.requests.clear()
    agents.write("requirements.txt", "greeter==2.0\n")
    await until(lambda: index.requests)
    agents.write("other.yaml", "instructions: After.")
    await until(lambda: runtime["other"].config.instructions == "After.")
    await asyncio.wait_for(bot.rollback(), 10)
    assert bot.config.instructions == "Be terse." and await use(bot, "version") == "greeter 1.0"
    index.flowing.set()
    await reconcile_all(runtime)
    assert await use(bot, "version") == "greeter 2.0" and not installers(tmp_path)


@slow
async def test_an_installation_has_a_time_limit(agents, start, index, tmp_path):
    index.flowing.clear()
    write(agents)
    runtime = await start(install_timeout=0.5)
    assert "AGENTSD_INSTALL_TIMEOUT" in runtime["bot"].status()["error"]["message"]
    await runtime.stop()
    assert not installers(tmp_path) and not list(agents.path.glob(".git/agentsd/*/packages/*/*-*/wanted"))


@slow
def test_a_kill_ends_the_installation_and_the_next_start_does_not_wait_for_it(agents, daemon, index, tmp_path):
    write(agents)
    running = daemon()
    index.flowing.clear()
    agents.write("requirements.txt", "greeter==2.0\n")
    wait_for(lambda: installers(tmp_path))
    running.kill()
    wait_for(lambda: not installers(tmp_path))
    running = daemon()
    assert "greeter 1.0" in running.say("bot", call("version")) and len(installed(agents)) == 1
    index.flowing.set()
    wait_for(lambda: "greeter 2.0" in running.say("bot", call("version")))


@slow
def test_a_first_installation_does_not_keep_other_agents_from_starting(agents, daemon, index):
    write(agents)
    agents.write("other.yaml", "instructions: Other.")
    index.flowing.clear()
    running = daemon()
    assert "Hello" in running.say("other", "Hello")
    refused = running.post_chat("bot", "Hello")
    assert refused.status_code == 503 and "still being installed" in refused.text
    assert "bot: waiting: its packages are being installed" in running.output
    assert running.status("bot")["serving"] == "Nothing serves yet, because its packages are being installed."
    variables = os.environ | {"AGENTSD_TOKEN": TOKEN}
    table = check_output([*AGENTSD, "status", "bot", "--url", running.url], env=variables, text=True)
    assert table.splitlines()[1].split()[:2] == ["bot", "installing"]
    command = [*AGENTSD, "chat", "bot", call("version"), "--url", running.url]
    with Popen(command, env=variables, stdout=PIPE, stderr=PIPE, text=True) as chat:
        first_line = chat.stderr.readline()
        index.flowing.set()
        reply, warnings = chat.communicate()
    assert "waiting for its packages" in first_line and "greeter 1.0" in reply and "rejected" not in warnings
    assert not running.status("bot")["error"]


@slow
async def test_beside_a_broken_file_the_last_revision_serves_once_its_packages_can_be_had(agents, start, index):
    write(agents)
    await (await start()).stop()
    shutil.rmtree(installed(agents)[0])
    agents.write("bot.yaml", "instructions: [")
    index.is_down = True
    bot = (await start())["bot"]
    assert bot.status()["state"] == "failed"
    index.is_down = False
    await until(lambda: bot.status()["state"] == "running")
    assert await use(bot, "version") == "greeter 1.0" and bot.status()["error"]["file"] == "bot.yaml"


@slow
@pytest.mark.parametrize("place", PLACES)
async def test_a_lock_may_be_as_large_as_a_real_projects(tmp_path, index, place):
    def lock(version):
        wheels = f'{{ url = "http://127.0.0.1/files/greeter.whl", hash = "sha256:{"0" * 64}" }},\n' * 20_000
        return f'[[package]]\nname = "greeter"\nversion = "{version}"\nsource.registry = ""\nwheels = [\n{wheels}]\n'

    project = {"pyproject.toml": '[project]\ndependencies = ["greeter"]\n', "uv.lock": lock("1.0")}
    base = BASE.replace("requirements.txt", "pyproject.toml")
    async with shop_in(tmp_path, place, files(base=base) | project) as shop:
        await shop.edit({"uv.lock": lock("2.0")})
        await reconcile_all(shop.runtime)
        assert await use(shop.bot, "version") == "greeter 2.0"
        await shop.bot.rollback(to=shop.first)
        await shop.restart()
        assert await use(shop.bot, "version") == "greeter 1.0"


@slow
async def test_hashes_are_verified_and_a_wheel_may_lie_in_the_directory(agents, start, index):
    right, (name, data) = index.add("greeter", "3.0"), wheel("greeter", "4.0", files={"greeter/data": "x" * 2**21})
    write(agents, f"greeter==3.0 \\\n    --hash=sha256:{'0' * 64} \\\n    --hash={right}\n    # via shop\n")
    runtime = await start()
    assert await use(runtime["bot"], "version") == "greeter 3.0"
    assert "Hash mismatch" in (await change(runtime, agents, f"greeter==2.0 --hash={right}"))["error"]["message"]
    agents.write(f"wheels/{name}", data)
    await change(runtime, agents, f"./wheels/{name}\n")
    assert await use(runtime["bot"], "version") == "greeter 4.0" and name in agents.git("ls-files")


@slow
@pytest.mark.parametrize(
    "text",
    [
        "--index-url http://me:${SHOP_INDEX}@HOST/simple\ngreeter==VERSION",
        "--extra-index-url http://me:${file:FOLDER/secret}@HOST/simple\ngreeter==VERSION",
        "greeter@http://me:${SHOP_INDEX}@HOST/files/greeter-VERSION-py3-none-any.whl",
    ],
    ids=["index", "extra index", "URL"],
)
async def test_an_indexs_credential_never_shows(agents, start, index, monkeypatch, tmp_path, text):
    index.password = "the-index-pass-phrase"
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}/without-a-password")
    text = text.replace("HOST", f"127.0.0.1:{index.server_port}").replace("FOLDER", str(tmp_path))
    agents.write(".env", f"SHOP_INDEX={index.password}\n")
    (tmp_path / "secret").write_text(index.password)
    write(agents, text.replace("VERSION", "1.0"))
    runtime = await start()
    assert await use(runtime["bot"], "version") == "greeter 1.0"
    index.is_down = True
    status = await change(runtime, agents, text.replace("VERSION", "2.0"))
    assert "503" in status["error"]["message"] and index.password not in str(status)
    stored = [each.read_bytes() for each in (agents / ".git").rglob("*") if each.is_file()]
    assert not any(index.password.encode() in data for data in [*stored, agents.all_objects()])


@slow
async def test_pips_variable_names_the_index_and_no_file_of_the_repository_does(agents, start, index, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", os.environ["UV_DEFAULT_INDEX"])
    for name in ("UV_DEFAULT_INDEX", "UV_NO_CONFIG"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(agents / "nowhere"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(agents / "nowhere"))
    monkeypatch.chdir(agents)
    agents.write("uv.toml", "no-index = true\n")
    write(agents)
    assert await use((await start())["bot"], "version") == "greeter 1.0"


@slow
async def test_the_daemons_versions_are_preferred_and_what_a_worker_needs_stays_consistent(agents, start, index):
    ours = metadata.version("cronsim")
    index.add("cronsim", ours, "999")
    index.add("greeter", "3.0", needs=["cronsim"])
    write(agents, "greeter==3.0\n")
    runtime = await start()
    assert [each.name for each in installed(agents)[0].glob("cronsim-*")] == [f"cronsim-{ours}.dist-info"]
    index.add("pydantic-core", "0.1")
    error = (await change(runtime, agents, "greeter==3.0\npydantic-core==0.1\n"))["error"]
    assert "agentsd's own pydantic needs pydantic-core==" in error["message"]


@slow
async def test_packages_that_no_longer_fit_an_upgraded_daemon_are_installed_again_if_they_can_be(agents, start, index):
    write(agents)
    await (await start()).stop()
    [folder] = installed(agents)
    (folder / ".versions").write_text("greeter==1.0\npydantic-core==0.1\n")
    for index.is_down in (True, False):
        runtime = await start()
        assert await use(runtime["bot"], "version") == "greeter 1.0"
        assert ("pydantic-core" in (folder / ".versions").read_text()) == index.is_down
        await runtime.stop()


@slow
def test_two_processes_that_share_the_state_install_once(agents, daemon, index):
    agents.write("bot.yaml", "instructions: Hello.")
    daemon().stop()
    write(agents)
    index.flowing.clear()
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(agentsd, "test", "--dir", agents.path) for _ in range(2)]
        wait_for(lambda: index.requests)
        index.flowing.set()
    assert [run.result().returncode for run in runs] == [0, 0] and len(installed(agents)) == 1
    assert not list(agents.path.glob(".git/agentsd/*/packages/drafts/*"))


@slow
async def test_a_graph_has_the_packages_and_the_configuration_lists_them(agents, serve, index):
    write(agents, base="graph: shop/graph.py:build\nrequirements: requirements.txt\n")
    graph = "build = lambda agent: create_agent(agent.model, system_prompt=greeter.VERSION)"
    agents.write("shop/graph.py", f"import greeter\nfrom langchain.agents import create_agent\n{graph}")
    server = await serve()
    assert "Instructions: 1.0" in (await server.runtime["bot"].send("Hi")).text
    assert "greeter==1.0" in (await server.http.get("/api/agents/bot/fields")).text


@slow
async def test_unsandboxed_code_has_the_packages_and_an_empty_list_installs_nothing(agents, start, index):
    code = "import greeter\\ndef run(): return greeter.VERSION"
    keys = (
        f'requirements: requirements.txt\nopen_mode: {{sandbox_custom_tools: false}}\ntools: {{v: {{code: "{code}"}}}}'
    )
    write(agents, "# None yet\n", base="requirements: requirements.txt\n")
    runtime = await start()
    assert not runtime["bot"].status()["error"] and not installed(agents)
    write(agents, base=keys)
    await reconcile_all(runtime)
    assert not runtime["bot"].status()["error"]
    assert await use(runtime["bot"], "v") == "1.0"
    assert "No module named 'greeter'" in (await change(runtime, agents, ""))["error"]["message"]


@slow
def test_ci_fails_where_a_daemon_would_reject(agents, index, cli):
    write(agents)
    assert cli("test").code == 0
    for requirements, cause in {"greeter==9": "no version of greeter==9", "": "No module named 'greeter'"}.items():
        write(agents, requirements)
        said = cli("test")
        assert said.code == 1 and cause in " ".join(said.out.split())
    agents.write("pyproject.toml", '[project]\nrequires-python = "<3"\ndependencies = ["greeter==1.0"]\n')
    write(agents, base=BASE.replace("requirements.txt", "pyproject.toml"))
    assert "pyproject.toml:2: requires-python is <3" in cli("test").out


@slow
async def test_old_packages_go_but_for_the_last_ten_of_each_agent_and_those_in_use(agents, start, index):
    index.add("greeter", *(f"{number}.0" for number in range(1, 13)))
    write(agents, base="requirements: requirements.txt\n")
    runtime = await start()
    for number in range(1, 13):
        await change(runtime, agents, f"greeter=={number}.0\n")
    await runtime.rename("bot", "renamed")
    await runtime.stop()
    folders = {int(next(each.glob("greeter-*")).name[8:].partition(".")[0]): each for each in installed(agents)}
    for folder in folders.values():
        os.utime(folder, (time.time() - 31 * 86400,) * 2)
    in_use = PackageFolders(folders[1].parent.parent).use(folders[1].name)  # as by `agentsd test` beside the daemon
    os.utime(folders[1], (0, 0))
    index.is_down = True
    await start()
    packages = folders[2].parent.parent  # Unlike a glob, a walk bears a folder that goes meanwhile.
    await until(lambda: not any("greeter-2.0.dist-info" in names for _, names, _ in os.walk(packages)), 10)
    assert len(installed(agents)) == 11 and folders[1].exists()
    in_use.close()


@slow
async def test_a_rollback_past_what_is_kept_installs_again_or_changes_nothing(agents, start, index):
    write(agents)
    runtime = await start()
    bot, first, [old] = runtime["bot"], runtime["bot"].status()["commit"], installed(agents)
    await change(runtime, agents, "greeter==2.0\n")
    shutil.rmtree(old)
    index.is_down = True
    assert "503" in await bot.rollback(to=first) and await use(bot, "version") == "greeter 2.0"
    index.is_down = False
    await bot.rollback(to=first)
    assert await use(bot, "version") == "greeter 1.0"


@slow
def test_a_node_hands_turns_over_while_it_installs_what_a_peer_committed(postgres, provider, index, tmp_path):
    with contextlib.closing(Cluster(postgres, Forge(tmp_path), provider, tmp_path)) as cluster, PackageIndex() as own:
        quick, late, _ = cluster.nodes
        own.wheels, late.env["UV_DEFAULT_INDEX"] = index.wheels, own.url
        cluster.start(files() | {"other.yaml": "instructions: Other."}, nodes=(quick, late))
        first = quick.status("bot")["commit"]

        def unbuilt():
            return [name for each in quick.get("/api/nodes") for name in each["unbuilt"]]

        own.flowing.clear()
        cluster.forge.push({"requirements.txt": "greeter==2.0\n"})
        quick.http.post("/api/sync").raise_for_status()
        wait_for(lambda: unbuilt() == ["bot"])
        wait_for(lambda: "greeter 2.0" in late.say("bot", call("version")))
        assert "Hello" in late.say("other", "Hello")
        cluster.forge.push({"bot.yaml": "instructions: ["})
        quick.http.post("/api/sync").raise_for_status()
        wait_for(lambda: late.status("bot")["error"]["file"] == "bot.yaml")
        own.flowing.set()
        wait_for(lambda: not unbuilt())
        assert late.status("bot")["commit"] == quick.status("bot")["commit"] != first

        # The late node has lost the first packages, as a new one would lack them.
        [lost] = (tmp_path / "user-state").glob("agentsd/node-1-*/packages/installed/*/greeter-1.0.dist-info")
        shutil.rmtree(lost.parent)
        index.is_down = own.is_down = True
        quick.http.post("/api/agents/bot/rollback", json={"to": first}).raise_for_status()
        wait_for(lambda: unbuilt() == ["bot"])
        assert "greeter 1.0" in late.say("bot", call("version"))
        own.is_down = False
        wait_for(lambda: not unbuilt())
        assert quick.stop() == 0
        assert "greeter 1.0" in late.say("bot", call("version"))
