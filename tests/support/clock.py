"""A clock that a test can move forward, so that the product runs with its real durations.

It moves `time.time`, `time.monotonic`, the product's `datetime.now` and the event loop's timers together, in this
process. Between moves it runs as usual. Files' times stay real, and so does whatever took one of those functions at
import: the patience of `waiting.py`, and a dataclass's `default_factory=time.time`.

A move also brings every timeout nearer, so make a long one only while no request is under way.
"""

import asyncio
import inspect
import sys
import time
from datetime import datetime
from importlib import import_module

_STEP_SECONDS, _REAL_STEP_SECONDS = 0.25, 0.01


class _Datetime(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.fromtimestamp(time.time(), tz)


class Clock:
    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch
        # Undone after the test, since a library that is first imported during it may keep the two functions below.
        for name, value in {"_ahead": 0, "_wall": time.time, "_monotonic": time.monotonic}.items():
            setattr(self, name, value)
            monkeypatch.setattr(self, name, value)
        monkeypatch.setattr(time, "time", lambda: self._wall() + self._ahead)
        monkeypatch.setattr(time, "monotonic", lambda: self._monotonic() + self._ahead)
        import_module("agentsd.app.startup")  # It imports the services, which `Runtime` would do only later.
        for name, module in list(sys.modules.items()):
            if name.startswith("agentsd.") and vars(module).get("datetime") is datetime:
                monkeypatch.setattr(module, "datetime", _Datetime)

    def advance(self, seconds):
        """Moves time at once. The timers that are then due fire when the event loop next runs."""
        self._ahead += seconds

    def freeze(self):
        """From now on only `advance` moves time. It is for a test without an event loop."""
        wall, monotonic = self._wall(), self._monotonic()
        self._wall, self._monotonic = lambda: wall, lambda: monotonic

    async def hurry(self, awaitable, seconds=10):
        """Awaits something, while time gains up to `seconds` in small steps. No longer timeout can fire by that."""
        task = asyncio.ensure_future(awaitable)
        for _ in range(round(seconds / _STEP_SECONDS)):
            if (await asyncio.wait([task], timeout=_REAL_STEP_SECONDS))[0]:
                break
            self.advance(_STEP_SECONDS)
        return await task

    def skip_pauses(self, module):
        """Whenever `module` begins an `asyncio.sleep` or `wait_for`, moves time to just before its end.

        So time moves only while that code waits, and never during one of its attempts.
        """
        call_at = asyncio.BaseEventLoop.call_at

        def skipping(loop, when, *arguments, **keywords):
            if _who_pauses() == module.__name__ and (pause := when - loop.time()) > 0:
                self.advance(pause - min(pause / 20, 0.02))  # The rest is real, or a polling loop would spin.
            return call_at(loop, when, *arguments, **keywords)

        self._monkeypatch.setattr(asyncio.BaseEventLoop, "call_at", skipping)


def _who_pauses():
    """The name of the module that is calling `asyncio.sleep` or `asyncio.wait_for`, if any is."""
    frame = inspect.currentframe()
    while frame and frame.f_code not in (asyncio.sleep.__code__, asyncio.wait_for.__code__):
        frame = frame.f_back
    return frame and frame.f_back.f_globals["__name__"]
