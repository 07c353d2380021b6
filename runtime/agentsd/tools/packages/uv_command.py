"""Runs uv, with the machine's index settings, as a process that can't outlive this one."""

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from agentsd.util.processes import kill_group
from agentsd.util.threads import in_thread

# The shell's input is a pipe from this process, so it ends when this process does, even by `kill -9`.
_UNTIL_INPUT_ENDS = """
exec 3<&0 </dev/null
(read -r line <&3; kill -KILL 0) >/dev/null 2>&1 &
"$@"; status=$?
kill $!; wait; exit $status
"""
_FROM_PIP = {
    "PIP_INDEX_URL": ("UV_DEFAULT_INDEX", "UV_INDEX_URL"),
    "PIP_EXTRA_INDEX_URL": ("UV_EXTRA_INDEX_URL", "UV_INDEX"),
    "PIP_FIND_LINKS": ("UV_FIND_LINKS",),
    "PIP_TRUSTED_HOST": ("UV_INSECURE_HOST",),
    "PIP_CLIENT_CERT": ("SSL_CLIENT_CERT",),
    "PIP_CERT": ("SSL_CERT_FILE",),
    "REQUESTS_CA_BUNDLE": ("SSL_CERT_FILE",),
}
"""Each of pip's variables stands for the first of uv's, unless one of those is set."""
_MAY_PASS = re.compile(
    r"Failed to fetch|error sending request|Request failed after|HTTP status server error|Too Many Requests|timed out"
    r"|network timeout|error decoding response body|could not be queried|40[13] (Unauthorized|Forbidden)"
    r"|Could not resolve host|unable to access|No space left|Disk quota"
)


class UvFailed(Exception):
    """uv ended with an error, whose text this has."""

    @property
    def may_pass(self) -> bool:
        """True if the cause lies in the network, an index or the disk, and not in what was asked for."""
        return bool(_MAY_PASS.search(str(self)))


def uv_variables(variables: Mapping[str, str], cache: Path) -> dict[str, str]:
    """The variables to run uv with. Its cache lies at `cache`, unless they name another."""
    found = {name: value for name, value in variables.items() if name not in ("UV_PROJECT", "UV_WORKING_DIR")}
    for pips, uvs in _FROM_PIP.items():
        if (value := found.get(pips)) and not any(map(found.get, uvs)):
            found[uvs[0]] = ",".join(value.split()) if pips == "PIP_FIND_LINKS" else value
    return found | {"UV_CACHE_DIR": os.path.abspath(found.get("UV_CACHE_DIR") or cache)}  # noqa: PTH100


async def run_uv(arguments: Sequence[str | Path], variables: Mapping[str, str]) -> None:
    """Runs one command of uv. If it is cancelled, uv ends with all that it started. Raises `UvFailed` or `OSError`."""
    from uv import find_uv_bin

    process = await asyncio.create_subprocess_exec(
        *("/bin/sh", "-c", _UNTIL_INPUT_ENDS, "sh", await in_thread(find_uv_bin), "--quiet", "--color=never"),
        *map(str, arguments),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
        env=variables,
        cwd="/",  # uv takes settings from any project above it, and the state may lie inside a repository.
        start_new_session=True,
    )
    assert process.stdin and process.stderr
    try:
        said = await process.stderr.read()
        await process.wait()
    finally:
        kill_group(process.pid)
        process.stdin.close()
        await process.wait()
    if process.returncode:
        text = said.decode(errors="replace").partition("error: ")
        cause = " ".join(re.sub(r"\n\s*cause:", ":", text[2] or text[0]).split())
        raise UvFailed(cause or f"uv ended with status {process.returncode}")
