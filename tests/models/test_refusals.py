"""Refusals that need not end a turn: of a sampling parameter, a size, a retired model or an empty account."""

import gc
import json
from dataclasses import replace

import pytest

from agentsd.conversation.message import Message
from agentsd.errors import FieldError, ProviderError
from agentsd.models.base import Prompt
from agentsd.models.failures.failure import Failed, Failure
from agentsd.models.failures.refused_parts import SAMPLING, refused_sampling
from support.provider import Answer, Provider
from support.provider_dialects.base import require
from support.repetition import first_is_quick

HELLO = Message("user", "Hello.")
PROMPT = Prompt("Be terse.", (), [HELLO], ())
LONG = Prompt("Be terse.", (), [Message("user", "word " * 200), Message("assistant", "Yes.")] * 20 + [HELLO], (), key=1)
SAMPLING_REFUSALS = {
    "Unsupported value: 'temperature' does not support 0.2 with this model. Only the default (1) value": "temperature",
    "Unsupported parameter: 'top_p' is not supported with this model.": "top_p",
    "`temperature` is deprecated for this model.": "temperature",
    "`temperature` may only be set to 1 when thinking is enabled or in adaptive mode.": "temperature",
    "`temperature` and `top_p` cannot both be specified for this model. Please use only one.": "top_p",
    "Model grok-4 does not support parameter presencePenalty.": "presence_penalty",
    "temperature: range: 0..1": None,
    "Extra inputs are not permitted: {'temperature': 0.2, 'user': 'a'}": None,
}


def test_each_wording_of_a_refused_sampling_parameter_is_known():
    found = {text: refused_sampling(Failure.of(Failed(text, 400)), SAMPLING) for text in SAMPLING_REFUSALS}
    assert found == SAMPLING_REFUSALS


@pytest.mark.parametrize("dialect", first_is_quick(["openai", "responses", "anthropic", "gemini", "ollama"]))
async def test_a_refused_sampling_parameter_is_left_out_from_then_on(reach, dialect):
    provider, chain = reach(dialect, {"temperature": 0.2, "options": {"top_p": 0.5}})
    read = provider.dialect.read

    def without_temperature(request):
        require("temperature" not in json.dumps(request.body), "`temperature` is deprecated for this model.")
        return read(request)

    provider.dialect.read = without_temperature
    for _ in range(2):
        await chain.ask(PROMPT, [].append)
        gc.collect()  # The first client is gone, and must not have closed the connections of the second.
    assert len(provider.refused) == 1 and ": 0.5" in json.dumps(provider.raw[-1])
    assert chain.warnings() == [f"{chain.name} takes no temperature, so that is left out"]


async def test_a_parameter_that_the_api_lacks_is_left_out(reach):
    _, chain = reach("responses", {"options": {"seed": 1}})
    await chain.ask(PROMPT, None)
    assert chain.warnings() == ["openai:reasoner takes no seed, so that is left out"]


@pytest.mark.parametrize(
    ("dialect", "name"),
    [("anthropic", "anthropic:claude-sonnet-5-5"), ("responses", "openai:gpt-6.1-sol"), ("openai", "openai:gpt-5.5")],
)
async def test_a_model_that_is_known_to_take_no_temperature_warns_when_it_loads(agents, start, dialect, name):
    with Provider(dialect) as provider:
        agents.write("bot.yaml", provider.model(name=name, temperature=0.2))
        bot = (await start())["bot"]
        [warning] = bot.status()["warnings"]
        assert warning["file"] == "bot.yaml"
        assert warning["message"] == f"model: {name} takes no temperature, so that is left out"
        await bot.send("Hello.")
        assert "temperature" not in provider.raw[0]


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (402, "Insufficient Balance"),
        (404, "The model `old` does not exist or you do not have access to it."),
        (410, "The model has been retired."),
        (400, "Your credit balance is too low to access the Anthropic API."),
        (400, "old is not a valid model ID"),
    ],
)
async def test_a_fallback_answers_for_an_empty_account_or_a_retired_model(agents, start, provider, status, words):
    agents.write("bot.yaml", provider.model(fallbacks=["echo"]))
    bot = (await start())["bot"]
    provider.script.append(Answer(words, status=status))
    await bot.send("Hello.")
    assert (await bot.messages())[-1]["model"] == "echo"
    assert words in bot.status()["model_errors"]["openai:stand-in"]


