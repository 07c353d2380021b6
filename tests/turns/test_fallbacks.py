"""`model.fallbacks`."""

import pytest

from agentsd.errors import ProviderError
from support.provider import Answer, Provider
from support.waiting import until


@pytest.fixture
def spare():
    with Provider(context_tokens=1000) as spare:
        spare.respond = lambda _: Answer("From the spare.")
        yield spare
    assert not spare.refused


@pytest.fixture
def base(agents, provider, spare):
    def write(text="", **settings):
        fallbacks = [spare.settings(name="openai:spare", max_retries=0)]
        agents.write("bot.yaml", provider.model(max_retries=0, fallbacks=fallbacks, **settings) + text)

    write()
    return write


@pytest.mark.parametrize("fault", ["outage", "rate limit", "timeout"])
@pytest.mark.slow
async def test_a_model_that_is_down_is_replaced_and_left_alone_across_a_reload(base, start, provider, held, fault):
    timeout = 3 if fault == "timeout" else 60  # On a busy machine the request must still arrive in time.
    base(timeout=timeout)
    bot = (await start())["bot"]
    provider.script.append(
        {"outage": Answer(status=503), "rate limit": Answer(status=429)}.get(fault, Answer(wait=held))
    )
    assert "".join([piece async for piece in bot.stream("One.")]) == "From the spare."
    base("instructions: Be kind.\n", timeout=timeout)
    await until(lambda: bot.config.instructions)
    assert (await bot.send("Two.")).text == "From the spare."
    assert len(provider.requests) == 1 and bot.status()["models_down"] == ["openai:stand-in"]


async def test_it_is_asked_again_later_and_each_message_names_its_model(base, start, provider, clock):
    bot = (await start())["bot"]
    provider.script.append(Answer(status=500, retry_after=0))
    await bot.send("One.")
    clock.advance(30)
    await bot.send("Two.")
    assert [message.get("model") for message in await bot.messages()] == [None, "openai:spare", None, "openai:stand-in"]


async def test_a_refusal_or_a_reply_that_has_begun_is_not_handed_on(base, start, provider, spare):
    bot = (await start())["bot"]
    provider.script += [Answer(status=400), Answer("word " * 50, cut=True)]
    with pytest.raises(ProviderError):
        await bot.send("One.")
    with pytest.raises(ProviderError):
        [piece async for piece in bot.stream("Two.")]
    assert not spare.requests


async def test_if_all_fail_the_error_names_each_and_a_resting_model_is_the_last_resort(base, start, provider, spare):
    bot = (await start())["bot"]
    provider.script.append(Answer(status=503))
    spare.respond = lambda _: Answer(status=401)
    with pytest.raises(ProviderError, match=r"openai:stand-in.*; openai:spare") as failure:
        await bot.send("One.")
    assert failure.value.status == 503
    assert (await bot.send("Two.")).text == "[] Two."
    assert bot.status()["models_down"] == []


async def test_a_fallback_with_a_smaller_context_gets_a_window_of_its_own(base, start, provider):
    bot = (await start())["bot"]
    for _ in range(6):
        await bot.send("many words " * 100)
    provider.script.append(Answer(status=503))
    assert (await bot.send("hi")).text == "From the spare."


def test_a_fault_in_a_fallback_is_named_with_its_line(agents, cli):
    faults = {
        "gpt-5-mini": "model.fallbacks: 'gpt-5-mini' needs a provider",
        "{name: 'openai:a', api_key: sk-0123456789abcdefghij}": "this looks like a secret",
        "{name: 'openai:a', fallbacks: [echo]}": "can't have fallbacks of its own",
        "{name: 'openai:a', temprature: 1}": "did you mean 'temperature'",
    }
    for entry, message in faults.items():
        agents.write("bot.yaml", f"model:\n  name: echo\n  fallbacks:\n    - echo\n    - {entry}\n")
        [error] = cli("check", "--dir", agents.path, "--json").json()["errors"]
        assert message in error["message"] and error["line"] == (3 if "fallbacks" in entry else 5)
