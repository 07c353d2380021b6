"""Embeddings work within each server's limits, and a local model loads from the hub's cache."""

import json
import sys

import pytest

from agentsd.search.embedders import _load_local
from rotation.kit import NEW, OLD, MountedSecret
from support.directory import use
from support.waiting import until

MEMORY = "execution_mode: open\nopen_mode: {allow_memory_management: true}\nmemory: {recall: 0}\n"
SERVERS = {  # the status with which each refuses some texts
    "Gemini": lambda texts: 400 if len(texts) > 100 else None,
    "DashScope": lambda texts: 400 if len(texts) > 10 else None,
    "Mistral": lambda texts: 400 if sum(map(len, texts)) > 8000 else None,
    "Text Embeddings Inference": lambda texts: 413 if max(map(len, texts)) > 1000 else None,
    "llama.cpp": lambda texts: 500 if max(map(len, texts)) > 1000 else None,
}


@pytest.mark.parametrize("name", [pytest.param(it, marks=pytest.mark.slow) for it in SERVERS] + ["all"])
async def test_each_servers_limits_are_kept_and_a_refused_text_stops_no_other(agents, start, embedder, name):
    def refusal(texts):
        rules = SERVERS.values() if name == "all" else [SERVERS[name]]
        return next(filter(None, (rule(texts) for rule in rules)), 400 if "Forbidden words" in texts else None)

    embedder.refusal, embedder.omits_zero = refusal, name in ("Gemini", "all")
    agents.write("bot.yaml", MEMORY)
    runtime, events = await start(), []
    runtime.events.subscribe(events.append)
    long = [f"note{number} " * 400 for number in range(12)]
    for content in ("The car is red", *long, "Forbidden words", "dog " * 900):
        await use(runtime["bot"], "store_memory", content=content)
    agents.write("bot.yaml", MEMORY + embedder.line())
    await until(lambda: runtime["bot"].config.embeddings)

    async def is_indexed():  # A search waits only some seconds for the vectors.
        return json.loads(await use(runtime["bot"], "search_memory", query="automobile"))

    await until(is_indexed)
    for query, found in (("automobile", "The car is red"), ("puppy", "dog dog"), ("Forbidden words", "Forbidden")):
        best, *_ = json.loads(await use(runtime["bot"], "search_memory", query=query))
        assert best["content"].startswith(found)
    assert [each.message for each in events if each.kind == "warning"] == []
    embedder.seen.clear()
    await use(runtime["bot"], "search_memory", query="hound")
    assert embedder.seen == [("one", "hound")]


async def test_a_server_that_refuses_everything_is_down_after_two_requests(agents, start, embedder):
    asked = []
    embedder.refusal = lambda texts: asked.append(texts) or 400
    agents.write("bot.yaml", MEMORY + embedder.line())
    bot = (await start())["bot"]
    await use(bot, "store_memory", content="The dog is Biscuit")
    assert "Biscuit" in await use(bot, "search_memory", query="dog")
    assert len(asked) == 2


async def test_a_passing_500_loses_no_text(agents, start, embedder):
    faults = [500]
    embedder.refusal = lambda texts: faults.pop() if faults and "Biscuit" in texts[0] else None
    agents.write("bot.yaml", MEMORY + embedder.line())
    bot = (await start())["bot"]
    await use(bot, "store_memory", content="The dog is Biscuit")
    assert "Biscuit" in await use(bot, "search_memory", query="puppy") and not faults


async def test_a_server_that_has_only_base64_is_asked_for_that(agents, start, embedder):
    embedder.has_floats = False
    agents.write("bot.yaml", MEMORY + embedder.line())
    bot = (await start())["bot"]
    await use(bot, "store_memory", content="The dog is Biscuit")
    assert "Biscuit" in await use(bot, "search_memory", query="puppy")


def test_the_hubs_marker_for_a_missing_file_is_no_path(tmp_path, monkeypatch):
    """The cache is as a first start leaves it, for a model that has no quantised file."""
    repository, commit = tmp_path / "models--acme--small", "a" * 40
    tokenizer = '{"version": "1.0", "model": {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"}}'
    for path, text in {
        "refs/main": commit,
        f".no_exist/{commit}/onnx/model_quantized.onnx": "",
        f"snapshots/{commit}/onnx/model.onnx": "not a model",
        f"snapshots/{commit}/tokenizer.json": tokenizer,
    }.items():
        (repository / path).parent.mkdir(parents=True, exist_ok=True)
        (repository / path).write_text(text)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(Exception, match=f"snapshots/{commit}/onnx/model.onnx"):
        _load_local("acme/small")


def test_a_missing_extra_is_to_be_installed_from_the_source_folder(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match=r"source folder, run pip install '\.\[embeddings\]'"):
        _load_local("any")


@pytest.mark.slow
async def test_a_search_by_meaning_goes_on_with_a_rotated_key(agents, start, embedder, tmp_path):
    login = MountedSecret(tmp_path)
    login.set(OLD)
    agents.write("bot.yaml", MEMORY + embedder.line().replace("}", f", api_key: '{login.reference}'}}"))
    bot = (await start())["bot"]
    await use(bot, "store_memory", content="The car is red")
    for embedder.key in (OLD, NEW):
        login.set(embedder.key)
        assert "The car is red" in await use(bot, "search_memory", query="automobile")
