"""Images reach each provider in its own form, and no image makes a conversation stick."""

import base64
from dataclasses import replace

import pytest

from agentsd.conversation.image import Image
from agentsd.conversation.message import Message, ToolCall
from agentsd.errors import ProviderError
from agentsd.models.base import Prompt
from agentsd.models.images import NO_ROOM, NOT_LOADED, REFUSED, UNSEEN
from agentsd.models.window import fitted, paired
from agentsd.tools.tool import Tool
from support.provider import CORRUPT, DIALECTS, Answer


def image(data, head=b"\x89PNG\r\n"):
    return Image.from_base64(base64.b64encode(head + data).decode())


def user(text, *images):
    return Message("user", text, images=images)


def prompt(*messages, key="one", turn_length=1):
    return Prompt("Be terse.", (), paired(messages), [LOOK], turn_length, key)


def seen(provider):
    return [url for message in provider.requests[-1]["messages"] for url in message.get("images", ())]


def last_text(provider):
    return provider.requests[-1]["messages"][-1]["content"]


LOOK = Tool("look", "Look.", {"type": "object", "properties": {"at": {"type": "string"}}}, None)
CAT, DOG, BROKEN = image(b"cat\xff\xfe\xfb"), image(b"dog"), image(CORRUPT)
OK = Message("assistant", "Ok.")
LOOKS = Message("assistant", "", (ToolCall("a", "look", "{}"),))


@pytest.mark.slow
async def test_every_provider_gets_the_images_of_users_and_tools(reach):
    for dialect in DIALECTS:
        provider, chain = reach(dialect)
        provider.script.append(Answer(calls=[("look", {}), ("look", {})]))
        messages = [user("", CAT)]
        asked = (await chain.ask(prompt(*messages), None)).message
        first, second = (call.id for call in asked.tool_calls)
        messages += [asked, Message("tool", "", (), first, images=(DOG,)), Message("tool", "Nothing.", (), second)]
        answer = (await chain.ask(prompt(*messages), [].append)).message
        holders = [each["role"] for each in provider.requests[-1]["messages"] if "images" in each]
        assert holders == ["user", "tool" if dialect in ("anthropic", "responses") else "user"], dialect

        for ending in ([answer], []):  # The turn ended, or was interrupted.
            await chain.ask(prompt(*messages, *ending, user("", DOG), user("And this?", CAT)), None)
            assert seen(provider) == [CAT.url, DOG.url, DOG.url, CAT.url], dialect
            assert last_text(provider).endswith("And this?"), dialect
        assert provider.refused == [], dialect


@pytest.mark.slow
async def test_a_model_without_vision_refuses_once_and_a_corrupt_image_blinds_nobody(reach):
    for dialect in DIALECTS:
        provider, chain = reach(dialect)
        for _ in range(2):
            await chain.ask(prompt(user("See?", BROKEN)), None)
            assert (last_text(provider), len(provider.refused)) == (f"See?\n{REFUSED}", 1), dialect
        await chain.ask(prompt(user("See?", CAT), key="another"), None)
        assert seen(provider) == [CAT.url], dialect

        provider.limits.vision = False
        for key in ("third", "fourth"):
            await chain.ask(prompt(user("", DOG), key=key), [].append)
            assert (last_text(provider), len(provider.refused)) == (UNSEEN, 2), dialect


async def test_good_images_stay_when_another_is_refused(reach):
    provider, chain = reach()
    conversations = [
        [user("1", BROKEN), OK, user("2", CAT)],
        [user("1", CAT), OK, user("2", BROKEN)],
        [user("1", CAT, BROKEN)],
        [user("1", BROKEN, CAT)],
    ]
    for key, messages in enumerate(conversations):
        await chain.ask(prompt(*messages, key=key), None)
        assert seen(provider) == [CAT.url], key


async def test_the_newest_image_stays_when_there_are_too_many(reach):
    provider, chain = reach("vllm", max_images=1)
    for messages in ([user("1", DOG), OK, user("2", CAT)], [user("1", DOG, CAT)]):
        await chain.ask(prompt(*messages, key=len(messages)), None)
        assert seen(provider) == [CAT.url]


