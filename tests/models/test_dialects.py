"""One set of scenarios on every provider's dialect, streamed and not.

One runtime has an agent for each dialect, and each scenario runs on all of them at once, in a conversation of its own.
"""

import asyncio
import contextlib
import itertools
import json
import threading
from dataclasses import dataclass

import pytest

import agentsd.models.providers
from agent.sample_tools import section
from agentsd import Runtime
from agentsd.conversation.message import Message
from agentsd.conversation.request import TurnRequest
from agentsd.errors import ContextOverflow, ProviderError
from support.directory import OPEN, call
from support.internals import run_turn
from support.provider import DIALECTS, Answer, Provider, count_prompt, system_prompt
from support.waiting import until

CONTEXT = 3000
ADD = ("add", {"a": 2, "b": 3})
THINKING = set(DIALECTS) - {"openai", "azure", "gemini-openai"}
CAN_REFUSE = set(DIALECTS) - {"mistral", "ollama"}
# What each provider attaches to a reply with a call, as it shows in the next request.
ATTACHED = {
    "responses": '"type": "reasoning"',
    "anthropic": '"signature"',
    "gemini": '"thoughtSignature"',
    "gemini-openai": '"thought_signature"',
    "deepseek": '"reasoning_content": "Hm."',
    "mistral": '"thinking"',
    "openrouter": '"reasoning_details"',
    "ollama": '"thinking": "Hm."',
    "llamacpp": '"reasoning_content": "Hm."',
}


@dataclass
class Case:
    """One agent, on one dialect."""

    name: str
    provider: Provider
    runtime: Runtime
    stream: bool
    conversation: str = "default"

    @property
    def process(self):
        return self.runtime[self.name]

    async def say(self, text, *answers):
        """The reply to one turn, in which the model gives these answers."""
        self.provider.script += answers
        pieces = []
        turn = TurnRequest((Message("user", text),), self.conversation)
        reply = await run_turn(self.runtime, self.name, turn, pieces.append if self.stream else None)
        assert not self.provider.script and not self.provider.refused
        assert not self.stream or "".join(each.text for each in pieces).endswith(reply.text)
        assert "Hm." not in "".join(each.text for each in pieces)
        return reply

    async def fails(self, text, *answers):
        """The error of a turn that must fail."""
        with pytest.raises(ProviderError) as failure:
            await self.say(text, *answers)
        assert not self.provider.script and not self.provider.refused
        return failure.value

    async def goes_on(self):
        assert (await self.say("Again.")).text.endswith("] Again.")

    async def stored(self, key="content"):
        return [message.get(key) for message in await self.process.messages(self.conversation)]


def base_file(provider):
    options = {"reasoning": True} if isinstance(provider.dialect, DIALECTS["ollama"]) else {}
    return provider.model(max_retries=1, options=options) + section("add") + OPEN


async def tools(case):
    both = f"{call('add', a=2, b=3)}\n{call('add', a=40, b=2)}"
    assert (await case.say(both)).text == "[Be terse.] 42"
    said, asked, *results, answer = await case.stored()  # Results are stored as they come.
    assert (said, asked, sorted(results), answer) == (both, "", ["42", "5"], "[Be terse.] 42")
    assert ATTACHED.get(case.name, "") in json.dumps(case.provider.raw[-1])
    assert "skip_thought" not in json.dumps(case.provider.raw[-1])
    assert (await case.stored("reasoning"))[-1] == ("Hm." if case.name in THINKING else None)
    said = await case.say("Once more.", Answer("Let me see.", [ADD]), Answer("It is 5 \u2028 五."))
    assert said.text == "It is 5 \u2028 五."
    assert said.usage.input_tokens == sum(map(count_prompt, case.provider.requests[-2:]))
    assert (said.usage.cache_read_tokens > 0) == (case.name != "ollama")
    assert (said.usage.cache_write_tokens > 0) == (case.name == "anthropic")
    assert ATTACHED.get(case.name, "") in json.dumps(case.provider.raw[-1])


async def a_self_change_in_mid_turn_and_its_rollback(case):
    change = Answer(calls=[("modify_instructions", {"new_instructions": "Be kind."})])
    assert (await case.say("Change.", Answer(calls=[ADD]), change)).text == "[Be kind.] Rebuild successful"
    await case.process.rollback()
    assert (await case.say("Add.", Answer(calls=[ADD]), Answer("Five."))).text == "Five."
    assert system_prompt(case.provider.requests[-1]).startswith("Be terse.")


