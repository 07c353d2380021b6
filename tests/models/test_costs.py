"""Each answer is priced by the model that gave it, and an unknown price is never zero."""

import json
from dataclasses import replace

import pytest

from agentsd.conversation.message import Message
from agentsd.conversation.usage import Usage
from agentsd.models.base import Prompt
from agentsd.models.clients.chat_parser import ChatParser
from agentsd.models.prices import find_tariff
from support.provider import Answer, Provider

HELLO = Message("user", "Hello. " * 50)
PROMPT = Prompt("Be terse.", (), [HELLO], ())
PRICE = {"input": 2, "output": 10}


async def cached_usage(chain):
    """The usage of a conversation's second call, which reads from the cache and writes to it."""
    first = await chain.ask(PROMPT, None)
    usage = (await chain.ask(Prompt("Be terse.", (), [HELLO, first.message, HELLO], ()), [].append)).usage
    assert usage.cache_read_tokens
    assert usage.cache_write_tokens
    return usage


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"price": PRICE}, (2, 2, 2, 10)),
        ({"name": "anthropic:claude-sonnet-4-5", "price": PRICE | {"cache_read": 0, "cache_write": 4}}, (2, 0, 4, 10)),
        ({"name": "anthropic:claude-sonnet-4-5"}, (3, 0.3, 3.75, 15)),
    ],
)
async def test_cached_tokens_have_their_own_prices(reach, settings, rates):
    _, chain = reach("anthropic", settings)
    usage = await cached_usage(chain)
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    counts = (usage.input_tokens - read - written, read, written, usage.output_tokens)
    assert usage.cost == pytest.approx(sum(count * rate for count, rate in zip(counts, rates, strict=True)) / 1e6)
    assert chain.unpriced() == []


async def test_a_fallback_is_priced_as_itself(reach):
    with Provider() as spare:
        provider, chain = reach(settings={"fallbacks": [spare.settings(name="openai:gpt-4o")]})
        assert chain.unpriced() == ["openai:stand-in"]
        assert (await chain.ask(PROMPT, None)).usage.cost is None
        provider.script.append(Answer(status=503))
        assert (await chain.ask(PROMPT, None)).usage.cost == pytest.approx((7 * 2.5 + 3 * 10) / 1e6)


async def test_a_call_without_reported_usage_is_priced_by_estimate(reach):
    _, chain = reach(settings={"price": PRICE, "options": {"stream_usage": False}})
    answer = await chain.ask(PROMPT, [].append)
    assert answer.usage.total_tokens == 0
    assert answer.usage.cost == pytest.approx((PROMPT.tokens * 2 + answer.message.tokens * 10) / 1e6)


def test_reasoning_that_shows_only_in_the_total_counts_as_output():
    parser = ChatParser(None)
    parser.feed({"usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}})
    assert parser.completion().usage.output_tokens == 105


def test_a_list_price_is_found_by_host_provider_or_name():
    listed = [
        ("azure_openai:gpt-4o", None),
        ("google_genai:gemini-2.5-flash", None),
        ("mistralai:mistral-large-latest", None),
        ("deepseek:deepseek-chat", None),
        ("openai:anthropic/claude-sonnet-4.5", "https://openrouter.ai/api/v1"),
        ("openai:claude-sonnet-4-5", "https://gateway.example/v1"),
    ]
    for name, base_url in listed:
        assert find_tariff(name, base_url, None)(Usage(1000, 10, 400, 100)) > 0, name
    assert find_tariff("ollama:deepseek-r1:8b", "http://gpu.example:11434", None) is None


async def test_echo_is_free(chain_of):
    echo = chain_of(name="echo")
    assert ((await echo.ask(PROMPT, None)).usage.cost, echo.unpriced()) == (0, [])


def answer_as(provider, model):
    respond = provider.dialect.respond

    def as_another(reply):
        response = respond(reply)
        return replace(response, text=response.text.replace(json.dumps(reply.body["model"]), json.dumps(model)))

    provider.dialect.respond = as_another


@pytest.mark.parametrize("dialect", ["openai", "responses", "anthropic"])
@pytest.mark.parametrize("on_text", [None, [].append], ids=["whole", "streamed"])
async def test_a_gateway_s_answer_is_priced_as_the_model_that_it_names(reach, dialect, on_text):
    provider, chain = reach(dialect)
    answer_as(provider, "openai/gpt-4o-mini")
    usage = (await chain.ask(PROMPT, on_text)).usage
    assert usage.cost == pytest.approx((usage.input_tokens * 0.15 + usage.output_tokens * 0.6) / 1e6)


async def test_a_price_setting_holds_whichever_model_answers(reach):
    provider, chain = reach(settings={"price": PRICE})
    answer_as(provider, "gpt-4o-mini")
    assert (await chain.ask(PROMPT, None)).usage.cost == pytest.approx((7 * 2 + 3 * 10) / 1e6)


async def test_an_unknown_model_s_answer_has_no_cost_and_still_counts_against_the_budget(agents, start, provider):
    agents.write("bot.yaml", provider.model(name="openai:gpt-4o") + "budget: {max_cost_per_day: 1}\n")
    bot = (await start())["bot"]
    answer_as(provider, "house-model")
    assert (await bot.send("Hello.")).usage.cost is None
    assert bot.status()["cost_today"] == pytest.approx((7 * 2.5 + 3 * 10) / 1e6, abs=1e-6)
