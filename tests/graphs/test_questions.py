"""`interrupt()` pauses a turn, and its answer goes only to the code that asked."""

import asyncio
import json

import pytest

from agentsd.conversation.message import Message
from agentsd.conversation.request import Origin, TurnRequest
from agentsd.conversation.user import User
from agentsd.errors import TurnError
from graphs.sources import CART, changed
from support.changing import rewritten
from support.directory import OPEN, call
from support.internals import reconcile_all, roll_back, run_turn
from support.provider import Answer
from support.waiting import until

V2 = changed(CART, '"v1"', '"v2"')
V3 = changed(CART, '"v1"', '"v3"')
EDITS = {
    "another question": changed(V2, '"Pay?"', '"Close your account?"', '"paid"', '"closed"'),
    "no question": changed(V2, 'answer = interrupt("Pay?")', 'answer = "yes"'),
    "a renamed node": V2.replace("checkout", "till"),
    "a removed key": changed(V2, "    cart: Annotated[list[str], operator.add]", "    pass", "state['cart']", "[]"),
    "a question before it": changed(
        V2, "    answer = interrupt(", '    interrupt("Newsletter?")\n    answer = interrupt('
    ),
}
REFUND = "def refund(amount: int):\n    'Refunds.'\n    act('refunded', amount)\n    return 'Refunded.'\n"
WITH_REFUND = "tools: {refund: {file: 'shop/main.py:refund'}}\n"
ASKS_THEN_REFUNDS = """
    def build(agent):
        async def confirm(state):
            return reply(await agent.tools[0].ainvoke({"amount": 5}) if interrupt("Refund?") else "Kept.")

        return line(confirm)
"""


@pytest.mark.parametrize("edit", EDITS)
async def test_under_new_code_the_answer_goes_to_the_code_that_asked(run, edit):
    shop = await run(CART)
    for conversation in ("yes", "no"):
        await shop.say("add tea", conversation=conversation)
        asked = await shop.bot.send("pay", conversation)
        assert (asked.text, asked.paused) == ("Pay?", True)
    [question] = (await shop.page("yes"))["questions"]
    assert (question["value"], question["commit"]) == ("Pay?", asked.commit)

    await shop.edit(EDITS[edit])
    for answer in ("no", "yes"):
        reply = await shop.bot.send(answer, answer)
        assert (reply.text, reply.commit, reply.paused) == (f"v1 took {answer}", asked.commit, False)
    assert (await shop.say("yes", conversation="yes")).startswith("v2 [")
    assert (shop.acts, (await shop.page("yes"))["questions"]) == (["v1 paid tea"], [])


async def rolled_back(shop, first):
    await roll_back(shop.runtime, to=first)


async def rolled_back_and_edited(shop, first):
    await shop.edit(V3)
    await roll_back(shop.runtime, to=first)
    await shop.edit(changed(CART, '"v1"', '"v4"'))


async def reverted(shop, first):
    shop.agents.git("revert", "--no-edit", "HEAD")
    await reconcile_all(shop.runtime)


async def reverted_under_a_later_edit(shop, first):
    asking = shop.agents.head()
    await shop.edit(V2, "\n" * 5, "LATER = True\n")
    shop.agents.git("revert", "--no-edit", asking)
    await reconcile_all(shop.runtime)


async def edited_back(shop, first):
    await shop.edit(CART)


async def reset(shop, first):
    shop.agents.git("reset", "--hard", first)
    await reconcile_all(shop.runtime)


@pytest.mark.parametrize(
    "take_back", [rolled_back, rolled_back_and_edited, reverted, reverted_under_a_later_edit, edited_back, reset]
)
async def test_the_question_of_a_commit_that_is_taken_back_is_withdrawn(run, take_back):
    shop = await run(CART)
    first = shop.bot.status()["commit"]
    await shop.say("pay", conversation="earlier")
    await shop.edit(V2)
    await shop.say("add tea", "pay")
    await take_back(shop, first)
    assert "has been withdrawn" in await shop.say("yes")
    assert (await shop.say("yes")).endswith("['tea']")
    assert shop.acts == [] and len(shop.heard("question_withdrawn")) == 1
    assert await shop.say("yes", conversation="earlier") == "v1 took yes"


