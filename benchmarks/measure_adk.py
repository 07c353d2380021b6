"""`agentsd run` beside google-adk's `api_server --reload_agents`: agents with no tools, conversations in SQLite."""

import asyncio
import contextlib
import json
import random
import socket
import time
from functools import partial

from harness import TEXT, compared
from peers import environment, installed
from served import Served, served

# Before each turn that follows a save. It lets a watcher notice, so that no side loses a whole turn by a hair.
PAUSE = 0.005
# A file can name google-adk's own client of the Responses API only as an object in a module.
RESPONSES_MODEL = """from google.adk.integrations.openai import OpenAIResponsesLlm

MODEL = OpenAIResponsesLlm(model="instant")
"""


class Agentsd:
    def __init__(self, bench, server):
        self._bench, self._server = bench, server

    def save(self, instructions):
        self._bench.save(instructions, execution_mode="strict", open_mode={}, conversation_max_messages=1000)

    async def conversation(self, history):
        """A function that takes a turn in a new conversation of `history` messages."""
        say = partial((await self._server.connect()).say, TEXT, f"c{time.monotonic_ns()}")
        for _ in range(history // 2):
            await say()
        return say


class Adk:
    def __init__(self, directory, wire_format):
        self.server, self._file = None, directory / "bot" / "root_agent.yaml"
        self._file.parent.mkdir(parents=True)
        self._model = {"model": "openai/instant"}
        if wire_format == "responses":
            (directory / "responses_model.py").write_text(RESPONSES_MODEL)
            self._model = {"model_code": {"name": "responses_model.MODEL"}}

    def save(self, instructions):
        config = {"name": "bot", **self._model, "instruction": instructions}
        self._file.write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in config.items()))

    async def conversation(self, history):
        question, answer = ({"role": role, "parts": [{"text": TEXT}]} for role in ("user", "model"))
        events = [{"author": "user", "content": question}, {"author": "bot", "content": answer}] * (history // 2)
        connection = await self.server.connect()
        session = await connection.post("/apps/bot/users/u/sessions", {"events": events})
        body = {"app_name": "bot", "user_id": "u", "session_id": session["id"], "new_message": question}
        return partial(connection.post, "/run", body)


@contextlib.asynccontextmanager
async def adk_served(bench):
    adk = Adk(directory := bench.directory.with_name("adk"), bench.wire_format)
    adk.save(TEXT)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ("--reload_agents", "--no-reload", "--host=127.0.0.1", f"--port={port}", "--log_level=ERROR")
    program, log = installed("adk").with_name("adk"), directory.with_suffix(".log")
    with log.open("w") as output:
        process = await asyncio.create_subprocess_exec(
            program, "api_server", *options, directory, stdout=output, stderr=output, env=environment(bench)
        )
    try:
        async with asyncio.timeout(180):
            while "Uvicorn running" not in log.read_text():
                assert process.returncode is None, "google-adk has ended"
                await asyncio.sleep(0.1)
        with contextlib.ExitStack() as stack:
            adk.server = Served(process, port, stack)
            yield adk
    except Exception as error:
        error.add_note(f"google-adk printed:\n{log.read_text()[-3000:]}")
        raise
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


async def measure(bench):
    for each, peer in ((bench, "google-adk"), (bench.speaking("responses"), "google-adk, Responses")):
        async for result in beside_adk(each, peer):
            yield result


async def beside_adk(bench, peer):
    bench.save()
    async with adk_served(bench) as adk, served(bench.directory) as daemon:
        sides, pauses = (Agentsd(bench, daemon), adk), random.Random(0)

        async def edit(side, run):
            say = await side.conversation(0)
            await asyncio.sleep(pauses.uniform(0.1, 0.2))  # Uneven, so that saves do not fall into step with a watcher.
            return await new_prompt(bench, side, say, f"Edit {run}.")

        samples = await bench.rounds(30, *(partial(edit, side) for side in sides))
        arrivals, answers = zip(*(zip(*own, strict=True) for own in samples), strict=True)
        yield compared(f"save to new prompt at the model / {peer}", *arrivals, 0.8)
        yield compared(f"save to first answer under the new prompt / {peer}", *answers)

        for side in sides:
            await new_prompt(bench, side, await side.conversation(0), TEXT)
        for size, count in ((10, 60), (200, 15)):
            samples = await bench.rounds(count, *(partial(turn, bench, side, size) for side in sides))
            yield compared(f"turn over HTTP at {size} messages / {peer}", *samples, 0.33)


async def new_prompt(bench, side, say, text):
    """From a save in place, taking turn after turn, until the model gets the new text, and until that is answered."""
    began = time.monotonic()
    side.save(text)
    async with asyncio.timeout(120):
        while True:
            await asyncio.sleep(PAUSE)
            await say()
            answered = time.monotonic()
            arrived, request = bench.last_call()
            if text in request["messages"][0]["content"]:
                return (arrived - began) * 1000, (answered - began) * 1000


async def turn(bench, side, size, _run):
    """In a new conversation each time, since google-adk sends all of one. The turn before it warms what can be."""
    say = await side.conversation(size - 2)
    await say()
    began = time.monotonic()
    await say()
    taken = (time.monotonic() - began) * 1000
    bench.verify(began, TEXT, size)
    return taken
