"""An agent's modules come from the revision, under the names that its own imports use."""

import sys

import pytest

from support.directory import Directory, use

RATES = "FEE = %d\n"


def tool(*imports, gives="FEE"):
    return "".join(f"{line}\n" for line in imports) + f"def fee():\n    return f'{{__name__}} {{{gives}}}'\n"


LAYOUTS = {
    "by its own name": ("shop/billing.py", "shop/rates.py", "from shop.rates import FEE", "shop.billing"),
    "under src": ("src/shop/billing.py", "src/shop/rates.py", "from shop.rates import FEE", "shop.billing"),
    "by the whole path": ("src/shop/billing.py", "src/shop/rates.py", "from src.shop.rates import FEE", "shop.billing"),
    "as a script": ("shop/billing.py", "shop/rates.py", "from rates import FEE", "shop.billing"),
    "at the top": ("billing.py", "rates.py", "from rates import FEE", "billing"),
    "relatively at the top": ("billing.py", "rates.py", "from . import rates; from .rates import FEE", "billing"),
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
    agents.write("src/shop/rates.py", "import src.shop.billing\nclass Rate: pass\n")
    imports = "import pickle, rates, shop.rates, src.shop.rates as whole", "from importlib.resources import files"
    same = "rates is shop.rates is whole and type(pickle.loads(pickle.dumps(rates.Rate()))) is rates.Rate"
    agents.write("src/shop/billing.py", tool(*imports, gives=f'{same} and (files("shop") / "motto.txt").read_text()'))
    assert await use((await start())["bot"], "fee") == "shop.billing cheap"


async def test_a_missing_module_is_rejected_with_what_to_do(agents, start, save):
    agents.write("bot.yaml", "tools: {fee: {file: 'shop/pay/stripe.py:fee'}}\n")
    agents.write("shop/pay/stripe.py", tool(gives="1"))
    agents.write("shop/rates.py", RATES % 1)
    runtime = await start()
    for imports, advice in {"import stripe": "`requirements`", "import shop.rates": "shop/__init__.py"}.items():
        await save(runtime, {"shop/pay/stripe.py": tool(imports)})
        assert runtime["bot"].status()["error"]["message"].endswith(advice)
