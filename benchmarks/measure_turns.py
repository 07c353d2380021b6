"""A turn, stored on disk, beside a bare call of the openai SDK with the same messages and tools."""

import openai
from harness import Result, measured, timed
from langchain_core.utils.function_calling import convert_to_openai_tool

from agentsd import Runtime
from agentsd.meta_tools import create_meta_tools

TEXT = "The checkout service is returning errors in the west region, and the queue behind it keeps growing."
QUESTION = {"role": "user", "content": TEXT}


async def measure(bench):
    for size, target in ((10, None), (200, 1.5)):
        # The instant model answers with the instructions, so every message is `TEXT` and the window stays full.
        bench.save(TEXT, conversation_max_messages=size + 1)
        history = [QUESTION, {"role": "assistant", "content": TEXT}] * (size // 2)
        messages, turns, calls = [{"role": "system", "content": TEXT}, *history, QUESTION], [], []
        async with (
            Runtime(bench.directory) as runtime,
            openai.AsyncOpenAI(base_url=bench.model_url, api_key="none") as client,
        ):
            bot = runtime["bot"]
            bot.conversation_buffer.extend(history)
            tools = [convert_to_openai_tool(tool) for tool in create_meta_tools(bot)]
            for _ in bench.runs(200):  # In pairs, so that a drift in the machine's speed falls on both.
                with timed(turns):
                    reply = await bot.send(TEXT)
                with timed(calls):
                    bare = await client.chat.completions.create(model="instant", messages=messages, tools=tools)
                assert reply.usage.input_tokens == bare.usage.prompt_tokens
        ratios = [turn / call for turn, call in zip(turns, calls, strict=True)]
        yield Result(f"turn at {size} messages", measured(turns))
        yield Result(f"bare SDK call at {size} messages", measured(calls))
        yield Result(f"turn over bare call at {size} messages", measured(ratios), target, "x")
