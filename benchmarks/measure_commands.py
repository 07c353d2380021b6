"""The commands that run no agent, with no daemon, on a history of 21 commits, beside those of an earlier release.

The release comes from the project's own history, and runs on the same Python and libraries.
"""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from functools import partial
from pathlib import Path

from harness import compared, timed
from peers import HOME

from agentsd import Runtime
from agentsd.meta_tools import create_meta_tools

RELEASE = "51982bc"
PACKAGES = ("runtime", "watcher")
ITS_OWN_LIBRARIES = ["GitPython==3.2.1", "gitdb==4.0.12", "smmap==5.0.3", "pydantic-settings==2.16.4"]


def extracted_release():
    """The folders to import the release from, with the libraries that only it needs. None if git lacks the commit."""
    folder = HOME / f"release-{RELEASE}-{sys.implementation.cache_tag}"
    if not (folder / ".installed").exists():
        command = ["git", "-C", Path(__file__).parent.parent, "archive", RELEASE, *PACKAGES]
        archive = subprocess.run(command, capture_output=True)
        if archive.returncode:
            return None
        shutil.rmtree(folder, ignore_errors=True)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder / "libraries"]
        subprocess.run([*install, *ITS_OWN_LIBRARIES], check=True)
        (folder / ".installed").touch()
    return [folder / name for name in (*PACKAGES, "libraries")]


async def milliseconds(arguments, variables, _run):
    """The runs that are dropped compile bytecode."""
    samples = []
    with timed(samples):
        subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, env=os.environ | variables, check=True)
    return samples[0]


async def measure(bench):
    if (folders := extracted_release()) is None:
        print(f"commands: skipped, since this checkout's history lacks release {RELEASE}, as a shallow clone does")
        return
    released = {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    is_released = f"import agentsd; assert agentsd.__file__.startswith({str(folders[0])!r})"
    await milliseconds(["-c", is_released], released, 0)

    bench.save()
    async with Runtime(bench.directory) as runtime:
        for version in range(20):
            modify = next(tool for tool in create_meta_tools(runtime["bot"]) if tool.name == "modify_instructions")
            await modify.ainvoke({"new_instructions": f"Version {version}."})
        assert runtime["bot"].status()["rebuild_count"] == 20
    for name in ("status", "check", "log"):
        run = partial(milliseconds, ["-m", "agentsd", name, "--dir", bench.directory])
        samples = await bench.rounds(11, partial(run, {}), partial(run, released))
        yield compared(f"agentsd {name} / release {RELEASE}", *samples, 0.5)