@pytest.mark.slow
async def test_in_a_rollout_each_side_gets_its_answers_until_an_abort(run):
    shop = await run(CART, yaml="rollout: {steps: [0.001]}\n")
    await shop.edit(V2)
    for conversation in ("stable", "aborted"):
        await shop.say("pay", conversation=conversation, candidate=conversation != "stable")
    await shop.bot.abort_rollout()
    assert "withdrawn" in await shop.say("yes", conversation="aborted")
    await shop.edit(V3)
    await shop.say("pay", conversation="finished", candidate=True)
    await shop.bot.finish_rollout()
    await shop.edit(changed(CART, '"v1"', '"v4"'))
    assert [await shop.say("yes", conversation=each) for each in ("stable", "finished")] == [
        "v1 took yes",
        "v3 took yes",
    ]


@pytest.mark.slow
async def test_the_newest_rules_hold_and_a_removed_tool_or_a_day_withdraws(run, clock):
    shop = await run(REFUND, ASKS_THEN_REFUNDS, name="build", yaml=WITH_REFUND + OPEN)
    for conversation in ("ruled", "no", "removed", "late"):
        assert await shop.say("Hi", conversation=conversation) == "Refund?"
    rule = "tool_rules: {refund: {approval: true}}\n"
    await shop.edit(REFUND, ASKS_THEN_REFUNDS, "LATER = 1\n", name="build", yaml=WITH_REFUND + rule + OPEN)
    assert "Pending approval" in await shop.say("yes", conversation="ruled")
    assert await shop.say("No, thanks.", conversation="no") == "Kept."
    await shop.edit(REFUND, ASKS_THEN_REFUNDS, name="build", yaml=OPEN)
    assert "one of my tools has been removed" in await shop.say("yes", conversation="removed")
    clock.advance(86_401)
    assert "over a day old" in await shop.say("yes", conversation="late")
    assert shop.acts == []


@pytest.mark.slow
async def test_a_question_outlasts_its_graph_and_not_the_self_change_that_it_was_asked_under(run):
    asks = "def build(agent):\n    return create_agent(agent.model, agent.tools, middleware=[ask])\n"
    middleware = (
        "@before_agent\ndef ask(state, runtime):\n    if said(state) == 'ask':\n        act(interrupt('Sure?'))\n"
    )
    shop = await run(middleware, asks, name="build", yaml=OPEN)
    await shop.say("ask", conversation="before")
    await rewritten(shop.bot, "Be bold.")
    await shop.say("ask", conversation="after")
    await roll_back(shop.runtime)
    assert "withdrawn" in await shop.say("no", conversation="after")
    shop.agents.write("bot.yaml", OPEN)
    await reconcile_all(shop.runtime)
    await shop.say("yes", conversation="before")
    assert shop.acts == ["yes"] and "Be terse." in await shop.say("Hi", conversation="before")


async def test_only_the_user_who_was_asked_answers_and_only_once(run):
    shop = await run(CART, yaml="users: {shared: true}\n")
    early = TurnRequest([Message("user", "yes")], "default", user=User("ann"))
    await shop.say("add tea", "pay", user="ann")
    assert (await run_turn(shop.runtime, "bot", early)).text == "Pay?"  # It was sent before the question.
    assert await shop.say("yes", user="bob") == "v1 ['tea']"
    event = TurnRequest([Message("user", "yes")], "default", origin=Origin.TRIGGER, user=User("ann"))
    assert (await run_turn(shop.runtime, "bot", event)).text == "v1 ['tea']" and shop.acts == []
    assert await shop.say("yes", user="ann") == "v1 took yes"

    await shop.say("pay", user="ann")
    await shop.say("add gold", user="bob")
    assert "withdrawn" in await shop.say("yes", user="ann")
    assert shop.acts == ["v1 paid tea"]


