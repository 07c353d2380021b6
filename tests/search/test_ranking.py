"""How the scores by words and by meaning are made and joined."""

import time

import numpy as np
import pytest

from agentsd.search import meaning, service
from support.directory import use
from support.internals import store_of


def best_first(vectors, query, by_words):
    unit = np.float32(vectors) / np.linalg.norm(np.float32(vectors), axis=1, keepdims=True)
    keys = range(len(vectors))
    return meaning._joined(keys, {key: key for key in keys}, unit, np.float32(query), by_words, 10)


def others(count):
    return [[np.cos(angle), np.sin(angle), 0] for angle in np.linspace(1, 2 * np.pi - 1, count)]


def test_the_best_by_meaning_comes_before_a_weak_match_by_words_and_after_the_only_one():
    vectors = [[1, 0, 0], [0, 0, 1], [0, 0, 1], *others(200)]
    found = best_first(vectors, [1, 0, 0], {1: 10, 2: 4})
    assert found[:2] == [1, 0]
    assert best_first([[1, 0, 0], [-1, 0, 0], *others(200)], [1, 0, 0], {1: 10})[:2] in ([0, 1], [1, 0])


def test_what_all_texts_share_does_not_bring_up_the_blandest():
    bland, telling, rest = [1, 0, 0], [1, 1.5, 0], [[1, 0, 1], [1, 0, -1], [1, -1, 0]]
    assert best_first([bland, telling, *rest], [0.9, 0.436, 0], {})[0] == 1


def test_one_text_or_equal_texts_are_found():
    assert best_first([[1, 0]], [1, 0], {}) == [0]
    assert sorted(best_first([[1, 0]] * 3, [1, 0], {})) == [0, 1, 2]


async def test_a_word_counts_by_how_rare_it_is_in_the_scope(agents, start):
    agents.write("bot.yaml", "instructions: Hi.\n")
    memory = store_of(await start()).memory
    for number in range(8):
        await memory.store("bot", "others", f"parcel {number}", [], 100)
    await memory.store("other", "hers", "Ann parcel", [], 100)
    ids = [await memory.store("bot", "hers", it, [], 100) for it in ("lost parcel", "Ann sings", "Ann runs")]
    first, *rest = await memory.scores("bot", "hers", ["ann", "parcel"], 10)
    assert (first, sorted(rest)) == (ids[0], ids[1:])
    assert len(await memory.scores("bot", None, ["ann", "parcel"], 100)) == 11


@pytest.mark.slow
async def test_a_search_straight_after_storing_waits_while_vectors_come(agents, start, embedder, monkeypatch):
    monkeypatch.setattr(service, "_FILL_SECONDS", 1)
    config = "execution_mode: open\nopen_mode: {allow_memory_management: true}\nmemory: {recall: 0}\n"
    agents.write("bot.yaml", config + embedder.line())
    runtime = await start()
    for content in ("The dog is Biscuit", *(f"Note {number}" for number in range(400))):
        await store_of(runtime).memory.store("bot", "", content, [], 1000)
    embedder.refusal = lambda _: time.sleep(0.12)
    assert "Biscuit" in await use(runtime["bot"], "search_memory", query="puppy")
