"""The parts of a provider's client that need no server: requests, streams, reasoning tags and errors."""

import email.utils
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentsd.conversation.message import Message, ToolCall
from agentsd.models.base import Prompt
from agentsd.models.clients.chat_parser import ChatParser, server_sent_data
from agentsd.models.clients.quirks import Quirk, known_quirks
from agentsd.models.failures.failure import Failed, Failure
from agentsd.models.failures.overflow import is_overflow, overflow_sizes
from agentsd.models.request import prepare
from agentsd.models.think_tags import AnswerStream, split_reasoning
from agentsd.models.window import paired
from support.provider import Answer, malformed
from support.provider_dialects.compatible import require_alternation, require_short_ids

MAXIMUM = "This model's maximum context length is 8192 tokens"
OVERFLOWS = {
    f"{MAXIMUM}. However, your messages resulted in 9000 tokens.": (8192, 9000),
    f"{MAXIMUM}. However, you requested 9500 tokens (9000 in the messages, 500 in the completion).": (8192, 9000),
    f"{MAXIMUM}. However, you requested 500 output tokens and your prompt contains at least 9000 input tokens": (
        8192,
        9000,
    ),
    f"'max_tokens' is too large: 4000. {MAXIMUM} and your request has 7000 input tokens": (8192, 7000),
    "This endpoint's maximum context length is 8192 tokens. However, you requested about 9500 tokens "
    "(8000 of text input, 1000 of tool input, 500 in the output).": (8192, 9000),
    "Input tokens exceed the configured limit of 8,192 tokens. Your messages resulted in 9,000 tokens.": (8192, 9000),
    "prompt is too long: 9000 tokens > 8192 maximum": (8192, 9000),
    "input length and `max_tokens` exceed context limit: 7000 + 4000 > 8192": (8192, 7000),
    "The input token count (9000) exceeds the maximum number of tokens allowed (8192).": (8192, 9000),
    "The input token count exceeds the maximum number of tokens allowed 8192.": (8192, None),
    "Prompt contains 9000 tokens and 0 draft tokens, too large for model with 8192 maximum context length": (
        8192,
        9000,
    ),
    "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it": (8192, 9000),
    "input (9000 tokens) is larger than the max context size (8192 tokens). skipping": (8192, 9000),
    "{'type': 'exceed_context_size_error', 'n_prompt_tokens': 9000, 'n_ctx': 8192}": (8192, 9000),
    "This model's maximum prompt length is 8192 but the request contains 9000 tokens": (8192, 9000),
    "The input (9000 tokens) is longer than the model's context length (8192 tokens).": (8192, 9000),
    "Your request exceeded model token limit: 8192 (requested: 9000)": (8192, 9000),
    "Request too large for gpt-4o on tokens per min (TPM): Limit 8192, Requested 9000.": (8192, 9000),
    "the prompt is longer than the context length currently available to the model": (None, None),
    "the input length exceeds the context length": (None, None),
    "Your input exceeds the context window of this model.": (None, None),
    "Input is too long for requested model.": (None, None),
    "Please reduce the length of the messages or completion.": (None, None),
    "{'code': 'context_length_exceeded'}": (None, None),
}


def test_each_wording_of_an_overflow_is_known_with_its_sizes():
    found = {text: is_overflow(text, 400) and overflow_sizes(text) for text in OVERFLOWS}
    assert found == OVERFLOWS


def test_other_limits_are_no_overflow():
    assert not is_overflow("Rate limit reached on tokens per min (TPM): Limit 8192, Used 8000, Requested 900.", 429)
    assert not is_overflow("Invalid 'tools': array too long. Expected an array with maximum length 128", 400)
    assert not is_overflow("max_tokens is too large: 99999. This model supports at most 4096 completion tokens", 400)
    assert not is_overflow("context deadline exceeded", 500)


def test_retry_after_is_read_in_each_of_its_forms():
    def seconds(headers, text=""):
        return Failure.of(Failed(text, 429, headers)).retry_after

    assert (seconds({"retry-after": "7"}), seconds({"retry-after-ms": "1500", "retry-after": "2"})) == (7, 1.5)
    assert 20 < seconds({"retry-after": email.utils.formatdate(time.time() + 100, usegmt=True)}) <= 100
    assert seconds({}, "{'retryDelay': '34s'}") == 34
    assert {seconds({"retry-after": given}) for given in ("soon", "-1", "nan", "inf", "")} == {None}


def test_a_provider_is_known_by_its_name_or_its_host():
    deepseek = {Quirk.REASONING_CONTENT, Quirk.MAX_TOKENS}
    assert known_quirks("openai:any", "api.deepseek.com") == known_quirks("openai:deepseek-v4-pro", "gate") == deepseek
    assert known_quirks("openai:any", "api.mistral.ai") == {Quirk.MAX_TOKENS, Quirk.NO_STREAM_OPTIONS}
    assert known_quirks("openai:google/gemini-3", "aiplatform.googleapis.com") == {Quirk.THOUGHT_SIGNATURE}
    assert known_quirks("openai:qwen3", "localhost:11434") == {Quirk.MAX_TOKENS}
    assert known_quirks("openai:anthropic/claude", "openrouter.ai") == {Quirk.CACHE_MARKS}
    assert not known_quirks("openai:deepseek/deepseek-v4-pro", "openrouter.ai")


