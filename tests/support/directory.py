"""An agents directory, used as a person would: with an editor and the git command line."""

import json
import subprocess
import textwrap
from pathlib import Path

OPEN = """\
instructions: Be terse.
execution_mode: open
open_mode:
  allow_identity_change: true
"""


def modify(instructions):
    """The message that makes `echo`, or the HTTP stand-in, rewrite its instructions."""
    return call("modify_instructions", new_instructions=instructions)


def call(tool, /, **arguments):
    return f"/{tool} {json.dumps(arguments)}"


async def use(process, tool, /, conversation="default", **arguments):
    """Has the model call a tool, and returns what the tool answered."""
    await process.send(call(tool, **arguments), conversation)
    return (await process.messages(conversation))[-2]["content"]


class Directory:
    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)

    def __fspath__(self):
        return str(self.path)

    def __truediv__(self, name):
        return self.path / name

    def write(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return file

    def read(self, name):
        return (self.path / name).read_text()

    def git(self, *arguments, check=True):
        done = subprocess.run(["git", *map(str, arguments)], cwd=self.path, capture_output=True, text=True)
        assert not (check and done.returncode), f"git {arguments}: {done.stderr}"
        return done.stdout.rstrip("\n")

    def init(self):
        self.git("init", "--quiet", "--initial-branch=main")
        return self

    def commit(self, message="by hand"):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.head()

    def head(self):
        return self.git("rev-parse", "HEAD")

    def subjects(self, *arguments):
        """Newest first."""
        return self.git("log", "--format=%s", *arguments).splitlines()

    def trailers(self, revision="HEAD"):
        lines = self.git("log", "-1", "--format=%(trailers)", revision).splitlines()
        return dict(line.split(": ", 1) for line in lines if line)

    def all_objects(self):
        """The bytes of every git object, reachable or not."""
        command = ["git", "cat-file", "--batch-all-objects", "--batch"]
        return subprocess.run(command, cwd=self.path, capture_output=True, check=True).stdout
