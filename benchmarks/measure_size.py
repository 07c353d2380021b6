"""A year of data, on SQLite and on PostgreSQL: what each thing that an operator does costs the customers' turns.

Each is done over and over for some seconds, or once if it takes longer, while two customers take turns with a model
that answers at once. Their p99 is compared with that of the quiet spells in between. A tenth of the data is tried
first, more briefly and under the same load, to see how each time grows.
"""

import asyncio
import contextlib
import itertools
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from harness import Result, compared, timed
from measure_cluster import Postgres, node_variables
from served import served
from slow_model import slow_model
from year_of_data import COMMONEST, fill_postgres, fill_sqlite

CONVERSATIONS, CUSTOMERS = 100_000, 2
BUSY_SECONDS, PAUSE_SECONDS = 5, 0.02
IDLE_SHARE = 0.01  # of the conversations, which a round of retention deletes
LIST = "/api/agents/bot/conversations"
SEARCHES = {
    "a search for the commonest word": f"{LIST}?query={COMMONEST}",
    "the same while typing": f"{LIST}?query={COMMONEST}&prefix=true&limit=50",
    "a search for two letters": f"{LIST}?query=th&prefix=true&limit=50",
}
MORE_READS = {
    "an export": "/api/users/user-7",
    "a search of memories": f"/api/agents/bot/memories?query={COMMONEST}&prefix=true",
    "the badly rated": f"{LIST}?rated=bad",
}


async def measure(bench):
    with slow_model(0) as model, Postgres() as postgres:
        bench.save(model=model, users={}, open_mode={"allow_memory_management": True})
        in_cluster = node_variables(bench, "")
        for kind in ("SQLite", "PostgreSQL"):
            seconds = {}
            for count in (round(CONVERSATIONS * bench.scale / 10), round(CONVERSATIONS * bench.scale)):
                variables = {"AGENTSD_STATE_DIR": str(Path(f"{kind}-{count}").resolve())}
                if kind == "PostgreSQL":
                    variables |= in_cluster | {"AGENTSD_DATABASE_URL": postgres.new_database()}
                site = Site(bench.directory if kind == "SQLite" else f"node-{count}", variables, count)
                await site.fill()
                trial = Trial(site, BUSY_SECONDS * bench.scale / (1 if seconds else 10))
                await trial.run()
                tenth, seconds = seconds, trial.seconds
            for result in results(kind, trial, tenth):
                yield result


def results(kind, trial, tenth):
    quiet = p99(trial.quiet)
    for name, turns in trial.turns.items():
        yield compared(f"{kind}: p99 during {name}", [p99(turns)], [quiet], 3)
    for name in SEARCHES:
        yield Result(f"{kind}: {name}", trial.seconds[name], 2000)
    for name in ("a backup", "a deletion", "an erasure"):
        yield Result(f"{kind}: {name}", trial.seconds[name])
    growth = {name: statistics.median(each) / statistics.median(tenth[name]) for name, each in trial.seconds.items()}
    for name in sorted(growth, key=growth.get)[-3:]:
        medians = ([statistics.median(each[name])] for each in (trial.seconds, tenth))
        yield compared(f"{kind}: over a tenth of the data, {name}", *medians, 10)


def p99(samples):
    return statistics.quantiles(samples, n=100, method="inclusive")[-1]


class Site:
    """A directory, and a database with `count` conversations."""

    def __init__(self, directory, variables, count):
        self.directory, self.variables, self.count = directory, variables, count
        self.url = variables.get("AGENTSD_DATABASE_URL")

    def served(self, **more):
        return served(self.directory, **self.variables, **more)

    async def fill(self):
        async with self.served() as daemon:
            commit = json.loads(await (await daemon.connect()).ask("GET", "/api/agents/bot"))["commit"]
        if self.url:
            fill_postgres(self.url, self.count, commit)
        else:
            fill_sqlite(Path(self.variables["AGENTSD_STATE_DIR"], "state.db"), self.count, commit)

    async def back_up(self):
        if self.url:
            command = ["nice", "pg_dump", "--format=custom", "--compress=1", "--file=backup", self.url]
        else:
            state = f"AGENTSD_STATE_DIR={self.variables['AGENTSD_STATE_DIR']}"
            command = ["env", state, sys.executable, "-m", "agentsd", "backup", "backup", "--dir", self.directory]
        assert await (await asyncio.create_subprocess_exec(*command, stdout=subprocess.DEVNULL)).wait() == 0
        Path("backup").unlink()


