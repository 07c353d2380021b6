"""Recall in the first ten results on LoCoMo (Maharana and others, 2024), from the file or folder in `LOCOMO`.

A file is a JSON list. An entry has `turns`, id to text, and `questions`, each a `question` with its `evidence` ids.
"""

import json
import os
import statistics
from pathlib import Path

from harness import Result

from agentsd import Runtime


async def measure(bench):
    if not (given := os.environ.get("LOCOMO")):
        print("recall: set LOCOMO to the data's path to measure it")
        return
    path = Path(os.environ["PWD"], given)
    for name, more in (("words", ""), ("both", "embeddings: local\n")):
        (bench.directory / f"{name}.yaml").write_text(f"instructions: Hi.\n{more}")
    for file in sorted(path.glob("*.json")) if path.is_dir() else [path]:
        conversations = json.loads(file.read_text())
        async with Runtime(bench.directory, state_dir=bench.directory.parent / f"state-{file.stem}") as runtime:
            runtime.events.subscribe(lambda event: event.kind == "warning" and print(event.message))
            words, _ = await recall(runtime.host, "words", conversations)
            at_once, later = await recall(runtime.host, "both", conversations)
        for what, value, target in (
            ("by words", words, None),
            ("with local embeddings, straight after storing", at_once, 66),
            ("with local embeddings, once all is indexed", later, 66),
            ("points gained by embeddings", at_once - words, 5),
        ):
            yield Result(f"LoCoMo, {file.name}: recall in the first ten, {what}", [value] * 2, target, "%", True)


async def recall(host, agent, conversations):
    """The percentage of the evidence that is found straight after storing, and once all is indexed."""
    spec, at_once, later = host.registry.get(agent).serving().spec, [], []
    for scope, conversation in enumerate(conversations):
        turns = conversation["turns"].items()
        ids = {turn: await host.store.memory.store(agent, str(scope), text, [], 10**6) for turn, text in turns}
        for shares in (at_once, later):
            for each in conversation["questions"]:
                found = {it["id"] for it in await host.search.memories(spec, str(scope), each["question"], 10)}
                shares.append(statistics.mean(ids.get(turn) in found for turn in each["evidence"]))
            await host.search.indexed(spec)
    return 100 * statistics.mean(at_once), 100 * statistics.mean(later)
