"""Places where keys are kept, and servers that insist on them."""

import asyncio
import contextlib
import itertools

from support.waiting import until

OLD, NEW = "old-0f9e8d7c6b5a4938", "new-1a2b3c4d5e6f7081"
QUICK = {"settle_seconds": 0.01, "rescan_seconds": 0.05}


class EnvFile:
    """The working directory's `.env`, which is written in place."""

    reference, name = "${LOGIN}", "LOGIN"

    def __init__(self, folder):
        self.file = folder / ".env"

    def set(self, value):
        self.file.write_text(f"LOGIN={value}\n")


class MountedSecret:
    """A secret as the kubelet mounts it: each version has a folder, and the link `..data` is swapped."""

    def __init__(self, folder):
        self.folder, self._versions = folder / "mounted", itertools.count()
        self.folder.mkdir()
        self.file = self.folder / "login"
        self.file.symlink_to("..data/login")
        self.reference, self.name = f"${{file:{self.file}}}", str(self.file)

    def set(self, value):
        version = self.folder / f"..{next(self._versions)}"
        version.mkdir()
        (version / "login").write_text(value)
        (self.folder / "..data_tmp").symlink_to(version.name)
        (self.folder / "..data_tmp").replace(self.folder / "..data")


def demand_key(provider, *valid):
    """Has the provider refuse every other key, and quote it. Returns the set of valid ones, to change."""
    keys, answer = set(valid), provider.answer

    def guarded(request):
        if (key := request.headers["Authorization"].removeprefix("Bearer ")) not in keys:
            return provider.dialect.failure(401, f"Incorrect API key provided: {key}")
        return answer(request)

    provider.answer = guarded
    return keys


async def key_in_use(bot, provider):
    await bot.send("Hello", f"look-{len(provider.headers)}")
    return provider.headers[-1]["Authorization"].removeprefix("Bearer ")


def listen(runtime):
    events = []
    runtime.events.subscribe(events.append)
    return events


async def rotated(events, count=1):
    await until(lambda: sum(event.kind == "rotated" for event in events) >= count)
    return [event for event in events if event.kind == "rotated"]


@contextlib.asynccontextmanager
async def traffic(*requests):
    """Repeats each request while the block runs, and three times before and after. Gives the list of their results."""
    results, counts, stop = [], [0] * len(requests), asyncio.Event()

    async def repeat(index, request):
        while not stop.is_set():
            results.append(await request(counts[index]))
            counts[index] += 1

    async def flows():
        goal = max(counts) + 3
        await until(lambda: min(counts) >= goal or any(task.done() for task in tasks))

    tasks = [asyncio.create_task(repeat(*each)) for each in enumerate(requests)]
    try:
        await flows()
        yield results
        await flows()
    finally:
        stop.set()
        await asyncio.gather(*tasks)
