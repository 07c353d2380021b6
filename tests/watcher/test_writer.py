"""The branch, the files and the index move together, whenever the writer dies."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from agentsd_watcher import Advance, GitBusy, GitError, Moved
from changes.live import OPEN_BOT, changes
from support.directory import Directory
from support.warm import Warm
from watcher import dying_writer
from watcher.dying_writer import open_repository, prepare

STAGED = ["A  staged.txt"]


@pytest.fixture(autouse=True)
def committed(agents):
    agents.init().write("bot.yaml", OPEN_BOT)
    agents.write("gone.txt", "old\n")
    agents.commit("first")
    agents.write("staged.txt", "the user's\n")
    agents.git("add", "staged.txt")


@pytest.fixture
def repo(agents):
    with contextlib.closing(open_repository(agents)) as repo:
        yield repo


def test_a_ref_that_can_not_be_written_tells_how_much_space_is_left(repo, monkeypatch):
    def full(*_, **__):
        raise GitError("fatal: cannot update ref 'refs/agentsd/a': couldn't write '.git/refs/agentsd/a.lock'")

    head = repo.head()
    monkeypatch.setattr("agentsd_watcher.command.Command.run", full)
    with pytest.raises(GitError, match=r"couldn't write .* has [\d,]+ bytes of space left"):
        repo.refs.update({"refs/agentsd/a": head}, "test")


def crashes(agents):
    """A copy of the directory for each step at which the writer can die."""
    for step in itertools.count(1):
        copy = Directory(shutil.copytree(agents, agents.path.with_name(f"crash-{step}")))
        script = f"import runpy; runpy.run_path({dying_writer.__file__!r}, run_name='__main__')"
        if (code := Warm(["-c", script, os.fspath(copy), str(step)], os.environ, [0, 1, 2]).wait()) == 0:
            return
        assert code == -signal.SIGKILL
        yield copy


def recover(directory):
    with contextlib.closing(open_repository(directory)) as repo:
        assert repo.obstacle() is None


@pytest.mark.slow
async def test_a_crash_at_any_step_is_finished_at_the_next_start_or_left_no_trace(agents, start):
    outcomes = []
    for copy in crashes(agents):
        runtime = await start(copy)
        status = runtime["bot"].status()
        await runtime.stop()
        assert (status["error"], status["blocked"], changes(copy)) == (None, None, STAGED)
        assert status["commit"] == copy.head()
        written = copy.subjects() == ["written", "first"]
        assert written or copy.subjects() == ["first"]
        assert bool(copy.git("for-each-ref", "refs/agentsd/test")) == written
        outcomes.append(written)
    assert outcomes == sorted(outcomes)
    assert outcomes.count(False) >= 2 and outcomes.count(True) >= 6


@pytest.fixture
def crashed(agents):
    """The writer died with its intent noted and the branch not yet moved."""
    return next(copy for copy in crashes(agents) if (copy / ".git/agentsd/intent.json").exists())


def test_recovery_breaks_the_ref_locks_of_the_dead_and_spares_a_file_edited_since(crashed):
    crashed.write(".git/refs/heads/main.lock", "")
    crashed.write("gone.txt", "edited after the crash\n")
    recover(crashed)
    assert (crashed.subjects(), changes(crashed)) == (["written", "first"], [*STAGED, "?? gone.txt"])


@pytest.mark.parametrize("packed", [False, True])
def test_a_git_killed_while_deleting_a_ref_leaves_no_lock_on_the_packed_refs(agents, repo, packed):
    repo.refs.update({"refs/agentsd/test": agents.head()}, "test")
    if packed:
        agents.git("pack-refs", "--all")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["git", "update-ref", "--stdin"], cwd=agents, bufsize=0, **pipes) as git:
        git.stdin.write(b"start\ndelete refs/agentsd/test\nprepare\n")
        assert [git.stdout.readline(), git.stdout.readline()] == [b"start: ok\n", b"prepare: ok\n"]
        git.kill()
    repo.refs.break_locks_under("refs/agentsd/")
    repo.refs.update({"refs/agentsd/test": None}, "test")
    assert not agents.git("for-each-ref", "refs/agentsd/")


def test_recovery_that_deletes_no_ref_spares_a_lock_on_the_packed_refs(crashed):
    crashed.write(".git/HEAD.lock", "")
    crashed.write(".git/refs/heads/main.lock", crashed.head())
    someone_elses = crashed.write(".git/packed-refs.lock", "")
    recover(crashed)
    assert crashed.subjects() == ["written", "first"] and someone_elses.exists()


def test_an_intent_is_dropped_once_the_user_has_moved_on(crashed):
    (crashed / ".git/index.lock").unlink()
    crashed.git("commit", "--message", "mine")
    recover(crashed)
    assert (crashed.subjects(), changes(crashed)) == (["mine", "first"], [])


def test_a_failure_before_the_branch_moves_changes_nothing(agents, repo):
    agents.write("overlays", "a file where a folder is needed\n")
    with pytest.raises(GitError):
        repo.advance(*prepare(repo))
    assert (repo.obstacle(), agents.subjects(), changes(agents)) == (None, ["first"], [*STAGED, "?? overlays"])


def test_all_that_a_write_needs_is_synced_before_the_branch_moves_and_the_rest_before_it_returns(
    agents, repo, monkeypatch
):
    old, synced, fsync = repo.head(), {}, os.fsync

    def noted(descriptor):
        fsync(descriptor)
        synced[os.fstat(descriptor).st_ino] = repo.head()

    monkeypatch.setattr(os, "fsync", noted)
    move, refs = prepare(repo)
    repo.advance(move, refs)
    new = agents.git("rev-list", "--objects", "--no-object-names", move.new, f"^{old}").split()
    first = [*(f".git/objects/{each[:2]}/{each[2:]}" for each in new), "overlays/bot.yaml"]
    assert [synced[(agents / path).stat().st_ino] for path in first] == [old] * 5
    assert [synced[(agents / path).stat().st_ino] for path in (".git/index", "overlays", ".")] == [move.new] * 3


def test_a_sync_that_fails_leaves_no_object_and_no_draft(agents, repo, monkeypatch):
    def fail(_):
        raise OSError("the disk failed")

    before = {*(agents / ".git/objects").rglob("*")}
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="the disk failed"):
        prepare(repo)
    assert {*(agents / ".git/objects").rglob("*")} == before


def test_refs_and_objects_are_read_whether_loose_or_packed(agents, repo):
    head, names = repo.head(), ("HEAD", "refs/heads/main", "refs/agentsd/a/b", "refs/agentsd/link")
    repo.refs.update({"refs/agentsd/a/b": head}, "test")
    agents.git("symbolic-ref", "refs/agentsd/link", "refs/agentsd/a/b")
    for path in ("bot.yaml", "gone.txt"):
        assert [*map(repo.refs.read, names)] == [head] * 4 and repo.read(head, path) == (agents / path).read_bytes()
        for name in ("refs/agentsd/a", "refs/agentsd/b", "refs/agentsd/../heads/main", "a/b", "refs/\0"):
            assert repo.refs.read(name) is None
        agents.git("gc", "--quiet")
    with pytest.raises(GitError, match="it is missing"):
        repo.objects.read("1" * 40)
    assert repo.objects.read_within(head, 10) is None
    assert repo.objects.read(head).startswith(b"tree ")


def test_a_reader_that_was_killed_fails_no_read(repo):
    assert repo.objects.read(repo.head())
    reader = repo.objects._cat_file._process
    reader.kill()
    os.waitid(os.P_PID, reader.pid, os.WEXITED | os.WNOWAIT)
    assert repo.objects.read(repo.head()).startswith(b"tree ")


def test_a_git_that_is_killed_with_the_branch_locked_holds_up_no_later_write(agents, repo, monkeypatch):
    start = repo.git.start

    def start_and_kill(*arguments, **options):
        process = start(*arguments, **options)
        if "update-ref" in arguments:
            patch.setattr(repo._writer, "_prepare_index", lambda *_, **__: kill_once_locked(process))
        return process

    def kill_once_locked(process):
        assert [process.stdout.readline() for _ in range(2)] == [b"start: ok\n", b"prepare: ok\n"]
        process.kill()

    with monkeypatch.context() as patch, pytest.raises(GitError, match="signal 9"):
        patch.setattr(repo.git, "start", start_and_kill)
        repo.advance(*prepare(repo))
    assert [*(agents / ".git").rglob("*.lock")] == []
    repo.advance(*prepare(repo))
    assert (agents.subjects(), changes(agents)) == (["written", "first"], STAGED)


def test_a_failure_after_the_branch_has_moved_is_finished_later(agents, repo, monkeypatch):
    def fail(*_):
        raise OSError("the disk failed")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail)
        with pytest.raises(GitError):
            repo.advance(*prepare(repo))
        assert "the disk failed" in repo.obstacle()
    assert (repo.obstacle(), agents.subjects(), changes(agents)) == (None, ["written", "first"], STAGED)


def test_a_write_gives_way_to_a_lock_an_edit_and_a_newer_commit(agents, repo):
    move, refs = prepare(repo)
    lock = agents.write(".git/index.lock", "")
    with pytest.raises(GitBusy):
        repo.advance(move, refs)
    lock.unlink()
    with pytest.raises(Moved):
        repo.advance(replace(move, unless_changed=lambda: False), refs)
    agents.commit("mine")
    with pytest.raises(Moved):
        repo.advance(move, refs)
    assert (agents.subjects("--all"), changes(agents)) == (["mine", "first"], [])


def test_writers_of_two_directories_in_one_repository_lose_no_commit(agents):
    def write(name):
        with contextlib.closing(open_repository(Directory(agents / name))) as repo:
            for number in range(5):
                paths = frozenset([f"{number}.txt"])
                while not (agents / name / f"{number}.txt").exists():
                    head = repo.head()
                    new = repo.draft(head, dict.fromkeys(paths, b"text"), f"{name}\n", repo.user)
                    with contextlib.suppress(Moved):
                        repo.advance(Advance(head, new, paths, paths), {})

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, ["a", "a.b"]))
    assert (sorted(agents.subjects()), changes(agents)) == (["a"] * 5 + ["a.b"] * 5 + ["first"], STAGED)
    agents.git("fsck", "--strict")