async def test_an_image_of_too_many_bytes_shrinks_no_window(reach):
    provider, chain = reach(max_image_bytes=100)
    await chain.ask(prompt(user("See?", image(b"x" * 200))), None)
    assert last_text(provider) == f"See?\n{REFUSED}"
    await chain.ask(prompt(user("word " * 5000), OK, user("See?", CAT), key="another"), None)
    assert (len(provider.requests[-1]["messages"]), seen(provider)) == (4, [CAT.url])


async def test_an_unexplained_refusal_costs_the_image_for_one_call_and_an_outage_does_not(reach):
    provider, chain = reach()
    provider.script.append(Answer("Bad request.", status=400))
    await chain.ask(prompt(user("See?", CAT)), None)
    assert seen(provider) == []
    provider.script.append(Answer("The image service is overloaded.", status=503))
    with pytest.raises(ProviderError, match="overloaded"):
        await chain.ask(prompt(user("See?", CAT)), None)
    assert seen(provider) == [CAT.url]


async def test_a_refusal_that_outlasts_every_image_is_raised(reach):
    provider, chain = reach()
    provider.respond = lambda body: Answer("Bad request.", status=400)
    with pytest.raises(ProviderError, match="Bad request"):
        await chain.ask(prompt(user("1", DOG), OK, user("2", CAT, image(b"cow"))), None)
    assert (len(provider.requests), seen(provider)) == (6, [])


async def test_no_image_is_sent_without_data_or_to_a_model_known_to_take_none(reach):
    provider, chain = reach()
    await chain.ask(prompt(user("", replace(DOG, data=None), CAT)), None)
    assert (last_text(provider), seen(provider)) == (NOT_LOADED, [CAT.url])
    for settings in ({"name": "deepseek:deepseek-v4-pro"}, {"options": {"profile": {"image_inputs": False}}}):
        provider, chain = reach("deepseek", settings, vision=False)
        await chain.ask(prompt(user("", CAT)), None)
        assert (last_text(provider), provider.refused) == (UNSEEN, [])


async def test_claude_caches_an_image_and_gets_no_thinking_back_once_that_has_changed(reach):
    provider, chain = reach("anthropic")
    first = await chain.ask(prompt(user("", CAT)), None)
    second = await chain.ask(prompt(user("", CAT), first.message, user("More.")), None)
    assert second.usage.cache_read_tokens > 1000
    assert "signature" in str(provider.raw[-1])
    await chain.ask(prompt(user("", DOG), first.message, user("More.")), None)
    assert "signature" not in str(provider.raw[-1])
    assert provider.refused == []


def test_old_images_go_before_old_turns():
    window = fitted(prompt(user("1", CAT), OK, user("2", DOG), OK, user("3", CAT)), 3500).messages
    assert [each.images for each in window] == [(), (), (DOG,), (), (CAT,)]
    assert window[0].content == f"1\n{NO_ROOM}"


def test_a_long_result_is_cut_to_keep_the_newest_image():
    result = Message("tool", "word " * 9000, (), "a", images=(CAT, DOG))
    window = fitted(prompt(user("Look."), LOOKS, result, turn_length=3), 4000)
    assert window.messages[-1].images == (DOG,)
    assert 3000 < window.tokens <= 4000


async def test_an_image_gives_way_in_a_context_too_small_for_it(reach):
    for settings in ({"context_tokens": 800}, {}):
        provider, chain = reach("llamacpp", settings, context_tokens=800)
        await chain.ask(prompt(user("Hello."), OK, user("See?", CAT)), None)
        assert [each["content"] for each in provider.requests[-1]["messages"][1:]] == [
            "Hello.",
            "Ok.",
            f"See?\n{NO_ROOM}",
        ]


async def test_echo_counts_images_only_if_there_are_any(chain_of):
    echo = chain_of(name="echo")
    assert (await echo.ask(prompt(user("Hi", CAT, DOG)), None)).message.content.endswith("The last, with 2 images: Hi")
    assert (await echo.ask(prompt(user("Hi")), None)).message.content.endswith("The last: Hi")
