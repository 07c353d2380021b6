import contextlib

import pytest

from agentsd.settings import Settings
from agentsd.store.store import Store
from support.repetition import first_is_quick


@pytest.fixture
def migrated_once():
    """Here each database is built by its migrations."""


@pytest.fixture(params=first_is_quick(["sqlite", "postgresql"]))
def settings(request):
    if request.param == "sqlite":
        return Settings()
    return Settings(database_url=request.getfixturevalue("postgres").new_database())


@pytest.fixture
async def open_store(tmp_path, settings):
    """Each call gives another store on the same database."""
    async with contextlib.AsyncExitStack() as stack:

        async def open_store():
            store = Store(tmp_path, settings)
            stack.push_async_callback(store.close)
            await store.open()
            return store

        yield open_store


@pytest.fixture
async def store(open_store):
    return await open_store()
