"""The model's window is one that a strict provider accepts, wherever its edge falls."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.sample_tools import section
from agentsd.conversation.message import Message, ToolCall
from agentsd.models.window import paired, recent_turns
from support.directory import call
from support.provider import malformed

ids, texts = st.sampled_from("abcd"), st.sampled_from(["", " ", "text"])
calls = st.builds(ToolCall, ids, st.sampled_from(["add", "a.b", ""]), st.sampled_from(["", "{", "[]", '{"a": 1}']))
any_message = st.one_of(
    st.builds(Message, st.sampled_from(["user", "assistant"]), texts),
    st.builds(Message, st.just("assistant"), texts, st.lists(calls, max_size=4, unique_by=lambda c: c.id).map(tuple)),
    st.builds(Message, st.just("tool"), texts, tool_call_id=ids),
)


@st.composite
def turns(draw):
    """A turn up to its last tool result, with the results in the order that they came."""
    messages = [Message("user", f"question {n}") for n in range(draw(st.integers(1, 2)))]
    for batch in draw(st.lists(st.lists(ids, min_size=1, unique=True), max_size=3)):
        messages.append(Message("assistant", "", tuple(ToolCall(each, "add", "{}") for each in batch)))
        messages += [Message("tool", "result", tool_call_id=each) for each in draw(st.permutations(batch))]
    return messages


def window(messages, size, keep):
    return [*recent_turns(messages[:-keep], size, keep), *paired(messages[-keep:])]


def identities(messages):
    return sorted(map(id, messages))


@settings(max_examples=150)
@given(st.lists(any_message, max_size=12), turns())
@pytest.mark.slow
def test_any_history_is_accepted_at_every_size_and_the_turn_is_whole(history, turn):
    for size in range(1, len(history) + len(turn) + 2):
        seen = window([*history, *turn], size, keep=len(turn))
        assert malformed({"messages": [message.wire for message in seen]}) is None
        assert identities(seen[-len(turn) :]) == identities(turn)


@given(st.lists(turns(), max_size=4), turns(), st.integers(1, 39))
def test_a_sound_history_gives_its_longest_end_that_fits_and_starts_with_a_user(earlier, turn, size):
    messages = [message for each in earlier for message in (*each, Message("assistant", "answer"))] + turn
    ends = [messages[index:] for index, message in enumerate(messages) if message.role == "user"]
    expected = next(end for end in ends if len(end) <= max(size, len(turn)))
    assert identities(window(messages, size, keep=len(turn))) == identities(expected)


@pytest.mark.slow
async def test_the_edge_may_fall_inside_parallel_calls(agents, provider, start):
    sizes = range(1, 11)
    for size in sizes:
        agents.write(f"bot-{size}.yaml", provider.model() + section("add") + f"conversation_max_messages: {size}\n")
    runtime = await start()
    for size in sizes:
        for _ in range(2):
            await runtime[f"bot-{size}"].send("\n".join(call("add", a=1, b=n) for n in range(3)))
        assert [message["content"] for message in provider.requests[-1]["messages"][-3:]] == ["1", "2", "3"]
        assert len(provider.requests[-2]["messages"]) == (7 if size >= 7 else 1)
        assert len(await runtime[f"bot-{size}"].messages()) == 12
