"""An agent's modules come from the revision, under the names that its own imports use."""

import sys

import pytest

from agentsd import AgentsdError
from support.directory import Directory, use
from support.internals import roll_back

RATES = "FEE = %d\n"


def tool(*imports, gives="FEE"):
    return "".join(f"{line}\n" for line in imports) + f"def fee():\n    return f'{{__name__}} {{{gives}}}'\n"


LAYOUTS = {
    "by its own name": ("shop/billing.py", "shop/rates.py", "from shop.rates import FEE", "shop.billing"),
    "under src": ("src/shop/billing.py", "src/shop/rates.py", "from shop.rates import FEE", "shop.billing"),
    "whole path": (
        "src/shop/billing.py",
        "src/shop/rates.py",
        "from src.shop.rates import FEE",
        "src.shop.billing",
    ),
    "as a script": ("shop/billing.py", "shop/rates.py", "from rates import FEE", "shop.billing"),
    "at the top": ("billing.py", "rates.py", "from rates import FEE", "billing"),
    "relatively at the top": ("billing.py", "rates.py", "from . import rates; from .rates import FEE", "billing"),
    "from another folder": ("shop/billing.py", "common/rates.py", "from common.rates import FEE", "shop.billing"),
    "from a file at the top": ("shop/billing.py", "rates.py", "from rates import FEE", "shop.billing"),
    "from its neighbour": ("src/shop/billing.py", "src/tax/rates.py", "from tax.rates import FEE", "shop.billing"),
    "without __init__": ("shop/pay/billing.py", "shop/rates.py", "from shop.rates import FEE", "shop.pay.billing"),
    "from above": ("shop/pay/billing.py", "shop/__init__.py", "from shop import FEE", "shop.pay.billing"),
    "beside the standard library": ("email/send.py", "email/rates.py", "from .rates import FEE", "agents_d.email.send"),
    "beside a package": ("cronsim/due.py", "cronsim/fee.py", "from .fee import FEE; from cronsim import CronSim", ""),
    "in a folder with a dash": ("my-shop/billing.py", "my-shop/rates.py", "from .rates import FEE", "my-shop.billing"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
async def test_an_edit_reaches_code_that_imports_it_though_an_old_copy_is_installed(
    agents, start, save, monkeypatch, tmp_path, layout
):
    entry, rates, imports, name = LAYOUTS[layout]
    agents.write("bot.yaml", f"tools: {{fee: {{file: '{entry}:fee'}}}}\n")
    installed = Directory(tmp_path / "installed")
    for directory in (agents, installed):
        directory.write(entry, tool(imports))
        directory.write(rates, RATES % 1)
    if layout != "as a script":
        monkeypatch.setattr(sys, "path", [*sys.path, str(installed.path), str(installed / "src")])
    runtime = await start()
    await save(runtime, {rates: RATES % 2})
    assert await use(runtime["bot"], "fee") == f"{name or 'agents_d.cronsim.due'} 2"


async def test_a_module_is_loaded_once_whatever_it_is_called_and_finds_its_data(agents, start):
    agents.write("bot.yaml", "tools: {fee: {file: 'src/shop/billing.py:fee'}}\n")
    agents.write("src/shop/__init__.py", "")
    agents.write("src/shop/motto.txt", "cheap")
    agents.write("src/shop/rates.py", "import shop.billing\nclass Rate: pass\n")
    imports = (
        "import pickle, rates, shop.rates, agents_d.src.shop.rates as whole",
        "from importlib.resources import files",
    )
    same = "rates is shop.rates is whole and type(pickle.loads(pickle.dumps(rates.Rate()))) is rates.Rate"
    agents.write("src/shop/billing.py", tool(*imports, gives=f'{same} and (files("shop") / "motto.txt").read_text()'))
    assert await use((await start())["bot"], "fee") == "shop.billing cheap"


async def test_a_file_named_as_a_missing_package_does_not_stand_in_for_it(agents, start):
    agents.write("bot.yaml", "tools: {fee: {file: 'shop/stripe.py:fee'}}\n")
    agents.write("shop/stripe.py", tool("import stripe"))
    error = (await start())["bot"].status()["error"]
    assert error["message"].endswith("No module named 'stripe'; add its package to `requirements`")


async def test_what_is_imported_from_elsewhere_in_the_directory_is_rolled_back_too(agents, start, save):
    files = {"shop/billing.py": tool("from common.rates import FEE"), "common/rates.py": "from limits import FEE\n"}
    for path, text in (files | {"limits.py": RATES % 1, "unused.py": "def broken(:"}).items():
        agents.write(path, text)
    agents.write("bot.yaml", "tools: {fee: {file: 'shop/billing.py:fee'}}\n")
    runtime = await start()
    old = agents.head()
    await save(runtime, {"limits.py": RATES % 2})
    assert agents.subjects()[0] == "bot: edit limits.py"
    await roll_back(runtime, to=old)
    assert (await use(runtime["bot"], "fee"), agents.read("limits.py")) == ("shop.billing 1", RATES % 1)


async def test_a_folder_that_shares_a_files_name_with_an_installed_package_does_not_hide_it(agents, start):
    agents.write("bot.yaml", "tools: {fee: {file: 'cronsim/explain.py:fee'}}\n")
    agents.write("cronsim/explain.py", tool("from cronsim import CronSim", gives="CronSim.__name__"))
    assert await use((await start())["bot"], "fee") == "agents_d.cronsim.explain CronSim"


async def test_a_name_that_two_folders_have_is_refused(agents, start):
    agents.write("bot.yaml", "tools: {eu: {file: 'eu/main.py:fee'}, us: {file: 'us/main.py:fee'}}\n")
    for folder in ("eu", "us"):
        agents.write(f"{folder}/main.py", tool("from rates import FEE"))
        agents.write(f"{folder}/rates.py", RATES % 1)
    assert "rates could be eu/rates or us/rates" in (await start())["bot"].status()["error"]["message"]


@pytest.mark.slow
def test_a_rejected_edit_runs_neither_in_a_new_worker_nor_in_a_process_that_a_tool_spawns(agents, daemon):
    spawns = 'multiprocessing.get_context("spawn").Pool(1).apply(rates.fee)'
    agents.write("bot.yaml", "model: echo\ntools: {fee: {file: 'shop/billing.py:fee'}}\n")
    agents.write("shop/billing.py", tool("import multiprocessing, rates", gives=f"[rates.fee(), {spawns}]"))
    agents.write("rates.py", "def fee(): return 1\n")
    running = daemon()
    running.stop()
    (agents / "rates.py").unlink()
    agents.write("rates/__init__.py", "def fee(): return 2\n")
    agents.write("bot.yaml", agents.read("bot.yaml") + "typo: 1\n")
    assert running.start().say("bot", "/fee").endswith("shop.billing [1, 1]")


async def test_a_waiting_call_goes_stale_when_a_folder_that_its_tool_imports_changes(agents, start, save):
    agents.write("bot.yaml", "tools: {fee: {file: 'shop/billing.py:fee'}}\ntool_rules: {fee: {approval: true}}\n")
    agents.write("shop/billing.py", tool("from common.rates import FEE"))
    agents.write("common/rates.py", RATES % 1)
    runtime = await start()
    await use(runtime["bot"], "fee")
    [call] = runtime["bot"].status()["calls"]
    await save(runtime, {"common/rates.py": RATES % 2})
    with pytest.raises(AgentsdError, match="stale"):
        await runtime["bot"].approve_call(call)
