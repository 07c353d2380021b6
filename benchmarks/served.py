"""`agentsd run` as a child process, with a client that costs little beside it."""

import asyncio
import contextlib
import json
import os
import sys
from pathlib import Path

TOKEN = "token-for-the-benchmark"


def cpu_seconds(pid):
    """With those of its children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


class Connection:
    """One kept-alive connection. A full HTTP client would take more of the two cores than the daemon does."""

    def __init__(self, reader, writer):
        self._reader, self._writer = reader, writer

    async def post(self, path, body, conversation=""):
        data = json.dumps(body).encode()
        head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {TOKEN}\r\n"
        head += "Content-Type: application/json\r\n"
        self._writer.write(
            f"{head}X-Conversation-Id: {conversation}\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data
        )
        head = (await self._reader.readuntil(b"\r\n\r\n")).decode().lower()
        answer = await self._reader.readexactly(int(head.split("content-length: ")[1].split()[0]))
        assert head.split()[1] == "200", answer
        return json.loads(answer)

    async def say(self, text, conversation="default", agent="bot"):
        body = {"model": agent, "messages": [{"role": "user", "content": text}]}
        return (await self.post("/v1/chat/completions", body, conversation))["choices"][0]["message"]["content"]


class Served:
    def __init__(self, process, port, stack):
        self._process, self._port, self._stack = process, port, stack

    async def connect(self):
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._stack.callback(writer.close)
        return Connection(reader, writer)

    async def printed(self, text):
        while text not in (line := (await self._process.stdout.readline()).decode()):
            assert line, "the daemon has ended"
        return line

    def cpu_seconds(self):
        return cpu_seconds(self._process.pid)

    def mebibytes(self):
        return int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


@contextlib.asynccontextmanager
async def served(directory, **variables):
    command = (sys.executable, "-m", "agentsd", "run", "--dir", directory, "--port", "0")
    variables = os.environ | {"AGENTSD_TOKEN": TOKEN, **variables}
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE, env=variables)
    try:
        with contextlib.ExitStack() as stack:
            line = await Served(process, None, stack).printed("listening on")
            yield Served(process, int(line.rpartition(":")[2]), stack)
    finally:
        process.terminate()
        await process.communicate()
