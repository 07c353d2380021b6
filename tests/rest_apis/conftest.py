import pytest

from rest_apis.shop_api import serving


@pytest.fixture
async def api(clean_machine, monkeypatch):
    async with serving() as api:
        monkeypatch.setenv("SHOP_URL", api.url)
        yield api


@pytest.fixture
async def other_api():
    async with serving() as api:
        yield api
