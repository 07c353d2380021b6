"""A bare repository, and a person's clone of it."""

import os

from support.directory import Directory


class Forge:
    def __init__(self, folder):
        self.bare, self.person = Directory(folder / "remote.git"), Directory(folder / "person").init()
        self.url = os.fspath(self.bare)
        self.bare.git("init", "--quiet", "--bare", "--initial-branch=main")
        self.person.git("remote", "add", "origin", self.url)

    def push(self, files, message="by hand", branch="main"):
        """Commit these files, None for one that goes, on top of the remote's branch. Returns the commit."""
        self.check_out(branch)
        for name, content in files.items():
            (self.person / name).unlink() if content is None else self.person.write(name, content)
        commit = self.person.commit(message)
        self.person.git("push", "--quiet", "origin", f"HEAD:refs/heads/{branch}")
        return commit

    def check_out(self, branch):
        if self.tip(branch):
            self.person.git("fetch", "--quiet", "origin")
            self.person.git("checkout", "--quiet", "--detach", f"origin/{branch}")

    def tip(self, branch="agentsd/live"):
        return self.bare.git("rev-parse", "--quiet", "--verify", f"refs/heads/{branch}", check=False)

    def read(self, name, branch="agentsd/live"):
        """Empty if it is not there."""
        return self.bare.git("show", f"{branch}:{name}", check=False)
