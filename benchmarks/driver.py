"""The loop of a `drive_NAME.py`: each line of input calls a method, and is answered with the method's milliseconds.

It runs in the peers' environments too, so it imports only the standard library.
"""

import asyncio
import contextlib
import json
import sys
import time


async def drive(side_class):
    answers, sys.stdout = sys.stdout, sys.stderr
    async with contextlib.AsyncExitStack() as stack:
        side = side_class(stack)
        # In a thread, so that the runtime's own tasks go on between the calls.
        while line := await asyncio.to_thread(sys.stdin.readline):
            name, arguments = json.loads(line)
            began = time.perf_counter()
            await getattr(side, name)(**arguments)
            print((time.perf_counter() - began) * 1000, file=answers, flush=True)
