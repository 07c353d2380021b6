"""What sets providers apart: settings, routes, rules that are learnt from a refusal, failures and callbacks."""

import asyncio
import contextlib
import json
import socket

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from agent.sample_tools import section
from agentsd.config.schema import ModelConfig
from agentsd.config.variables import Environment
from agentsd.conversation.message import Message, ToolCall
from agentsd.errors import ContextOverflow, FieldError, ProviderError
from agentsd.models import providers
from agentsd.models.base import Prompt
from agentsd.models.clients.chat_completions import ChatCompletionsClient
from agentsd.models.factory import Models
from agentsd.tools.tool import Tool
from support.provider import Answer, Provider
from support.provider_dialects.base import require
from support.provider_dialects.compatible import require_short_ids
from support.waiting import until

ADD = Tool("add", "Add.", {"type": "object", "properties": {"a": {"type": "integer"}}}, None)
HELLO = Message("user", "Hello.")
BY_ANOTHER = [
    HELLO,
    Message("assistant", "Let me see.", (ToolCall("functions.add:0", "add", "{}"),)),
    Message("tool", "5", tool_call_id="functions.add:0"),
]


@pytest.fixture
async def build(tmp_path, clock):
    """`build(**settings)` gives a model."""
    clock.skip_pauses(providers)
    models = Models(Environment({"MISTRAL_API_KEY": "mistral-key", "GOOGLE_API_KEY": "google-key"}), 30)
    yield lambda **settings: models.build(ModelConfig(**settings))
    await models.close()


@pytest.fixture
def connect(build):
    """`connect(dialect, **settings)` gives a stand-in, and a model that reaches it."""
    with contextlib.ExitStack() as stack:

        def connect(dialect, **settings):
            provider = stack.enter_context(Provider(dialect))
            return provider, build(**provider.settings(**settings))

        yield connect


async def ask(model, *messages, stream=False):
    return await model.ask(Prompt("Be terse.", (), messages or [HELLO], [ADD]), [].append if stream else None)


async def use_a_tool(provider, model, stream=False):
    """The messages of a turn with one call."""
    provider.script.append(Answer(calls=[("add", {})]))
    asked = (await ask(model, stream=stream)).message
    messages = [HELLO, asked, Message("tool", "5", tool_call_id=asked.tool_calls[0].id)]
    return [*messages, (await ask(model, *messages, stream=stream)).message]


async def test_the_common_settings_reach_every_provider(connect):
    places = {
        "openai": lambda body: (body["max_completion_tokens"], body["temperature"]),
        "azure": lambda body: (body["max_completion_tokens"], body["temperature"]),
        "responses": lambda body: (body["max_output_tokens"], body["temperature"]),
        "gemini": lambda body: (body["generationConfig"]["maxOutputTokens"], body["generationConfig"]["temperature"]),
        "ollama": lambda body: (body["options"]["num_predict"], body["options"]["temperature"]),
    }
    for dialect in (*places, "anthropic", "deepseek", "mistral", "openrouter"):
        provider, model = connect(dialect, max_tokens=64_000, temperature=0.5, headers={"X-Team": "ops"}, api_key="K3y")
        await ask(model)
        place = places.get(dialect, lambda body: (body["max_tokens"], body["temperature"]))
        assert place(provider.raw[0]) == (64_000, 0.5), dialect
        assert provider.headers[0]["X-Team"] == "ops", dialect
        assert str(provider.headers[0]).count("K3y") == 1, dialect


async def test_a_key_is_read_from_the_variable_that_its_provider_documents(connect):
    for dialect, key in {"mistral": "mistral-key", "gemini": "google-key"}.items():
        provider, model = connect(dialect, api_key=None)
        await ask(model)
        assert key in str(provider.headers[0])


def test_a_setting_that_would_be_ignored_is_refused_by_name(build):
    with pytest.raises(FieldError, match=r"model\.options\.top_n: ollama:qwen3 has no such setting") as failure:
        build(name="ollama:qwen3", options={"top_n": 3})
    assert failure.value.path == ("model", "options", "top_n")


async def test_the_options_of_chat_openai_keep_their_meaning(connect):
    sent = {"seed": 1, "top_p": 0.5, "reasoning_effort": "low", "service_tier": "flex", "logit_bias": {"7": 1}}
    options = sent | {
        "stop_sequences": ["END"],
        "model_kwargs": {"user": "u1", "extra_headers": {"X-Extra": "1"}},
        "extra_body": {"top_k": 4},
        "organization": "org-1",
        "default_query": {"tenant": "a"},
        "streaming": True,
        "stream_usage": False,
        "require_finish_signal": False,
    }
    provider, model = connect("openai", options=options, headers={"authorization": "Basic abc"})
    provider.script.append(Answer("No ending.", unfinished=True))
    assert (await ask(model)).message.content == "No ending."
    body = {key: value for key, value in provider.raw[0].items() if key not in ("messages", "tools")}
    assert body == sent | {"model": "stand-in", "stream": True, "stop": ["END"], "user": "u1", "top_k": 4}
    headers = provider.headers[0]
    assert (headers["OpenAI-Organization"], headers["X-Extra"]) == ("org-1", "1")
    assert headers.get_all("Authorization") == ["Basic abc"]
    assert model.client.endpoint.url.query == b"tenant=a"


