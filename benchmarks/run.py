"""`make bench`: runs each measure and prints its medians beside their targets.

A measure is a module `measure_NAME.py` in this folder with `async def measure(bench)`, which yields `Result`s.
"""

import argparse
import asyncio
import importlib
import os
import platform
import re
from pathlib import Path

from harness import Ratio, bench

MEASURES = sorted(path.stem.removeprefix("measure_") for path in Path(__file__).parent.glob("measure_*.py"))


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{found[1] if found else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB; "
        f"{platform.system()} {platform.release()}; Python {platform.python_version()}; load {os.getloadavg()[0]:.1f}"
    )


def row(name, median, spread, samples, target, sides):
    return f"{name:<72}{median:>11} {spread:>17}{samples:>6}  {target:<17}{sides}".rstrip()


def line(result):
    low, high = result.quartiles
    target = ""
    if result.target is not None:
        target = f"{result.target:g}{result.unit}, {'met' if result.is_met else 'missed'}"
    digits = (3 if result.median < 0.1 else 2) if result.unit == "x" else 1
    median, spread = f"{result.median:.{digits}f}{result.unit}", f"{low:.{digits}f} to {high:.{digits}f}"
    sides = f"{result.ours:.1f} ms / {result.theirs:.1f} ms" if isinstance(result, Ratio) else ""
    return row(result.name, median, spread, len(result.samples), target, sides)


async def main(names, scale):
    heading = row("measure", "median", "middle half", "runs", "target", "agentsd / the other")
    print(hardware(), "", heading, sep="\n", flush=True)
    for name in names:
        with bench(scale) as fresh:
            async for result in importlib.import_module(f"measure_{name}").measure(fresh):
                print(line(result), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(MEASURES)}; all by default")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(MEASURES):
        parser.error(f"there is no measure {min(unknown)}")
    asyncio.run(main(arguments.names or MEASURES, arguments.scale))