def test_words_in_a_quote_of_the_request_are_not_the_provider_s():
    quote = json.dumps([{"role": "user", "content": "Why does it say insufficient balance?"}] * 30)
    assert Failure.of(Failed(f"Invalid role in {quote}", 400)).status == 400


@pytest.mark.parametrize("words", ["Range of input length should be [1, 2000]", "Prompt exceeds max length", "No."])
@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
async def test_the_window_shrinks_whatever_words_an_overflow_has(reach, dialect, words):
    provider, chain = reach(dialect, context_tokens=2000)
    provider.dialect.overflow = lambda *_: provider.dialect.failure(400, words)
    await chain.ask(LONG, [].append)
    refusals = len(provider.overflows)
    await chain.ask(LONG, None)
    assert len(provider.overflows) == refusals > 0
    assert all(len(request["messages"]) > 4 for request in provider.requests)


async def test_a_guess_at_an_overflow_shrinks_no_other_conversation(reach):
    provider, chain = reach()
    provider.script.append(Answer(status=400))
    await chain.ask(LONG, None)
    await chain.ask(replace(LONG, key=2), None)
    first, guess, other = (len(request["messages"]) for request in provider.requests)
    assert guess < first == other


@pytest.mark.parametrize(("words", "most"), [("No.", 5), ("Blocked by our content management policy.", 1)])
async def test_a_400_that_no_window_mends_is_raised_as_it_came(reach, words, most):
    provider, chain = reach()
    provider.respond = lambda _: Answer(words, status=400)
    with pytest.raises(ProviderError, match=words) as failure:
        await chain.ask(LONG, None)
    assert (type(failure.value), failure.value.status) == (ProviderError, 400) and len(provider.requests) <= most


async def test_a_reply_that_has_begun_is_not_asked_for_again_with_a_smaller_window(reach):
    provider, chain = reach("openrouter")
    provider.script += [Answer("One two.", late_status=400), Answer("One two.", late_status=413)]
    for asked in (1, 2):
        with pytest.raises(ProviderError):
            await chain.ask(LONG, [].append)
        assert len(provider.requests) == asked


def test_bedrock_s_errors_have_their_status():
    def failure(code, **metadata):
        error = Exception(f"An error occurred ({code}) when calling the Converse operation: No.")
        error.response = {"Error": {"Code": code}, "ResponseMetadata": metadata}  # as botocore's `ClientError` has it
        return Failure.of(error)

    assert failure("ValidationException", HTTPStatusCode=400).status == 400
    assert failure("AccessDeniedException", HTTPStatusCode=403).status == 403
    assert failure("ThrottlingException", HTTPStatusCode=429, HTTPHeaders={"retry-after": "7"}).retry_after == 7
    assert (failure("validationException").status, failure("throttlingException").status) == (400, 429)


def test_check_names_the_provider_nearest_to_a_misspelt_one(agents, cli):
    agents.write("bot.yaml", "model: {name: 'opnai:a', fallbacks: ['groq:a', 'Google-GenAI:a', 'claude:a']}\n")
    first, second = (each["message"] for each in cli("check", "--dir", agents.path, "--json").json()["errors"])
    assert first == "model: there is no provider 'opnai'; did you mean 'openai'?"
    assert second.startswith("model.fallbacks: there is no provider 'claude'; the usual ones are openai, ")


async def test_a_misspelt_provider_is_refused_when_it_loads(chain_of):
    with pytest.raises(FieldError, match="did you mean 'anthropic'"):
        chain_of(name="antropic:a")