async def test_a_reply_that_may_not_stream_comes_as_one_piece(connect):
    provider, model = connect("openai", options={"disable_streaming": "tool_calling"})
    pieces = []
    await model.ask(Prompt("", (), [HELLO], [ADD]), pieces.append)
    assert (pieces, provider.raw[0]["stream"]) == (["[] Hello."], False)


def test_on_its_own_host_openai_gets_the_api_that_the_model_needs(build):
    def api(model, base_url=None, **options):
        client = build(name=f"openai:{model}", api_key="k", base_url=base_url, options=options).client
        return "chat" if isinstance(client, ChatCompletionsClient) else "responses"

    assert {api("gpt-5.5-pro"), api("gpt-5.3-codex"), api("gpt-5.6-terra"), api("gpt-6-luna")} == {"responses"}
    assert {api("gpt-5.4", reasoning_effort="low"), api("gpt-5-mini", reasoning={"effort": "low"})} == {"responses"}
    assert api("gpt-5.5-pro", "https://eu.api.openai.com/v1") == "responses"
    assert {api("gpt-4o"), api("gpt-5.4"), api("gpt-5-mini", reasoning_effort="low")} == {"chat"}
    assert {api("gpt-5.6", reasoning_effort="none"), api("gpt-5.5-pro", use_responses_api=False)} == {"chat"}
    assert api("gpt-5.3-codex", "http://127.0.0.1:8000/v1") == "chat"


def test_a_model_has_the_size_that_its_package_knows(build):
    assert build(name="openai:gpt-4o", api_key="k").context_tokens == 128_000
    assert build(name="ollama:qwen3", options={"num_ctx": 8192}).context_tokens == 8192
    assert build(name="openai:unheard-of", api_key="k").context_tokens is None


@pytest.mark.parametrize("dialect", ["deepseek", "gemini-openai", "mistral", "responses", "openrouter"])
async def test_behind_a_gateway_each_rule_costs_at_most_one_refusal(connect, dialect):
    settings = {"name": "openai:alias", "max_tokens": 99, "options": {"use_responses_api": None}}
    provider, model = connect(dialect, **settings)
    assert (await ask(model, *BY_ANOTHER, stream=True)).message.content == "[Be terse.] 5"
    learnt = list(provider.refused)
    assert len(learnt) == {"mistral": 2, "openrouter": 0}.get(dialect, 1)
    turn = await use_a_tool(provider, model, stream=True)
    await ask(model, *turn, *BY_ANOTHER)
    assert provider.refused == learnt
    assert provider.raw[-1].get("store") is (False if dialect == "responses" else None)


async def test_the_rules_of_older_servers_and_templates_are_learnt(connect):
    def check(request, plain):
        for message in plain["messages"]:
            require(message["role"] != "system", "System role not supported", 500)
            require("reasoning_content" not in message, "property 'reasoning_content' is unsupported")
            both = message["content"] and "tool_calls" in message
            require(not both, "Assistant message must have either content or tool_calls, but not both.")
            require_short_ids(message)

    provider, model = connect("llamacpp")
    provider.dialect.check = check
    turn = await use_a_tool(provider, model)
    for _ in range(2):
        await ask(model, *turn, *BY_ANOTHER)
    assert len(provider.refused) == 4
    assert provider.requests[-1]["messages"][0] == {"role": "user", "content": "Be terse.\n\nHello."}


@pytest.mark.parametrize("dialect", ["anthropic", "responses", "gemini", "gemini-openai", "openrouter"])
async def test_attachments_that_a_provider_no_longer_takes_are_left_out_from_then_on(connect, dialect):
    provider, model = connect(dialect)
    messages = await use_a_tool(provider, model)
    provider.dialect.secret = "another-account"
    for _ in range(2):
        messages += [HELLO, (await ask(model, *messages, HELLO)).message]
    assert len(provider.refused) == 1


async def test_what_one_address_attached_does_not_go_to_another_with_the_same_model_name(connect):
    turn = await use_a_tool(*connect("llamacpp", name="openai:model"))
    provider, model = connect("mistral", name="openai:model")
    await ask(model, *turn, HELLO)
    assert not provider.refused and "Hm." not in json.dumps(provider.raw)


@pytest.mark.parametrize("dialect", ["anthropic", "openrouter"])
async def test_claude_reads_the_earlier_turns_from_its_cache_though_each_had_a_note(connect, dialect):
    provider, model = connect(dialect)
    messages, read = [], []
    for number in range(4):
        answer = await ask(model, *messages, Message("user", "word " * 100, note=f"Recalled: {number}"))
        messages += [Message("user", "word " * 100), answer.message]
        read.append(answer.usage.cache_read_tokens)
    assert read[0] == 0 < read[1] < read[2] - 200 < read[3] - 400
    assert not provider.refused