class Trial:
    """Times each operation, and the turns beside it."""

    def __init__(self, site, busy_seconds):
        self.site, self.busy_seconds = site, busy_seconds
        self.quiet, self.turns, self.seconds = [], {}, {}
        self._numbers = itertools.count()

    async def run(self):
        async with self.site.served() as daemon:
            await self._warm_up(daemon)
            for name, operation in (await self.operations(daemon)).items():
                async with self._customers(daemon, self.quiet):
                    await asyncio.sleep(self.busy_seconds / 5)
                await self._time(daemon, name, operation)
        await self._retention()

    async def operations(self, daemon):
        async def ask(method, path):
            with contextlib.closing(await daemon.connect()) as connection:  # An idle one would be closed meanwhile.
                return await connection.ask(method, path)

        def get(path):
            return lambda: ask("GET", path)

        routes = json.loads(await ask("GET", "/api/openapi.json"))["paths"]
        parts = {"name": "bot", "conversation": "c7", "user": "user-7", "revision": "HEAD", "digest": "0"}
        parts |= {"path": "instructions", "proposal": "0"}
        reads = {f"GET {path.removeprefix('/api')}": path.format(**parts) for path in routes if "get" in routes[path]}
        reads |= {name: f"{path}?user=user-7" for name, path in reads.items() if path.startswith("/v1/agents/")}
        reads["GET /conversations/export"] += "?agent=bot&conversation=c7"
        conversations, users = itertools.count(self.site.count // 2), itertools.count(10)
        return {
            **{name: get(path) for name, path in (reads | SEARCHES | MORE_READS).items()},
            "a backup": self.site.back_up,
            "an erasure of nobody": lambda: ask("DELETE", "/api/users/nobody"),
            "a deletion": lambda: ask("DELETE", f"{LIST}/c{next(conversations)}"),
            "an erasure": lambda: ask("DELETE", f"/api/users/user-{next(users)}"),
        }

    async def _time(self, daemon, name, operation):
        times = self.seconds[name] = []
        end = time.monotonic() + self.busy_seconds
        async with self._customers(daemon, self.turns.setdefault(name, [])):
            while time.monotonic() < end:
                with timed(times):
                    await operation()
                await asyncio.sleep(PAUSE_SECONDS)

    async def _retention(self):
        """The first round begins at the start. It is timed from when the daemon has warmed up."""
        name, last = "a round of retention", round(self.site.count * IDLE_SHARE) - 1
        async with self.site.served(AGENTSD_RETENTION_DAYS=str(365 * (1 - IDLE_SHARE))) as daemon:
            operator = await daemon.connect()
            with timed(self.seconds.setdefault(name, [])):
                await self._warm_up(daemon)
                async with self._customers(daemon, self.turns.setdefault(name, [])):
                    while b'"total"' in await operator.ask("GET", f"{LIST}/c{last}?limit=1"):
                        await asyncio.sleep(0.2)

    async def _warm_up(self, daemon):
        connection = await daemon.connect()
        for _ in range(3):
            await connection.say("Hello.", "warm-up")

    @contextlib.asynccontextmanager
    async def _customers(self, daemon, turns):
        """Customers who take turns, five to a conversation, until the block ends."""
        is_over = False

        async def converse(connection):
            while not is_over:
                number = next(self._numbers)
                user = f"user-{self.site.count // 10 + number % (self.site.count // 10)}"
                for _ in range(5):
                    with timed(turns):
                        await connection.say(f"Where is my {COMMONEST}?", f"new-{number}", user=user)
                    await asyncio.sleep(PAUSE_SECONDS)

        customers = [asyncio.create_task(converse(await daemon.connect())) for _ in range(CUSTOMERS)]
        try:
            yield
        finally:
            is_over = True
            await asyncio.gather(*customers)