@pytest.mark.slow
async def test_over_http_a_pause_shows_and_a_regenerated_answer_acts_no_second_time(run):
    shop = await run(CART)
    assert (await shop.server.chat("pay", None)).status_code == 400
    [choice] = (await shop.server.chat("pay")).json()["choices"]
    assert (choice["finish_reason"], choice["paused"]) == ("stop", True)
    history = [{"role": "user", "content": "pay"}, choice["message"], {"role": "user", "content": "yes"}]
    replies = [(await shop.server.chat(history)).json()["choices"][0]["message"]["content"] for _ in range(3)]
    assert replies[0] == "v1 took yes" and replies[1] == replies[2]
    assert "answered already" in replies[1] and replies[1].endswith(replies[0]) and shop.acts == ["v1 paid"]

    lines = (await shop.server.chat("pay", stream=True)).text.splitlines()
    chunks = [json.loads(line[6:])["choices"][0] for line in lines if line.startswith("data: {")]
    assert "".join(each["delta"].get("content", "") for each in chunks) == "Pay?" and chunks[-1]["paused"]


@pytest.mark.slow
async def test_code_before_the_question_runs_again_but_its_calls_do_not(run, provider):
    shop = await run(
        REFUND,
        """
        class State(MessagesState):
            steps: list

        def build(agent):
            def begin(state):
                return {"steps": ["begun"]}

            def confirm(state):
                act("again")
                state["steps"].append("changed in place")
                agent.tools[0].invoke({"amount": 1})
                draft = agent.model.invoke("Write.").text
                return reply([interrupt(f"Send {draft}?"), interrupt("Really?"), draft, state["steps"]])

            return line(begin, confirm, state=State)
        """,
        name="build",
        yaml=provider.model() + WITH_REFUND,
    )
    assert [await shop.say(text) for text in ("Hi", "one")] == ["Send [] Write.?", "Really?"]
    assert await shop.say("two") == "['one', 'two', '[] Write.', ['begun', 'changed in place']]"
    assert sorted(shop.acts) == ["again"] * 3 + ["refunded 1"] and len(provider.requests) == 1


@pytest.mark.slow
async def test_two_questions_at_once_are_asked_in_turn_and_answered_by_id(run):
    shop = await run("""
        class State(MessagesState):
            answers: Annotated[list, operator.add]

        def ask(topic):
            return {"answers": [[topic, interrupt(topic)]]}

        def end(state):
            return reply(sorted(state["answers"]))

        graph = StateGraph(State).add_sequence([ask, end])
        graph.add_conditional_edges(START, lambda _: [Send("ask", each) for each in ("colour", "size")])
    """)
    question = await shop.say("Hi")
    for _ in range(2):
        question = await shop.say(f"for {question}")
    assert question == "[['colour', 'for colour'], ['size', 'for size']]"


@pytest.mark.slow
async def test_answers_come_in_the_form_that_their_questions_take(run):
    shop = await run("""
        from pydantic import field_validator

        class Size(BaseModel):
            n: int

            @field_validator("n")
            def even(cls, n):
                assert n % 2 == 0, "it is odd"
                return n

        def draft(state):
            return reply("A draft.") if said(state) == "text" else {}

        def ask(state):
            kind = [each.text for each in state["messages"] if each.type == "human"][-1]
            if kind == "silent":
                return interrupt("Well?") and {}
            if kind == "object":
                return reply(interrupt("Well?").get("n"))
            schema = {"bool": bool, "int": int, "size": Size}.get(kind)
            return reply(repr(interrupt({"kind": kind} if kind == "data" else "Well?", response_schema=schema)))

        graph = line(draft, ask)
    """)
    assert await shop.say("text") == "A draft.\n\nWell?" and await shop.say("01234") == "'01234'"
    assert json.loads(await shop.say("data")) == {"kind": "data"} and await shop.say('{"a": [1]}') == "{'a': [1]}"
    assert [await shop.say(*each) for each in (("bool", "Yes!"), ("bool", "no"), ("int", "7"))] == [
        "True",
        "False",
        "7",
    ]
    for misfit, cause in (("big", "not"), ('{"n": 3}', "it is odd")):
        again = await shop.say(*["size"] * (misfit == "big"), misfit)
        assert again.startswith("That answer does not fit") and cause in again and again.endswith("Well?")
    assert await shop.say('{"n": 4}') == "Size(n=4)"
    assert await shop.say("silent", "yes") == "Your answer is noted."
    assert "you have turned it down" in await shop.say("int", "cancel")
    assert "it must be JSON" in await shop.say("object", "yes") and await shop.say('{"n": 1}') == "1"