async def test_a_cache_setting_in_the_options_takes_the_place_of_our_marks(connect):
    provider, model = connect("anthropic", options={"model_kwargs": {"cache_control": None}})
    await ask(model)
    assert "cache_control" not in json.dumps(provider.raw)


async def test_a_context_that_leaves_no_room_for_a_word_is_an_overflow(connect):
    provider, model = connect("anthropic")
    provider.script.append(Answer(finish="context"))
    with pytest.raises(ContextOverflow):
        await ask(model)


@pytest.mark.parametrize("dialect", ["openai", "responses", "anthropic", "gemini", "mistral"])
async def test_a_long_retry_after_is_passed_on_and_not_waited_for(connect, dialect):
    provider, model = connect(dialect)
    provider.script.append(Answer(status=429, retry_after=90))
    with pytest.raises(ProviderError) as failure:
        await ask(model, stream=True)
    assert (failure.value.status, failure.value.retry_after, len(provider.requests)) == (429, 90, 1)


@pytest.mark.parametrize("stream", [False, True])
async def test_an_error_inside_a_200_counts_as_its_status(connect, stream):
    provider, model = connect("openrouter", name="openai:routed")
    provider.script += [Answer(late_status=502), Answer(late_status=402)]
    with pytest.raises(ProviderError) as failure:
        await ask(model, stream=stream)
    assert (failure.value.status, len(provider.requests)) == (402, 2)


async def test_a_closed_port_is_named_without_the_password_in_its_url(build):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for name in ("openai:a", "anthropic:a", "ollama:a", "google_genai:a", "mistralai:a"):
            with pytest.raises(ProviderError, match=f"the connection to http://{address} failed") as failure:
                await ask(build(name=name, base_url=f"http://user:hunter2@{address}", api_key="k", max_retries=0))
            assert failure.value.is_outage and "hunter2" not in str(failure.value)


async def test_a_model_is_reached_through_the_proxy_that_the_environment_names(agents, start, provider, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        agents.write("bot.yaml", provider.model(max_retries=0))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(ProviderError):
            await (await start())["bot"].send("Hello.")
    assert not provider.requests


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
@pytest.mark.parametrize("stream", [False, True])
async def test_a_langchain_callback_sees_each_call(agents, start, dialect, stream):
    async def turn(text):
        return [piece async for piece in process.stream(text)] if stream else await process.send(text)

    def model_runs(run):
        return [run] if run.run_type == "llm" else [each for child in run.child_runs for each in model_runs(child)]

    tracer = RunCollectorCallbackHandler()
    with Provider(dialect) as provider:
        agents.write("bot.yaml", provider.model(max_retries=0) + section("add") + "instructions: Be terse.\n")
        process = (await start())["bot"]
        provider.script += [Answer("One two.", [("add", {"a": 20, "b": 22})]), Answer(status=500)]
        with pytest.raises(ProviderError):
            await RunnableLambda(turn).ainvoke("Add them.", {"callbacks": [tracer]})
    first, second = model_runs(tracer.traced_runs[0])
    assert all(words in str(first.inputs) for words in ("Be terse.", "Add them."))
    assert first.outputs["generations"][0][0]["message"]["kwargs"]["tool_calls"][0]["args"] == {"a": 20, "b": 22}
    pieces = [event["kwargs"]["token"] for event in first.events if event["name"] == "new_token"]
    assert ("two." in str(pieces)) == stream
    assert "42" in str(second.inputs) and "the stand-in failed" in second.error


async def test_more_tools_than_a_provider_takes_are_named_before_any_turn(agents, start):
    def write(count):
        tools = section(**{f"tool_{number}": "add_langchain" for number in range(count)})
        agents.write("bot.yaml", provider.model() + tools + "execution_mode: open\n")

    with Provider("deepseek") as provider:
        write(127)
        runtime, warnings = await start(), []
        runtime.events.subscribe(lambda event: event.kind == "warning" and warnings.append(event.message))
        await runtime["bot"].send("Hello.")
        assert len(provider.requests[0]["tools"]) == 128 and not warnings
        write(128)
        await until(lambda: warnings)
        assert warnings[0].startswith("it has 129 tools, and deepseek:deepseek-stand-in takes at most 128")
        with pytest.raises(ProviderError, match="maximum length 128"):
            await runtime["bot"].send("Hello.")


async def test_a_reply_is_whole_at_its_last_event_though_the_connection_then_breaks(connect):
    provider, model = connect("openai")
    events = provider.dialect.events
    provider.dialect.events = lambda reply: [*events(reply), ": padding\n" * 2000]
    provider.script.append(Answer("Whole.", cut=True))
    assert (await ask(model, stream=True)).message.content == "Whole."


async def test_a_cancelled_call_is_not_taken_for_a_failure(connect):
    provider, model = connect("openai")
    provider.script.append(Answer(status=429, retry_after=20))
    call = asyncio.create_task(ask(model))
    await until(lambda: provider.requests)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert len(provider.requests) == 1
