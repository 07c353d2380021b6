"""One stateful graph under agentsd and under plain LangGraph with its SQLite saver, both as libraries."""

import asyncio
import contextlib
import json
import sqlite3
import time
from dataclasses import replace
from functools import partial

from harness import TEXT, WARM_UP, Result, compared
from measure_files import new_repository
from measure_promptise import running
from peers import environment

TURNS = 100  # of two messages each
ROUNDS = 20  # in each conversation, half before its 200th message and half after
CONVERSATIONS = 3
INDEXING = 2  # seconds, for agentsd to add the last messages to its search index
ITEMS = ("tea", "jam", "oil", "rye", "egg")
OURS = {"all messages": {"conversation_max_messages": 1000}, "default window": {}}
THEIRS = {"SqliteSaver": {}, "AsyncSqliteSaver": {"is_async": True}, "durability=exit": {"durability": "exit"}}


class Shop:
    """The graph on one side, with a database of its own."""

    def __init__(self, bench, side, directory, graph, sees_all):
        self._bench, self._side, self._directory = bench, side, directory
        self._has_model, self._sees_all = graph == "with_model", sees_all

    async def turn(self, conversation, number):
        """Its milliseconds. The reply must have the cart that the earlier turns have filled."""
        cart = {ITEMS[each % len(ITEMS)]: each % 9 + 1 for each in range(number + 1)}
        item = ITEMS[number % len(ITEMS)]
        expected = json.dumps(cart, sort_keys=True) + (f" after {2 * number + 1} messages" if self._sees_all else "")
        turn = {"conversation": conversation, "text": f"{cart[item]} {item} please. {TEXT}", "expected": expected}
        since = time.monotonic()
        taken = await self._side.call("graph_turn", directory=str(self._directory), **turn)
        if self._has_model:
            self._bench.verify(since, expected, 2 * number if self._sees_all else None)
        return taken

    async def take_turns(self, conversation, numbers):
        for number in numbers:
            await self.turn(conversation, number)

    def _database(self):
        [file] = self._directory.rglob("state.db")
        return file

    def _ask(self, statement):
        with contextlib.closing(sqlite3.connect(self._database(), timeout=30)) as database:
            return database.execute(statement).fetchone()[0]

    def file_bytes(self):
        is_busy = self._ask("PRAGMA wal_checkpoint(TRUNCATE)")
        assert not is_busy, "the write-ahead log is not in the file yet"
        return self._database().stat().st_size

    def state_bytes(self):
        return self._ask('SELECT sum(length(CAST(turn || "commit" || body AS BLOB))) FROM graph_states')


async def measure(bench):
    variables = environment(bench)
    for graph in ("with_model", "without_model"):
        async with running(bench, "agentsd", variables) as ours, running(bench, "saver", variables) as theirs:
            shops = {}
            for side, settings in ((ours, OURS), (theirs, THEIRS)):
                for name, options in settings.items():
                    directory = bench.directory.with_name(f"{graph}-{len(shops)}")
                    new_repository(directory)
                    await side.call("start_graph", directory=str(directory), graph=graph, **options)
                    shops[name] = Shop(bench, side, directory, graph, sees_all=name != "default window")
            for part in (storage, turns):
                async for result in part(bench, shops, has_targets=graph == "with_model"):
                    yield replace(result, name=f"{graph.replace('_', ' ')}: {result.name}")


async def storage(_bench, shops, has_targets):
    """What the first conversation adds to each database."""
    grown = {}
    for name, shop in shops.items():
        empty = shop.file_bytes()
        await shop.take_turns("stored", range(10))
        early = shop.state_bytes() if name in OURS else None
        await shop.take_turns("stored", range(10, TURNS))
        await asyncio.sleep(INDEXING)
        grown[name] = shop.file_bytes() - empty
        yield Result(f"storage, {name}", [grown[name] / 1024], unit=" KiB")
        if early:
            label = f"state rows, turn 10 to {TURNS}, {name}, from {early} B"
            yield Result(label, [shop.state_bytes() - early], 0, " B")
    for name in ("SqliteSaver", "durability=exit"):
        times = grown[name] / max(grown[each] for each in OURS)
        target = 10 if has_targets and name == "SqliteSaver" else None
        yield Result(f"storage, {name} / agentsd's larger", [times], target, "x", more_is_better=True)


async def turns(bench, shops, has_targets):
    """The scale changes the number of conversations, so that their lengths stay the same."""
    first = TURNS - ROUNDS // 2 - WARM_UP
    samples = {name: [] for name in shops}

    async def turn(shop, conversation, run):
        await asyncio.sleep(0.02)  # For whatever the side before still does after its own turn.
        return await shop.turn(conversation, first + run)

    for conversation in map(str, range(max(1, round(CONVERSATIONS * bench.scale)))):
        for shop in shops.values():
            await shop.take_turns(conversation, range(first))
        sides = (partial(turn, shop, conversation) for shop in shops.values())
        for name, taken in zip(shops, await replace(bench, scale=1).rounds(ROUNDS, *sides), strict=True):
            samples[name] += taken
    for ours in OURS:
        for theirs in THEIRS:
            target = 1 if has_targets and theirs == "SqliteSaver" else None
            yield compared(f"turn, {ours} / {theirs}", samples[ours], samples[theirs], target)