@pytest.mark.slow
async def test_a_breakpoint_goes_on_only_at_a_yes(run):
    shop = await run(
        changed(
            CART, "builder.compile()", "builder.compile(interrupt_before=['checkout'])", 'interrupt("Pay?")', '"yes"'
        )
    )
    assert await shop.say("pay") == "Go on with checkout?"
    assert await shop.say("add tea") == "v1 ['tea']" and shop.acts == []
    assert await shop.say("pay", "OK") == "v1 took yes"


@pytest.mark.slow
async def test_a_question_outlasts_a_window_that_has_moved_on(run):
    shop = await run(
        """
        def ask(state):
            seen = [each.text for each in state["messages"]]
            return reply(seen + [interrupt(each) for each in "abc"] if said(state) == "ask" else "ok")

        graph = line(ask)
        """,
        yaml="conversation_max_messages: 4\n",
    )
    assert await shop.say("old", "hi", "ask", "1", "2", "3") == "['hi', 'ok', 'ask', '1', '2', '3']"


@pytest.mark.slow
async def test_a_caller_can_not_answer_its_delegates_question_in_the_turn_that_raised_it(run, provider):
    shop = await run(CART)
    shop.agents.write("desk.yaml", provider.model() + "delegates: {bot: Orders.}\n")
    await reconcile_all(shop.runtime)
    provider.script += [Answer(calls=[("ask_bot", {"message": text})]) for text in ("pay", "yes")]
    assert "Pay?" in (await shop.runtime["desk"].send("Check out.")).text and shop.acts == []
    assert "v1 took yes" in (await shop.runtime["desk"].send(call("ask_bot", message="yes"))).text


PAYS = """
    def till(state):
        if said(state) != "pay":
            return reply([each.text for each in state["messages"]])
        if interrupt("Pay?"):
            act("paid")
            time.sleep(SECONDS)
        return reply("Over.")

    SECONDS = 0
    graph = line(till)
"""


def chat(*texts):
    return [{"role": "assistant" if number % 2 else "user", "content": text} for number, text in enumerate(texts)]


CONSENT = {
    "a test": 'act("paid") if interrupt("Pay?") else None',
    "a variable": 'ok = interrupt("Pay?"); not ok or act("paid")',
    "a comparison": '(ok := interrupt("Pay?")) is True and act("paid")',
    "a helper": 'confirm("Pay?") and act("paid")',
    "a subgraph": "line(inner).compile().invoke(state)",
    "a key of the state": 'return {"approved": interrupt("Pay?")}',
    "a key, and shown": 'ok = interrupt("Pay?"); return reply(f"Got {ok}.", approved=ok)',
    "logged": 'ok = interrupt("Pay?"); print(ok); ok and act("paid")',
    "a variable that was a text": 'it = said(state); it.upper(); it = interrupt("Pay?"); it and act("paid")',
    "an argument": 'settle(interrupt("Pay?"))',
    "a task": 'in_a_task().result() and act("paid")',
    "all of several": 'all(interrupt(each) for each in ["Pay?"]) and act("paid")',
}
TEXT = {
    "also read": 'name = interrupt("Who?"); name and act(name)',
    "a default": 'act(interrupt("Who?") or "nobody")',
    "a task": "act(in_a_task().result())",
    "formatted": 'name = interrupt("Who?"); name and act(f"{name}")',
}
TILL = """
    from langgraph.func import task

    class State(MessagesState):
        approved: bool | None

    def confirm(text):
        return interrupt(text)

    @task
    def in_a_task():
        return interrupt("Pay?")

    def settle(ok):
        if ok:
            act("paid")

    def inner(state):
        if interrupt("Pay?"):
            act("paid")

    def ask(state):
        ASK

    def end(state):
        if state.get("approved"):
            act("paid")
        return reply("Over.", approved=None)

    graph = line(ask, end, state=State)
"""


