"""Commits two files to the directory `argv[1]`, and is killed before its `argv[2]`th step on the disk."""

import os
import signal
import sys
from pathlib import Path

from agentsd_watcher import Advance, Folder, Repository, locate

WRITTEN = {"overlays/bot.yaml": b"version: 1\n", "gone.txt": None}
_STEPS = {"os.link", "os.rename", "os.remove", "subprocess.Popen"}


def open_repository(directory):
    return Repository(locate(Path(directory)), Folder(Path(directory), 1000))


def prepare(repo):
    new = repo.draft(repo.head(), WRITTEN, "written\n", repo.user)
    return Advance(repo.head(), new, frozenset(WRITTEN), frozenset(WRITTEN)), {"refs/agentsd/test": new}


def main(directory, steps_left):
    repo = open_repository(directory)
    move, refs = prepare(repo)

    def count(event, arguments):
        nonlocal steps_left
        if event in _STEPS or (event == "open" and arguments[1] == "w"):
            steps_left -= 1
            if steps_left == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    repo.advance(move, refs)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
