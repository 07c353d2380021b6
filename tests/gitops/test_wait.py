"""`agentsd wait`, against the real HTTP server."""

import asyncio
import subprocess

import pytest

from support.changing import base
from support.daemon import TOKEN
from support.internals import roll_back, syncer_of
from support.waiting import until


@pytest.fixture
def wait(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("AGENTSD_TOKEN", TOKEN)

    async def wait(*arguments, directory=tmp_path / "clone"):
        return await asyncio.to_thread(cli, "wait", "--timeout", 60, *arguments, "--dir", directory)

    return wait


@pytest.fixture
def deploy(serve, forge, tmp_path):
    return lambda **more: serve(**{"directory": tmp_path / "clone", "follow": forge.url, "interval": 3600} | more)


async def test_it_has_the_commit_fetched_and_tells_serving_from_rejected(forge, deploy, wait):
    first = forge.push({"bot.yaml": base()})
    server = await deploy()
    good = forge.push({"bot.yaml": base("Good.")})
    assert (await wait(good)).out == f"{good[:7]} is serving\n"
    assert server.runtime["bot"].config.instructions == "Good."
    bad = forge.push({"bot.yaml": "modle: x\n"})
    done = await wait("main", "--json")
    assert (done.code, done.json()["commit"]) == (1, bad) and "bot.yaml:1" in done.json()["problems"][0]
    assert (await wait(first)).code == 0


@pytest.mark.slow
async def test_a_commit_that_a_broken_one_overtook_does_not_count_as_serving(forge, deploy, wait):
    forge.push({"bot.yaml": base()})
    server = await deploy()
    await server.runtime.stop()
    overtaken = forge.push({"bot.yaml": base("Skipped.")})
    forge.push({"bot.yaml": "modle: x\n"})
    server = await deploy()
    done = await wait(overtaken)
    assert (done.code, server.runtime["bot"].config.instructions) in [(1, "Be terse."), (0, "Skipped.")]


async def test_a_commit_that_was_rolled_back_is_rejected(forge, deploy, wait):
    good, bad = forge.push({"bot.yaml": base()}), forge.push({"bot.yaml": base("Bad.")})
    await roll_back((await deploy()).runtime, to=good)
    done = await wait(bad)
    assert done.code == 1 and "rolled back" in done.out


async def test_an_unsigned_commit_is_rejected(forge, deploy, wait, tmp_path):
    key, signers = tmp_path / "key", tmp_path / "signers"
    await asyncio.to_thread(subprocess.run, ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    signers.write_text(f"* {key.with_suffix('.pub').read_text()}")
    for name, value in {"gpg.format": "ssh", "user.signingkey": key, "commit.gpgsign": "true"}.items():
        forge.person.git("config", name, value)
    forge.push({"bot.yaml": base()})
    await deploy(verify_signatures=signers)
    forge.person.git("config", "commit.gpgsign", "false")
    done = await wait(forge.push({"bot.yaml": base("Unsigned.")}))
    assert done.code == 1 and "not signed" in done.out


async def test_a_stale_tip_is_not_taken_for_the_branch_while_the_remote_is_down(forge, deploy, wait, tmp_path):
    forge.push({"bot.yaml": base()})
    syncer = syncer_of((await deploy()).runtime)
    assert (await wait("main")).code == 0
    unknown = await wait("f" * 40, "--timeout", 0)
    assert unknown.code == 3 and "not known" in unknown.out
    forge.bare.path.rename(tmp_path / "away")
    await until(lambda: syncer.status()["last_sync_age"] > 0.3)
    done = await wait("main", "--timeout", 0)
    assert done.code == 3 and "git fetch failed" in done.out


async def test_it_may_start_before_the_daemon_has_made_its_clone(forge, deploy, wait):
    forge.push({"agents/bot.yaml": base()})
    early = await wait("main", "--timeout", 0)
    assert early.code == 3 and "no daemon is running" in early.out
    waiting = asyncio.create_task(wait("main"))
    await deploy(path="agents")
    assert (await waiting).code == 0


async def test_with_a_url_head_is_that_of_the_checkout(forge, deploy, wait, monkeypatch):
    forge.push({"bot.yaml": base()})
    url = (await deploy()).url
    commit = forge.push({"bot.yaml": base("New.")})
    assert (await wait("HEAD", "--url", url, "--json", directory=forge.person.path)).json()["commit"] == commit
    assert "outside a checkout" in (await wait("HEAD", "--url", url, directory="nowhere")).err
    assert (await wait("main", "--url", url, directory="nowhere")).code == 0
    for wrong in ("127.0.0.1", "http://127.0.0.1:port", url.replace("//", "//me:hunter2@")):
        done = await wait(commit, "--url", wrong)
        assert done.code == 1 and "--url takes" in done.err and "hunter2" not in done.err
    monkeypatch.setenv("AGENTSD_TOKEN", "another-token")
    assert "refused the token" in (await wait(commit, "--url", url)).err


async def test_a_daemon_that_follows_nothing_answers_for_its_own_branch(agents, serve, wait):
    agents.init().write("bot.yaml", base())
    agents.commit()
    await serve(commit_edits=False)
    agents.write("bot.yaml", base("New."))
    assert (await wait(agents.commit(), directory=agents.path)).code == 0
    agents.write("bot.yaml", "modle: x\n")
    agents.commit()
    assert (await wait("HEAD", directory=agents.path)).code == 1


async def test_a_viewer_waits_for_the_branchs_tip_until_its_rollout_begins(forge, deploy, wait, monkeypatch):
    def push(instructions):
        return forge.push({"bot.yaml": base(instructions) + "rollout: {steps: [10]}\n"})

    push("Old.")
    server = await deploy()
    viewer = (await server.http.post("/api/tokens", json={"name": "ci", "role": "viewer"})).json()["token"]
    monkeypatch.setenv("AGENTSD_TOKEN", viewer)
    commit, remote = push("New."), ("--url", server.url)
    done = await wait("main", "--until-rollout", "--json", *remote)
    assert (done.code, done.json()["commit"], done.json()["rolling_out"]) == (0, commit, ["bot"])
    assert (await wait(commit, "--until-rollout", *remote)).out.startswith(f"{commit[:7]} has begun")
    assert (await server.http.get(f"/api/revisions/{commit}")).json()["state"] == "pending"
    (await server.http.post("/api/agents/bot/rollout/abort", json={})).raise_for_status()
    assert (await wait(commit, "--until-rollout", *remote)).code == 1
