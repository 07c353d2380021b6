"""A folder's listing reads the same from the disk and from a commit."""

import contextlib

import pytest

from agentsd_watcher import FileReading, Folder, Repository, locate
from support.directory import Directory


@pytest.fixture(params=["", "ops/agents/"], ids=["at the root", "in a larger repository"])
def place(tmp_path, request):
    root = Directory(tmp_path / "project").init()
    agents = Directory(root / request.param)
    for path in ("top.py", "tools/a.py", "tools/deep/b.py", "tools/notes.md", "tools/.hidden.py", "lib/c.py"):
        agents.write(path, path)
    (agents / "tools/linked").symlink_to("../lib")
    root.commit()
    for clutter in ("tools/__pycache__/a.py", "tools/a.py~", "tools/.a.py.swp", "tools/#a.py#"):
        agents.write(clutter, "")
    folder = Folder(agents.path, 1000)
    with contextlib.closing(Repository(locate(agents.path), folder)) as repo:
        yield agents, folder, repo


@pytest.mark.parametrize(
    ("listing", "paths"),
    [
        ("tools/**.py", "tools/a.py tools/deep/b.py tools/linked/c.py"),
        ("tools/**", "tools/a.py tools/deep/b.py tools/linked/c.py tools/notes.md"),
        ("**.py", "lib/c.py tools/a.py tools/deep/b.py tools/linked/c.py top.py"),
        ("missing/**", ""),
    ],
)
def test_disk_and_commit_agree(place, listing, paths):
    _, folder, repo = place
    assert folder.read(listing) == repo.read(repo.head(), listing) == (paths.replace(" ", "\n").encode() or None)


def test_a_new_file_is_a_change_and_a_lost_one_is_a_removal(place):
    agents, folder, repo = place
    reading = FileReading(folder.read)
    reading.look("tools/**.py")
    agents.write("tools/readme.txt", "")
    assert reading.is_current() and reading.is_current_in(folder.sweep())
    (agents / "tools/a.py").rename(agents / "tools/z.py")
    assert not reading.is_current() and not reading.is_current_in(folder.sweep())
    assert repo.differing(repo.head(), {"tools/**.py": folder.read("tools/**.py")}) == {"tools/a.py": None}

    first = repo.head()
    agents.git("add", "tools/readme.txt")
    agents.git("commit", "--quiet", "-m", "no Python")
    moved = agents.commit()
    assert [each.id for each in repo.log([moved], ["tools/**.py"], 10)] == [moved, first]
