import pytest

from web.shop import Customer, Shop


@pytest.fixture
def shop(provider, tmp_path):
    return Shop(provider, tmp_path / "ledger")


@pytest.fixture
def open_for(agents, shop, serve):
    """`await open_for()` starts the shop, and gives the browser of the user `ann`."""

    async def open_for(*arguments, settings=None, **options):
        shop.write(agents, *arguments, **options)
        return await Customer.named(await serve(**settings or {}), "ann")

    return open_for
