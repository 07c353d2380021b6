"""Search of many passages, an edit of one page among many, and what the index of messages adds to a turn."""

import random
import resource
import time
from unittest import mock

from harness import Result, compared
from measure_files import saved_until_live

from agentsd import Runtime
from agentsd.store.text_search.message_index import MessageIndex

WORDS = [
    f"{start}{end}" for start in ("re", "un", "pre", "out", "over") for end in ("load", "pay", "ship", "fund", "pack")
]
WORDS += [str(number) for number in range(2000)]


def sentence(chance):
    return " ".join(chance.choices(WORDS, k=4))


async def milliseconds(work):
    begun = time.perf_counter()
    await work
    return (time.perf_counter() - begun) * 1000


async def measure(bench):
    chance, folder, pages = random.Random(16), bench.directory, max(10, round(2000 * bench.scale))
    (folder / "help").mkdir()
    for number in range(pages):
        (folder / "help" / f"{number}.md").write_text("".join(f"# {part}\n{sentence(chance)}\n" for part in "ABCDE"))
    model = f"model: {{name: 'openai:instant', base_url: '{bench.model_url}'}}\n"
    (folder / "plain.yaml").write_text(model)
    (folder / "bot.yaml").write_text("knowledge: [help]\nembeddings: local\n")
    async with Runtime(folder) as runtime:
        search, both = runtime.host.search, runtime.host.registry.get("bot").serving().spec
        words = runtime.host.source.loader.load("bot", {**both.files, "bot.yaml": b"knowledge: [help]"}.get)
        yield Result(
            f"indexing {5 * pages:,} passages with local embeddings", [await milliseconds(search.indexed(both))] * 2
        )
        embedder, _ = await search._embedder(both)
        assert await embedder.embed(["up"]) is not None, "the local model does not load"

        async def apart(query):
            await search.passages(words, query, 5)
            await embedder.embed([query])

        joined, alone = await bench.rounds(
            40,
            lambda _: milliseconds(search.passages(both, sentence(chance), 5)),
            lambda _: milliseconds(apart(sentence(chance))),
        )
        yield compared("a search of them, over words alone plus one embedding", joined, alone, 3)
        yield Result("peak memory", [resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024] * 2, None, "MiB")

        def edit(name, text):
            return lambda run: saved_until_live(runtime, folder / name, text.format(run), 1)

        page, own, plain = await bench.rounds(
            15,
            lambda run: edit(f"help/{chance.randrange(pages)}.md", "# A\nEdit {}.\n")(run),
            edit("bot.yaml", "knowledge: [help]\nembeddings: local\ninstructions: Edit {}.\n"),
            edit("plain.yaml", model.replace("{", "{{").replace("}", "}}") + "instructions: Edit {}.\n"),
        )
        yield compared(f"an edit of one page in {pages:,} until live, over that agent's prompt's", page, own, 2)
        yield compared("the same, over the prompt's of an agent without pages", page, plain, 2)

        (folder / "bot.yaml").unlink()

        async def turns(run, is_indexed):
            """With all the indexing that they cause."""
            begun = time.perf_counter()
            with mock.patch.object(MessageIndex, "missing", mock.AsyncMock(return_value=0)):
                for _ in range(20):
                    await runtime["plain"].send(sentence(chance) * 20, f"{run}-{is_indexed}")
            index = runtime.host.store.message_index
            if is_indexed:
                await index.index_some(await index.row_of("plain", f"{run}-{is_indexed}"))
            return (time.perf_counter() - begun) * 1000 / 20

        indexed, bare = await bench.rounds(10, lambda run: turns(run, True), lambda run: turns(run, False))
        yield compared("a turn with the index of messages, over one without", indexed, bare, 1.15)
