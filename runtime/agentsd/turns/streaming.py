"""A turn as a stream of pieces."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace

from agentsd.conversation.turn import Piece, Reply, Turn

_BURST_SECONDS = 0.0005


async def streamed(
    run: Callable[[Turn], Awaitable[Reply]],
    turn: Turn,
    keep_alive: float | None = None,
    at_once: Callable[[Piece], bool] | None = None,
) -> AsyncGenerator[list[Piece] | Reply, None]:
    """Runs a turn, and yields the pieces of its reply that are waiting, together, and at last the whole `Reply`.

    With `keep_alive`, it yields an empty list after so many seconds without a piece. While the reader waits, a piece is
    first offered to `at_once`, and is not yielded if that takes it. The rest of a burst is yielded together.
    """
    loop = asyncio.get_running_loop()
    waiting: list[Piece] = []
    woken = loop.create_future()  # An `Event` would cost several times as much for each piece.
    last_sent = loop.time()
    is_idle = False
    timer: asyncio.TimerHandle | None = None

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    def on_piece(piece: Piece) -> None:
        nonlocal last_sent
        now = loop.time()
        if is_idle and not waiting and at_once and now - last_sent >= _BURST_SECONDS and at_once(piece):
            last_sent = now
        else:
            waiting.append(piece)
            wake()

    def check_silence(seconds: float) -> None:
        nonlocal timer
        left = last_sent + seconds - loop.time()
        if left <= 0:
            wake()
        timer = loop.call_later(left if left > 0 else seconds, check_silence, seconds)

    if keep_alive:
        check_silence(keep_alive)
    task = asyncio.ensure_future(run(replace(turn, on_piece=on_piece)))
    task.add_done_callback(lambda done: done.cancelled() or done.exception())  # The reader may be gone.
    task.add_done_callback(lambda _: wake())
    try:
        while waiting or not task.done():
            is_idle = True
            await woken
            is_idle, woken = False, loop.create_future()
            if waiting or not task.done():
                pieces, waiting = waiting, []
                last_sent = loop.time()
                yield pieces
        yield task.result()
    finally:
        is_idle = False
        task.cancel()
        if timer:
            timer.cancel()