@pytest.mark.slow
@pytest.mark.parametrize("code", CONSENT.values(), ids=CONSENT)
async def test_an_answer_that_is_only_tested_must_be_a_yes_or_a_no(run, code):
    shop = await run(changed(TILL, "ASK", code))
    assert await shop.say("pay", "How much is shipping?") == "That answer does not fit: please say yes or no\n\nPay?"
    assert await shop.say("No, too dear.") == await shop.say("pay", '{"approved": false}') == "Over."
    assert shop.acts == []
    assert await shop.say("pay", "Yes, please") == "Over." and shop.acts == ["paid"]


@pytest.mark.slow
@pytest.mark.parametrize("code", TEXT.values(), ids=TEXT)
async def test_an_answer_that_is_also_read_stays_text(run, code):
    shop = await run(changed(TILL, "ASK", code))
    assert await shop.say("hi", "Ann") == "Over." and shop.acts == ["Ann"]


@pytest.mark.slow
async def test_one_of_the_agents_tools_asks_for_consent_as_a_node_does(run):
    source = """
        def pay():
            "Pays."
            return act("paid") if interrupt("Pay?") else "Kept."

        def build(agent):
            return create_agent(agent.model, agent.tools)
    """
    shop = await run(source, name="build", yaml="model: echo\ntools: {pay: {file: 'shop/main.py:pay'}}\n")
    assert "please say yes or no" in await shop.say(call("pay"), "How much is shipping?") and shop.acts == []
    await shop.say("yes")
    assert shop.acts == ["paid"]


@pytest.mark.slow
async def test_a_loop_that_asks_until_it_has_a_number_gets_one(run):
    shop = await run(changed(TILL, "ASK", 'while not isinstance(age := interrupt("Age?"), int): act(age)'))
    assert [await shop.say(each) for each in ("hi", "thirty", "30")] == ["Age?", "Age?", "Over."]
    assert set(shop.acts) == {"thirty"}


@pytest.mark.slow
async def test_nothing_but_her_own_consent_is_taken_for_one(run, provider):
    shop = await run(PAYS, yaml="users: {}\n")
    for number, refusal in enumerate(["No, don't pay.", "wait, how much?", "Nein"]):
        assert await shop.say("pay", refusal, conversation=str(number)) == "Over."
    await shop.say("pay", conversation="resent")
    await shop.server.chat([*chat("pay", "Pay?", "yes"), *chat("no")], "resent")  # The yes never arrived.
    assert await shop.say("pay", "pay", conversation="regenerated") == "Pay?"

    await shop.say("pay", conversation="two")
    await run_turn(shop.runtime, "bot", TurnRequest([Message("user", "pay")], "two", origin=Origin.TRIGGER))
    assert await shop.say("yes", conversation="two") == "Pay?"  # It was meant for the first.

    shop.agents.write("desk.yaml", provider.model() + "delegates: {bot: Orders.}\n")
    await reconcile_all(shop.runtime)
    earlier = chat("Hi", (await shop.runtime["desk"].send("Hi")).text)
    for text in ("pay", "yes"):  # The second takes the place of the first.
        await shop.server.chat([*earlier, *chat(call("ask_bot", message=text))], model="desk")
    assert shop.acts == []
    assert await shop.say("yes", conversation="two") == "Over." and shop.acts == ["paid"]


