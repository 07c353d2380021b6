import contextlib

import pytest

from support.crowd import shop_in


@pytest.fixture
async def open_shop(tmp_path):
    """`await open_shop(files)` gives a `Shop` that serves them."""
    async with contextlib.AsyncExitStack() as stack:
        yield lambda first, place="root": stack.enter_async_context(shop_in(tmp_path, place, first))
