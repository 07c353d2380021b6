"""The four ways to run agentsd, each as the few things that a person does to it, and all that it has stored."""

import random
import shutil
import subprocess
import tempfile
from functools import cached_property
from pathlib import Path

from support.daemon import Daemon
from support.directory import Directory
from support.forge import Forge
from support.large_database import make_large
from support.postgres import query


class WorkTree:
    """A daemon on a directory that is its own repository, and that commits each edit."""

    has_commit = True  # for its last edit, which git can then revert
    can_rename = True

    def __init__(self, folder, files, chance, options):
        self.chance, self.agents = chance, self._directory(folder)
        for name, text in files.items():
            self.agents.write(name, text)
        self.repository.commit()
        self.nodes = [Daemon(self.agents, **options).start()]

    def _directory(self, folder):
        self.repository = Directory(folder / "agents.d").init()
        return self.repository

    @property
    def node(self):
        return self._which_node.choice(self.nodes)

    @cached_property
    def _which_node(self):
        """Apart from the walk's own chance, since the number of requests varies with how a rollout assigns users."""
        return random.Random(0)

    def close(self):
        for node in self.nodes:
            node.close()

    def restart(self):
        node = self.node
        node.kill() if self.chance.random() < 0.5 else node.stop()
        node.start()

    def restore_a_backup(self):
        """The disk is lost just after a backup."""
        node = self.node
        with tempfile.TemporaryDirectory() as folder:
            node.report("backup", file := Path(folder) / "backup.tar.gz")
            node.kill()
            for lost in self._folders():
                shutil.rmtree(lost)
            node.report("restore", file)
        node.start()

    def read(self, name):
        return self.agents.read(name)

    def edit(self, name, text):
        self.agents.write(name, text)
        self._load(name)

    def revert(self, name):
        """Takes back the last edit of a file with git."""
        self.agents.git("revert", "--no-edit", self.agents.git("log", "-1", "--format=%H", "--", name))
        self._load(name)

    def stored(self):
        """The bytes of the state, and of the git objects that a ref leads to."""
        state = (self.repository / ".git" / "agentsd").rglob("state.db*")
        return b"".join(file.read_bytes() for file in state) + _reachable(self.repository)

    def _load(self, name):
        for file in sorted(self.agents.path.glob("*.yaml")):
            if name == file.name or name in file.read_text():
                self.node.http.post(f"/api/agents/{file.stem}/reload").raise_for_status()

    def _folders(self):
        return [self.repository]


class LargerRepository(WorkTree):
    """Here an edit serves from a snapshot, until the person commits it. The database is rewritten by a swap."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        [file] = (self.repository / ".git" / "agentsd").rglob("state.db")
        make_large(file)

    def _directory(self, folder):
        self.repository, self._last_edits = Directory(folder / "project").init(), {}
        self.repository.write("README.md", "A larger project.\n")
        return Directory(self.repository / "ops" / "agents.d")

    def edit(self, name, text):
        self.has_commit = self.chance.random() < 0.5
        self._last_edits[name] = self.read(name), self.has_commit
        if self.has_commit:
            self.repository.commit("Earlier edits")
        super().edit(name, text)
        if self.has_commit:
            self.repository.commit(f"Edit {name}")
            self._load(name)

    def revert(self, name):
        before, has_commit = self._last_edits[name]
        super().revert(name) if has_commit else super().edit(name, before)


class Following(WorkTree):
    """A daemon that deploys what is pushed to a remote."""

    can_rename = False

    def __init__(self, folder, files, chance, options, count=1):
        self.chance, self.forge, self.state = chance, Forge(folder), folder / "user-state"
        self.forge.push(files)
        flags = ("--follow", self.forge.url, "--interval", "3600")
        self.nodes = [Daemon(folder / f"node-{number}", *flags, **options).start() for number in range(count)]

    def read(self, name):
        return self.forge.read(name, "main") + "\n"

    def edit(self, name, text):
        self.forge.push({name: text})
        self._load(name)

    def revert(self, name):
        person = self.forge.person
        person.git("revert", "--no-edit", person.git("log", "-1", "--format=%H", "--", name))
        person.git("push", "--quiet", "origin", "HEAD:main")
        self._load(name)

    def stored(self):
        for node in self.nodes:  # Each pushes the deletion of a proposal's branch, or learns of it.
            node.http.post("/api/sync").raise_for_status()
        clones = (Path(node.directory) for node in self.nodes)
        state = b"".join(file.read_bytes() for file in self.state.rglob("state.db*"))
        return state + b"".join(map(_reachable, [self.forge.bare, *clones]))

    def _load(self, _):
        self.node.http.post("/api/sync").raise_for_status()

    def _folders(self):
        return [self.node.directory, self.state]


class Cluster(Following):
    """Two nodes on PostgreSQL. Each request goes to either."""

    def __init__(self, folder, files, chance, options, postgres):
        self.url = postgres.new_database()
        env = {**options["env"], "AGENTSD_DATABASE_URL": self.url, "AGENTSD_DRAIN_SECONDS": "0"}
        super().__init__(folder, files, chance, options | {"env": env}, count=2)

    def restore_a_backup(self):
        """A cluster's backup is PostgreSQL's own. Here a node loses its disk, which is only a cache."""
        node = self.node
        node.kill()
        shutil.rmtree(node.directory)
        node.start()

    def stored(self):
        tables = query(self.url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        rows = [row for (table,) in tables for row in query(self.url, f"SELECT * FROM {table}")]
        packed = Directory(tempfile.mkdtemp(dir=self.state)).init()
        for (pack,) in query(self.url, "SELECT pack FROM git_packs"):
            subprocess.run(["git", "unpack-objects", "-q"], cwd=packed, input=pack, check=True)
        return repr(rows).encode() + packed.all_objects() + super().stored()


def _reachable(repository):
    def git(*arguments, given=None):
        return subprocess.run(["git", *arguments], cwd=repository, input=given, capture_output=True, check=True).stdout

    return git("cat-file", "--batch", given=git("rev-list", "--all", "--reflog", "--objects", "--no-object-names"))