@pytest.mark.slow
async def test_an_answer_closes_its_question_even_if_its_turn_is_stopped_or_fails(run):
    slow, health = changed(PAYS, "SECONDS = 0", "SECONDS = 1"), "health: {max_consecutive_failures: 1}\n"
    shop = await run(slow, yaml=health)
    await shop.say("pay")
    answering = asyncio.create_task(shop.say("yes"))
    await until(lambda: shop.acts)
    answering.cancel()
    assert "Did it work?" in await shop.say("Did it work?") and shop.acts == ["paid"]

    await shop.edit(changed(PAYS, 'act("paid")', "1 / 0"))
    await shop.say("pay")
    await shop.edit(PAYS)
    for _ in ("a try", "the same answer again"):
        with pytest.raises(TurnError, match="ZeroDivisionError"):
            await shop.say("yes")
    assert "Hello" in await shop.say("Hello") and not shop.bot.status()["suspended"]


@pytest.mark.slow
async def test_after_a_regenerated_answer_the_graph_still_knows_what_was_done(run):
    shop = await run(PAYS)
    await shop.say("pay", "yes")
    again = (await shop.server.chat(chat("pay", "Pay?", "yes"))).json()["choices"][0]["message"]["content"]
    seen = (await shop.server.chat(chat("pay", "Pay?", "yes", again, "Thanks"))).json()["choices"][0]["message"]
    assert seen["content"] == str(["pay", "Over.", "yes", again, "Thanks"]) and shop.acts == ["paid"]

    await shop.say("pay", "yes")  # What only the graph has kept must not enter the log with a later answer.
    assert [each["content"] for each in (await shop.page())["messages"][-4:]] == ["pay", "Pay?", "yes", "Over."]


@pytest.mark.parametrize("tools", ["[ask, ship]", "agent.tools"])
@pytest.mark.slow
async def test_tools_of_one_node_each_get_their_own_answer_and_run_once(run, provider, tools):
    source = f"""
        from langgraph.prebuilt import ToolNode, tools_condition

        @tool
        def ask(item: str):
            "Asks."
            act(item, interrupt(item))

        @tool
        def ship():
            "Ships."
            time.sleep(0.3)
            act("shipped")

        def graph(agent):
            def think(state):
                return {{"messages": agent.model.bind_tools([ask, ship]).invoke(state["messages"])}}

            built = line(think).add_node(ToolNode({tools})).add_conditional_edges("think", tools_condition)
            return built.add_edge("tools", "think").compile(InMemorySaver())
    """
    listed = "tools: {ask: {file: 'shop/main.py:ask'}, ship: {file: 'shop/main.py:ship'}}\n"
    shop = await run(source, yaml=provider.model() + listed)
    question = await shop.say("\n".join(["/ship", call("ask", item="tea"), call("ask", item="gold")]))
    for _ in range(2):
        question = await shop.say(f"for {question}")
    assert sorted(shop.acts) == ["gold for gold", "shipped", "tea for tea"]
    before = provider.requests[-1]["messages"]
    await shop.say("Thanks")
    assert provider.requests[-1]["messages"][: len(before)] == before


@pytest.mark.slow
async def test_subgraphs_in_and_beside_a_tool_go_on_where_they_paused(run):
    shop = await run("""
        def count(state):
            return reply(len(state["messages"]))

        def pay(state):
            return reply(interrupt("Pay?"))

        remembering, paying = line(count).compile(checkpointer=True), line(pay).compile()

        @tool
        def look():
            "Looks."
            return said(remembering.invoke({"messages": ["Look."]}))

        def both(state):
            return reply([look.invoke({}), said(paying.invoke({"messages": ["Pay."]}))])

        graph = line(both)
    """)
    assert [await shop.say("Hi", answer) for answer in ("yes", "later")] == ["['1', 'yes']", "['3', 'later']"]
