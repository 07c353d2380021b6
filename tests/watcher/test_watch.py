"""File events as hints."""

import asyncio

import pytest

from agentsd_watcher.watch import Watch
from support.waiting import until


async def test_hints_name_files_and_leave_out_what_git_does(agents):
    hints = []
    agents.write(".git/HEAD", "")
    watch = Watch(agents.path, hints.append)
    await watch.arm()
    await until(lambda: agents.write(".git/HEAD", "") and agents.write("bot.yaml", "") and any(hints))
    await watch.close()
    assert set().union(*hints) == {"bot.yaml"}


async def test_a_task_can_be_cancelled_while_it_renews_the_watch(agents):
    watch = Watch(agents.path, lambda _: None)
    await watch.arm()
    renewing = asyncio.create_task(watch.arm())
    await asyncio.sleep(0)
    renewing.cancel()
    with pytest.raises(asyncio.CancelledError):
        await renewing
    await watch.close()
