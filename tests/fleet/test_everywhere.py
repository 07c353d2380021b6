"""The example fleet under `--follow`, in a cluster, in a larger repository, and in `plan`, `bisect` and backups."""

import asyncio
import shutil
from pathlib import Path

import pytest

from agentsd.errors import InvalidInput
from support.directory import Directory, use
from support.forge import Forge
from support.internals import CommandHost, reconcile_all, roll_back, sync

EXAMPLES = Path(__file__).parents[2] / "agents.d"
FLEET = {
    str(file.relative_to(EXAMPLES)): file.read_text()
    for file in EXAMPLES.rglob("*")
    if file.is_file() and file.stem not in ("on-call", "incident-bot", "support-bot") and file.suffix != ".pyc"
}
WITH_FEE = {
    "tools/billing.py": FLEET["tools/billing.py"].replace("FEE_EUR = 0", "FEE_EUR = 2"),
    "tools/new.py": "X = 1\n",
}
CHECK = """checks: {knows: {say: '/load_skill {"name": "late-refund"}', expect: {contains: five working days}}}\n"""


async def refund(runtime):
    return await use(runtime["billing"], "refund", order_id="A-1001")


@pytest.mark.parametrize("nodes", [1, 2], ids=["following", "in a cluster"])
@pytest.mark.slow
async def test_code_is_deployed_and_pinned_from_a_remote(start, tmp_path, request, nodes):
    forge = Forge(tmp_path / "forge")
    old = forge.push(FLEET)
    shared = {"database_url": request.getfixturevalue("postgres").new_database()} if nodes > 1 else {}
    one = await start(tmp_path / "one", follow=forge.url, env="staging", **shared)
    if nodes > 1:  # A process can be one live node.
        other = CommandHost(dir=tmp_path / "two", follow=forge.url, env="staging", **shared)
        with pytest.raises(InvalidInput, match="--env staging, and all nodes must agree"):
            await CommandHost(dir=tmp_path / "odd", follow=forge.url, **shared).__aenter__()
    assert "You handle billing." in (await one["front-desk"].send("A billing question.")).text
    assert one["billing"].status()["budget"]["runs"] == {"used": 1, "limit": 50}
    forge.push(WITH_FEE)
    await sync(one)
    await reconcile_all(one)
    assert await refund(one) == "Refunded 18 EUR."

    if nodes > 1:
        async with other:
            await roll_back(other, "billing", to=old)
    else:
        await roll_back(one, "billing", to=old)
    assert (await refund(one), one["billing"].status()["pinned"]) == ("Refunded 20 EUR.", old)
    assert one["shipping"].status()["pinned"] is None


@pytest.mark.slow
async def test_a_larger_repository_pins_a_shared_folder_and_a_backup_keeps_all_of_it(start, tmp_path, cli):
    project = Directory(tmp_path / "project").init()
    project.commit()
    agents = Directory(project / "agents.d")
    for path, text in FLEET.items():
        agents.write(path, text)
    runtime = await start(agents, env="staging")
    old = runtime["billing"].status()["commit"]
    for path, text in WITH_FEE.items():
        agents.write(path, text)
    await reconcile_all(runtime)
    await roll_back(runtime, "billing", to=old)
    await runtime.rename("billing", "money")
    assert agents.read("tools/billing.py") == WITH_FEE["tools/billing.py"]
    await runtime.stop()
    assert cli("backup", tmp_path / "backup.tar.gz", "--dir", agents.path).code == 0
    shutil.rmtree(project.path)

    restored = tmp_path / "new" / "agents.d"
    assert cli("restore", tmp_path / "backup.tar.gz", "--dir", restored).code == 0
    assert cli("show", "money", "--json", "--dir", restored).json()["budget"]["max_runs_per_day"] == 50
    runtime = await start(restored, env="staging")
    assert await use(runtime["money"], "refund", order_id="A-1001") == "Refunded 20 EUR."
    assert (restored / "tools/billing.py").read_text() == WITH_FEE["tools/billing.py"]


async def test_plan_and_bisect_see_python_and_skills(agents, cli):
    for path, text in (FLEET | {"billing.yaml": FLEET["billing.yaml"] + CHECK}).items():
        agents.write(path, text)
    agents.init().commit()
    for path, text in WITH_FEE.items():
        agents.write(path, text)
    planned = cli("plan").out
    assert "edit tools/billing.py, tools/new.py" in planned and planned.count("+FEE_EUR = 2") == 1
    agents.commit()
    skill = "skills/late-refund/SKILL.md"
    agents.write(skill, FLEET[skill].replace("five", "nine"))
    bad = agents.commit()
    agents.write("prompts/tone.md", "Later.")
    agents.commit()
    assert (await asyncio.to_thread(cli, "bisect", "billing", "knows", "--json")).json()["first_bad"]["commit"] == bad