texts = st.sampled_from(["", " ", "One.", "Two."])
calls = st.lists(st.sampled_from(["a", "b", "functions.add:0", "x" * 90]), unique=True, max_size=3).map(
    lambda ids: tuple(ToolCall(each, "add", "{}") for each in ids)
)
any_message = st.builds(Message, st.just("user"), texts) | st.builds(Message, st.just("assistant"), texts, calls)


@given(st.lists(any_message, max_size=10))
def test_any_history_becomes_one_that_the_strictest_provider_takes(history):
    window = paired(history)
    sent = prepare(Prompt("", (), window, ()), "origin").messages
    body = {"messages": [message.wire for message in sent]}
    assert malformed(body) is None and sent[0].role == "user"
    require_alternation(body)
    for message in body["messages"]:
        require_short_ids(message)
    ids = [call.id for message in sent for call in message.tool_calls]
    assert len(set(ids)) == len(ids) == sum(len(message.tool_calls) for message in window)
    for words in ("One.", "Two."):
        assert sum(m.content.count(words) for m in sent) == sum(m.content.count(words) for m in window)


def piece(index=None, call_id=None, name=None, arguments=None):
    return {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}


ONE, TWO = '{"a": 1}', '{"a": 2}'
TWO_CALLS = {
    "by index": [piece(0, "x", "f", ""), piece(1, "y", "g", ""), piece(0, arguments=ONE), piece(1, arguments=TWO)],
    "all at index 0": [piece(0, "x", "f"), piece(0, arguments=ONE), piece(0, "y", "g"), piece(0, arguments=TWO)],
    "by id": [piece(0, "x", "f"), piece(0, "y", "g"), piece(0, "x", None, ONE), piece(0, "y", None, TWO)],
    "with no index": [piece(None, "x", "f"), piece(arguments=ONE), piece(None, "y", "g", TWO)],
    "whole and with no id": [piece(0, "", "f", ONE), piece(0, "", "g", TWO)],
    "with one id": [piece(0, "x", "f", ONE), piece(0, "x", "g", TWO)],
    "repeating the head": [piece(0, "x", "f", ONE[:3]), piece(0, "x", "f", ONE[3:]), piece(1, "y", "g", TWO)],
    "with a closing head": [piece(0, "x", "f", ONE), piece(0, "x", "f", ""), piece(1, "y", "g", TWO)],
    "an id for each piece": [piece(0, "x", "f", ""), piece(0, "x2", None, ONE), piece(1, "y", "g", TWO)],
    "as objects": [piece(0, "x", "f", {"a": 1}), piece(1, "y", "g", {"a": 2})],
}


@pytest.mark.parametrize("way", TWO_CALLS)
def test_two_calls_are_two_calls_however_they_stream(way):
    parser = ChatParser(None)
    for each in TWO_CALLS[way]:
        parser.feed({"choices": [{"delta": {"tool_calls": [each]}}]})
    assert [(call.name, call.arguments) for call in parser.completion().calls] == [("f", ONE), ("g", TWO)]


@pytest.mark.parametrize("size", [1, 7, 1000])
async def test_events_are_read_however_the_bytes_arrive(size):
    data = ': comment\r\n\r\ndata: "五\u2028"\r\n\r\nevent: x\ndata:[1,\ndata: 2]\n\ndata: 3'.encode()

    async def chunks():
        for start in range(0, len(data), size):
            yield data[start : start + size]

    assert [json.loads(each) async for batch in server_sent_data(chunks()) for each in batch] == ["五\u2028", [1, 2], 3]


REPLIES = {
    "<think>\nHm.\n</think>\n\nYes.": ("Hm.", "Yes."),
    "\n<thought>Hm.</thought>Yes <think>so</think>": ("Hm.", "Yes <think>so</think>"),
    "<think></think>": ("", ""),
    "<think>Hm, and cut": ("Hm, and cut", ""),
    "Write <think>\nx\n</think>\n for that.": ("", "Write <think>\nx\n</think>\n for that."),
    " <thin> is no tag": ("", " <thin> is no tag"),
    "<th": ("", "<th"),
}


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_reasoning_in_tags_is_kept_apart_in_pieces_of_any_size(size):
    for text, (reasoning, answer) in REPLIES.items():
        assert split_reasoning(text) == (reasoning, answer)
        pieces = []
        stream = AnswerStream(pieces.append)
        for start in range(0, len(text), size):
            stream.feed(text[start : start + size])
        stream.flush()
        assert "".join(pieces) == answer


def test_a_template_may_have_written_the_opening_tag():
    assert split_reasoning("Hm.\n</think>\n\nYes.") == ("Hm.", "Yes.")


async def test_such_reasoning_is_kept_out_of_the_streams_that_follow(agents, provider, start):
    agents.write("bot.yaml", provider.model())
    bot = (await start())["bot"]

    async def streamed(reply):
        provider.script.append(Answer(reply))
        return [piece async for piece in bot.stream("Well?")]

    await streamed("Let me see.\n</think>\n\nYes.")
    pieces = await streamed("She must not know the margin.\n</think>\n\nNo, I am sorry to say.")
    assert "".join(pieces) == "No, I am sorry to say." and len(pieces) > 1
    assert await streamed("No reasoning this time.") == ["No reasoning this time."]
    assert len(await streamed("And so it streams again.")) > 1
