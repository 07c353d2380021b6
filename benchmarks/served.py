"""`agentsd run` as a child process, with a client that costs little beside it."""

import asyncio
import contextlib
import json
import os
import re
import sys
import time
from pathlib import Path

import psutil

TOKEN = "token-for-the-benchmark"


def cpu_seconds(pid):
    """With those of its children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def family(pid):
    """A daemon, its fork servers, their workers, and whatever else it has started."""
    daemon = psutil.Process(pid)
    return [daemon, *daemon.children(recursive=True)]


def proportional_mebibytes(process):
    """Its PSS, in which a page that several processes share counts in part, so that a sum counts it once."""
    try:
        return process.memory_full_info().pss / 2**20
    except psutil.NoSuchProcess:
        return 0


class Connection:
    """One kept-alive connection. A full HTTP client would take more of the two cores than the daemon does."""

    def __init__(self, reader, writer):
        self._reader, self._writer, self.token = reader, writer, TOKEN

    def close(self):
        self._writer.close()

    async def _ask(self, path, body, conversation, method="POST"):
        data = json.dumps(body).encode()
        head = f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {self.token}\r\n"
        head += "Content-Type: application/json\r\n"
        self._writer.write(
            f"{head}X-Conversation-Id: {conversation}\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data
        )
        return (await self._reader.readuntil(b"\r\n\r\n")).decode().lower()

    async def post(self, path, body, conversation=""):
        head = await self._ask(path, body, conversation)
        answer = await self._reader.readexactly(int(head.split("content-length: ")[1].split()[0]))
        assert head.split()[1] == "200", answer
        return json.loads(answer)

    async def ask(self, method, path):
        """The bytes of the answer, which may be that nothing is found."""
        head = await self._ask(path, {}, "", method)
        if "content-length: " in head:
            answer = await self._reader.readexactly(int(head.split("content-length: ")[1].split()[0]))
        else:
            answer = b"".join([chunk async for chunk in self._chunks()])
        assert head.split()[1] in ("200", "404"), (path, answer)
        return answer

    async def say(self, text, conversation="default", agent="bot", **more):
        body = {"model": agent, "messages": [{"role": "user", "content": text}], **more}
        return (await self.post("/v1/chat/completions", body, conversation))["choices"][0]["message"]["content"]

    async def stream(self, text, conversation):
        """The reply's text, and the milliseconds until its first piece."""
        body = {"model": "bot", "stream": True, "messages": [{"role": "user", "content": text}]}
        events, first = await self.events("/v1/chat/completions", body, conversation)
        return "".join(choice["delta"].get("content", "") for event in events for choice in event["choices"]), first

    async def events(self, path, body, conversation=""):
        """A stream's events, and the milliseconds until its first piece of a chat completion's text."""
        began, first, chunks = time.perf_counter(), None, []
        head = await self._ask(path, body, conversation)
        assert head.split()[1] == "200", head
        async for chunk in self._chunks():
            chunks.append(chunk)
            if first is None and re.search(rb'"content": ?"[^"]', chunk):
                first = (time.perf_counter() - began) * 1000
        return [json.loads(each[6:]) for each in b"".join(chunks).splitlines() if each.startswith(b"data: {")], first

    async def _chunks(self):
        while size := int(await self._reader.readline(), 16):
            yield (await self._reader.readexactly(size + 2))[:-2]
        await self._reader.readline()


class Served:
    def __init__(self, process, port, stack):
        self._process, self._port, self._stack = process, port, stack
        self.pid, self.url = process.pid, f"http://127.0.0.1:{port}"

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


def served(directory, **variables):
    return _listening(("-m", "agentsd", "run", "--dir", directory, "--port", "0"), variables)


def relay(model_url, wire_format):
    return _listening((Path(__file__).with_name("relay.py"), model_url, wire_format), {})


@contextlib.asynccontextmanager
async def _listening(arguments, variables):
    command = (sys.executable, *arguments)
    variables = os.environ | {"AGENTSD_TOKEN": TOKEN, **variables}
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE, env=variables)
    try:
        with contextlib.ExitStack() as stack:
            line = await Served(process, None, stack).printed("listening on")
            yield Served(process, int(line.rpartition(":")[2]), stack)
    finally:
        process.terminate()
        await process.communicate()
