"""What a daemon under test does to itself: it dies at the boundary that its trap file names, or it has defects.

The product has no hooks for this: they are wrapped on.
"""

import functools
import inspect
import os
import pkgutil
import signal
import subprocess
from pathlib import Path

_PIPELINE, _WRITER = "agentsd.changes.pipeline.pipeline:", "agentsd_watcher.writer:Writer."
# The function, whether to die before or after it, and which file it must be working on.
BOUNDARIES = {
    "planned": (_PIPELINE + "permit", "before", None),
    "permitted": (_PIPELINE + "permit", "after", None),
    "built": ("agentsd.agent.builder:Builder.build", "after", None),
    "gated": ("agentsd.evals.gate:Gate.__call__", "after", None),
    "drafted": ("agentsd_watcher:Repository.draft", "after", None),
    "index locked": (_WRITER + "_lock_index", "after", None),
    "intent noted": (_WRITER + "_carry_out", "before", None),
    "file prepared": (_WRITER + "_prepare_file", "after", None),
    "index prepared": (_WRITER + "_prepare_index", "after", None),
    "refs locked": ("agentsd_watcher.refs:Refs.update", "inside", None),
    "refs moved": (_WRITER + "_move_refs", "after", None),
    "file in place": ("agentsd_watcher.durable:sync", "after", None),
    "index refreshed": (_WRITER + "_refresh_index", "after", None),
    "index in place": (_WRITER + "_tidy", "before", None),
    "intent forgotten": ("pathlib:Path.unlink", "before", "index.lock"),
    "committed": (_PIPELINE + "swap", "before", None),
    "swapped": (_PIPELINE + "swap", "after", None),
}


def replace(target, make):
    owner, _, name = target.rpartition("." if "." in target.partition(":")[2] else ":")
    owner = pkgutil.resolve_name(owner)
    setattr(owner, name, make(getattr(owner, name)))


def kill_git_with_its_locks(refs, moves, *_):
    git = subprocess.Popen(
        ["git", "update-ref", "--stdin"], cwd=refs._location.root, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    lines = [f"update {name} {new}" if new else f"delete {name}" for name, new in moves.items()]
    os.write(git.stdin.fileno(), "\n".join(["start", *lines, "prepare", ""]).encode())
    assert [git.stdout.readline(), git.stdout.readline()] == [b"start: ok\n", b"prepare: ok\n"]
    git.kill()
    git.wait()


def trapped(trap, boundary, function):
    _, when, file = BOUNDARIES[boundary]

    def reach(moment, arguments):
        if moment == when and (not file or arguments[0].name == file) and trap.read_text() == boundary:
            if moment == "inside":
                kill_git_with_its_locks(*arguments)
            os.kill(os.getpid(), signal.SIGKILL)

    def plain(*arguments, **keywords):
        reach("before", arguments)
        reach("inside", arguments)
        result = function(*arguments, **keywords)
        reach("after", arguments)
        return result

    async def awaited(*arguments, **keywords):
        result = await function(*arguments, **keywords)
        reach("after", arguments)
        return result

    return awaited if inspect.iscoroutinefunction(function) else plain


def does_nothing(_):
    return lambda *_: None


def with_newest_tools(run_tool):
    def run(context, call):
        context.agent.tools = context.agent.caller.handle.revision.resources.tools
        return run_tool(context, call)

    return run


def hoarding(swap):
    hoard = []
    return lambda *arguments: hoard.append((swap(*arguments), b"x" * 2**25))


# Each breaks a promise, to show that the tests would notice.
DEFECTS = {
    "forgets its intent": (_WRITER + "_unfinished", does_nothing),
    "commits nothing": (_WRITER + "advance", does_nothing),
    "stores nothing": ("agentsd.store.conversations.appending:Append.write", does_nothing),
    "runs the newest tools": ("agentsd.turns.loop:run_tool", with_newest_tools),
    "keeps retired servers": ("agentsd.tools.mcp.pool:Pool.release", does_nothing),
    "hoards memory": (_PIPELINE + "swap", hoarding),
}


def install(trap, defects):
    for defect in defects:
        replace(*DEFECTS[defect])
    for boundary, (target, *_) in BOUNDARIES.items() if trap else ():
        replace(target, functools.partial(trapped, Path(trap), boundary))
