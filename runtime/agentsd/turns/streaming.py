"""Runs a turn as a stream of its events."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from types import UnionType

from agentsd.conversation.events import TurnEnded, TurnEvent, TurnEvents

RunTurn = Callable[[TurnEvents], Awaitable[TurnEnded]]
_BURST_SECONDS = 0.0005


async def streamed(
    run: RunTurn,
    kinds: type | UnionType = TurnEvent,
    keep_alive: float | None = None,
    at_once: Callable[[TurnEvent], bool] | None = None,
) -> AsyncGenerator[list[TurnEvent], None]:
    """Runs a turn, and yields its events of these `kinds`: together, all that have come since the last yield.

    With `keep_alive`, it yields an empty list after so many seconds without one. While the reader waits, an event is
    first offered to `at_once`, and is not yielded if that takes it. The rest of a burst is yielded together.
    """
    loop = asyncio.get_running_loop()
    waiting: list[TurnEvent] = []
    woken = loop.create_future()  # An `Event` would cost several times as much for each piece.
    last_sent = loop.time()
    is_idle = False
    timer: asyncio.TimerHandle | None = None

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    def listen(event: TurnEvent) -> None:
        nonlocal last_sent
        if not isinstance(event, kinds):
            return
        now = loop.time()
        if is_idle and not waiting and at_once and now - last_sent >= _BURST_SECONDS and at_once(event):
            last_sent = now
        else:
            waiting.append(event)
            wake()

    def check_silence(seconds: float) -> None:
        nonlocal timer
        left = last_sent + seconds - loop.time()
        if left <= 0:
            wake()
        timer = loop.call_later(left if left > 0 else seconds, check_silence, seconds)

    async def run_to_its_end() -> None:
        events = TurnEvents(listen)
        events.pass_on(await run(events))

    if keep_alive:
        check_silence(keep_alive)
    task = asyncio.create_task(run_to_its_end())
    task.add_done_callback(lambda done: done.cancelled() or done.exception())  # The reader may be gone.
    task.add_done_callback(lambda _: wake())
    try:
        while waiting or not task.done():
            is_idle = True
            await woken
            is_idle, woken = False, loop.create_future()
            if waiting or not task.done():
                batch, waiting = waiting, []
                last_sent = loop.time()
                yield batch
        task.result()  # raises what ended the turn
    finally:
        is_idle = False
        task.cancel()
        if timer:
            timer.cancel()