async def a_failure_at_each_step(case):
    use, down = Answer(calls=[ADD]), Answer("It is down.", status=503)
    assert (await case.say("Retried.", Answer(status=429), use, Answer(late_status=502), Answer("Yes."))).text == "Yes."
    error = await case.fails("At the first call.", down, down)
    assert "It is down." in str(error) and error.status == 503
    error = await case.fails("After a tool.", use, Answer(status=400))
    assert error.ran_tools and not error.is_outage
    assert (await case.say("Silence.", Answer(), Answer())).text == ""
    assert (await case.say("A bad call.", Answer(calls=[("no such tool", "[1")]), Answer("Sorry."))).text == "Sorry."


async def half_a_reply(case):
    if case.stream:
        await case.fails("Lost.", Answer("Word " + "long" * 2000, cut=True))
        await case.fails("Lost.", Answer("One two.", [ADD], unfinished=True))
        assert (await case.fails("Lost.", Answer("One two.", late_status=502))).is_outage
    else:
        await case.fails("Lost.", *[Answer("Word.", [ADD], cut=True)] * 2)
    await case.goes_on()
    assert len(await case.stored()) == 2


async def each_way_to_end(case):
    reply = await case.say("A story.", Answer("Once upon", finish="context"))
    assert (reply.text, reply.cut_off) == ("Once upon", True)
    change = ("modify_instructions", {"new_instructions": "Be"})
    assert (await case.say("Change.", Answer(calls=[change], finish="length"), Answer("So", finish="length"))).cut_off
    assert (await case.stored())[-2] == "Error: the arguments are not a JSON object"
    for finish in ("refusal", "content_filter") if case.name in CAN_REFUSE else ():
        reply = await case.say("Something bad.", Answer("I can't.", [change], finish=finish))
        assert (reply.text, reply.refused) == ("I can't.", True)
    assert case.process.config.instructions == "Be terse."
    await case.goes_on()


async def an_overflow(case):
    digits = "0123456789" * 350
    await case.say(digits, Answer(calls=[ADD]), Answer("Noted."))
    assert (await case.say(digits, Answer("Noted."))).text == "Noted."
    assert case.provider.overflows
    error = await case.fails(digits * 3)
    assert isinstance(error, ContextOverflow)
    assert error.limit == (None if case.name in ("responses", "ollama") else CONTEXT)
    await case.goes_on()
    assert len(await case.stored()) == 8


SCENARIOS = [
    tools,
    a_self_change_in_mid_turn_and_its_rollback,
    a_failure_at_each_step,
    half_a_reply,
    each_way_to_end,
    an_overflow,
]


@pytest.fixture
def providers(clock):
    clock.skip_pauses(agentsd.models.providers)
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(Provider(name, CONTEXT)) for name in DIALECTS}


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_every_scenario_on_every_dialect(agents, start, providers, stream):
    for name, provider in providers.items():
        agents.write(f"{name}.yaml", base_file(provider))
    runtime = await start()

    async def run_all(name):
        for scenario in SCENARIOS:
            try:
                await scenario(Case(name, providers[name], runtime, stream, scenario.__name__))
            except Exception as error:
                error.add_note(f"in {scenario.__name__} on {name}")
                raise

    outcomes = await asyncio.gather(*map(run_all, providers), return_exceptions=True)
    if errors := [error for error in outcomes if error]:
        raise ExceptionGroup("some dialects failed", errors)


@pytest.mark.slow
async def test_a_conversation_moves_from_provider_to_provider_in_mid_turn(agents, start, providers, soak):
    """Each provider takes over from a call that the one before it made, with the history of all before that."""
    order = [*providers, *([*providers][-2::-1] + [*providers][1:] if soak else ()), "anthropic"]
    agents.write("bot.yaml", base_file(providers[order[0]]))
    runtime = await start()
    for (old, new), stream in zip(itertools.pairwise(order), itertools.cycle([True, False])):
        held = Answer(calls=[ADD], wait=threading.Event())
        turn = asyncio.create_task(Case("bot", providers[old], runtime, stream).say("Add.", held))
        await until(lambda old=old: not providers[old].script)
        agents.write("bot.yaml", base_file(providers[new]))
        await until(lambda new=new: runtime["bot"].status()["model"] == providers[new].settings()["name"])
        held.wait.set()
        assert (await turn).text == "[Be terse.] 5", (old, new, providers[new].refused)
        assert providers[new].requests[-1]["messages"][-1]["content"] == "5"
    assert not [provider.refused for provider in providers.values() if provider.refused]
