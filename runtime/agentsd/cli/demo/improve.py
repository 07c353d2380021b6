"""`demo improve`: from cases to a measured proposal, its approval and its rollback."""

import contextlib
import itertools
import re
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web

from agentsd.cli.findings import show_eval
from agentsd.cli.output import print_diff, say
from agentsd.errors import AgentsdError
from agentsd.process import AgentProcess

_FILE = """model: {{name: "openai:toy", base_url: "{url}", api_key: none}}
instructions:
  - "Route the customer's message to one team: billing, shipping or account."
  - {{file: prompts/lessons.md, editable: true}}
evals:
  routing: {{cases: evals/routing.csv}}
"""
_TOPICS = {
    "billing": ("invoice", "refund", "receipt", "coupon"),
    "shipping": ("parcel", "courier", "delivery", "tracking"),
    "account": ("password", "login", "profile", "username"),
}
_FRAMES = (
    *("Where is my {}?", "I have a question about my {}.", "Something is wrong with my {}.", "Please check my {}."),
    *("Who can help with my {}?", "My {} does not work.", "Can you change my {}?", "Any news of my {}?"),
    *("I never got my {}.", "Tell me about my {}."),
)
_QUESTION = "This courier was rude to me."


async def show_improve(directory: Path) -> None:
    """Runs the demo in an empty directory."""
    say("The model is a toy: it answers from the line of its instructions that best fits the message.")
    say("The 120 cases are made from templates.")
    async with _toy_model() as url:
        _write_files(directory, url)
        async with AgentProcess("router", directory=directory) as agent:

            async def ask() -> None:
                say(f"  customer: {_QUESTION}\n  router: {await agent.send(_QUESTION)}")

            await ask()
            say("\nimprove searches on the open cases, and tries its best text once on the held-out ones", bold=True)
            end = await agent.improve(max_calls=500)
            if not (end["proposal"] and end["evidence"]):
                raise AgentsdError(end["message"])
            say(f"  {end['evidence']['reason']}")
            show_eval(end["evidence"]["evals"][0], say)
            say(
                f"\nIt has made proposal {end['proposal']} in {end['calls']} model calls, and changed nothing",
                bold=True,
            )
            print_diff((await agent.proposals())[0]["diff"])
            say("\nUntil a person decides, customers get the old answer", bold=True)
            await ask()
            say("\nA person approves it", bold=True)
            await agent.approve(end["proposal"])
            await ask()
            say("\nOne rollback takes it away", bold=True)
            await agent.rollback()
            await ask()


def _write_files(directory: Path, url: str) -> None:
    topics = [(topic, team) for team, topics in _TOPICS.items() for topic in topics]
    rows = "".join(f"{frame.format(topic)},{team}\n" for (topic, team), frame in itertools.product(topics, _FRAMES))
    files = {
        "router.yaml": _FILE.format(url=url),
        "prompts/lessons.md": "",
        "evals/routing.csv": f"input,expected\n{rows}",
    }
    for path, text in files.items():
        (directory / path).parent.mkdir(exist_ok=True)
        (directory / path).write_text(text)


def _toy_answer(instructions: str, message: str) -> str:
    """The team in the line that shares most long words with the message. Without such a line, the first team."""
    words, best = set(re.findall(r"\w{5,}", message.lower())), (0, next(iter(_TOPICS)))
    for line in instructions.lower().splitlines():
        if len(teams := [team for team in _TOPICS if team in line]) == 1:
            best = max(best, (len(words & set(re.findall(r"\w+", line))), teams[0]), key=lambda each: each[0])
    return best[1]


@contextlib.asynccontextmanager
async def _toy_model() -> AsyncIterator[str]:
    """Serves the toy model on loopback, and gives its URL."""

    async def complete(request: web.Request) -> web.Response:
        messages = (await request.json())["messages"]
        message = {"role": "assistant", "content": _toy_answer(messages[0]["content"], messages[-1]["content"])}
        return web.json_response(
            {"model": "toy", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        )

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()
