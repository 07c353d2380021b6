"""An agent under `rollout` in each kind of deployment, and a crowd of new customers who say what they get."""

import asyncio
import contextlib
import itertools
import json
import re

from agentsd import Runtime
from support.directory import Directory
from support.forge import Forge
from support.internals import reconcile_all, sync
from support.waiting import until

PLACES = ["root", "larger", "follow"]
ROLLOUT = {"steps": [50], "min_conversations": 10_000}
OPEN = {"execution_mode": "open", "open_mode": {"allow_identity_change": True, "allow_tool_creation": True}}
_NUMBERS = itertools.count()


def file(instructions, **keys):
    """A base file. A key that is None is left out."""
    keys = {"instructions": instructions, "rollout": ROLLOUT, **OPEN, **keys}
    return "".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items() if value is not None)


def code(answer):
    return {"code": f"def run(): return {answer!r}"}


class Shop:
    """`root` and `larger` are edited in place, and the latter's edits stay uncommitted until they must be."""

    def __init__(self, folder, place, **settings):
        self.folder, self.place, self.name, self._stack = folder, place, "bot", contextlib.AsyncExitStack()
        self.settings = {"rescan_seconds": 0.2, "settle_seconds": 0.01, **settings}
        if place == "follow":
            self.forge = Forge(folder)
            self.person, self.path = self.forge.person, folder / "clone"
            self.settings["follow"] = self.forge.url
        else:
            self.root = Directory(folder / "project").init()
            self.person = Directory(self.root / "agents.d") if place == "larger" else self.root
            self.path = self.person.path
        self.runtime = None

    @property
    def bot(self):
        return self.runtime[self.name]

    async def close(self):
        await self._stack.aclose()
        self.runtime = None

    async def restart(self):
        await self.close()
        await self.settle()

    async def settle(self):
        if self.runtime is None:
            self.runtime = await self._stack.enter_async_context(Runtime(self.path, **self.settings))
        await (sync if self.place == "follow" else reconcile_all)(self.runtime)

    async def edit(self, files, *, commit=False):
        """Returns the person's commit if there is one, and otherwise the commit that then serves."""
        files = {f"{self.name}.yaml": files} if isinstance(files, str) else files
        made = None
        if self.place == "follow":
            made = self.forge.push(files)
        else:
            for name, content in files.items():
                (self.person / name).unlink() if content is None else self.person.write(name, content)
            made = self.person.commit() if commit or not self.runtime else None
        await self.settle()
        return made or self.bot.status()["commit"]

    async def revert(self, commit, and_then=None):
        """`git revert`, and perhaps a further commit that arrives with it."""
        if self.place == "follow":
            self.forge.check_out("main")
        self.person.git("revert", "--no-edit", commit)
        for name, content in (and_then or {}).items():
            self.person.write(name, content)
        made = self.person.commit() if and_then else self.person.head()
        if self.place == "follow":
            self.person.git("push", "--quiet", "origin", "HEAD:refs/heads/main")
        await self.settle()
        return made

    async def move_to_a_fresh_clone(self):
        path = self.folder / f"fresh-{next(_NUMBERS)}"
        if self.place == "follow":
            await self.settle()
            self.path = path
        else:
            if self.person.git("status", "--porcelain"):
                self.person.commit()
                await until(lambda: "Snapshot" not in self.person.trailers(self.bot.status()["commit"]))
            self.root.git("clone", "--quiet", ".", path)
            self.root = Directory(path)
            self.person = Directory(path / "agents.d") if self.place == "larger" else self.root
            self.path = self.person.path
        await self.restart()

    async def crowd(self, text="Hi", size=24):
        """The different replies that new customers get."""
        replies = await asyncio.gather(*(self.bot.send(text, f"new-{next(_NUMBERS)}") for _ in range(size)))
        return {reply.text for reply in replies}

    async def heard(self):
        """The instructions that new customers get, having checked them against what the agent says that they get."""
        found = {instructions_in(text) for text in await self.crowd()}
        assert found == promised(self.bot.sides())
        status = self.bot.status()
        assert bool(status["rollout"]) == bool(self.bot.sides()["candidate"]) and not status["error"]
        return found

    @property
    def held(self):
        return (self.bot.status()["held"] or {"values": []})["values"]


def instructions_in(reply):
    """Every text in these tests is made of words that end in a full stop."""
    return " ".join(re.search(r"(?:Instructions: |\[)((?:\w+\.\s*)+)", reply)[1].split())


def promised(sides):
    return {" ".join(sides[side]["config"]["instructions"].split()) for side in ("stable", "candidate") if sides[side]}


@contextlib.asynccontextmanager
async def shop_in(folder, place, first, **settings):
    shop = Shop(folder, place, **settings)
    try:
        shop.first = await shop.edit(first)
        yield shop
    finally:
        await shop.close()
