"""A graph's state lasts from turn to turn, whatever becomes of its code."""

import asyncio

import pytest
from sqlalchemy import func, select

from agentsd.errors import TurnError
from agentsd.store.tables import graph_states
from graphs.sources import CART, changed, own_model
from support.directory import call
from support.internals import change_setting, roll_back, store_of
from support.provider import Answer

NO_CART = """
    def shop(state):
        return reply(sorted(state))

    graph = line(shop)
"""
TYPED = """
    class Item(BaseModel):
        name: str

    class State(MessagesState):
        cart: list[Item]
        visits: int

    def shop(state):
        cart = [*state.get("cart", []), Item(name=said(state))]
        return reply([each.name for each in cart], cart=cart, visits=state.get("visits", 0) + 1)

    graph = line(shop, state=State)
"""


async def test_the_states_in_memory_are_those_on_disk_and_spare_a_turn_the_query(run, monkeypatch):
    shop = await run(CART)
    conversations = store_of(shop.runtime).conversations
    await shop.say("add tea", "add jam")
    with monkeypatch.context() as patch:
        patch.setattr("agentsd.store.conversations.log.read_rows", None)
        assert await shop.say("add oil", "show", "add rye") == "v1 ['tea', 'jam', 'oil', 'rye']"
        in_memory = await conversations.graph_states("bot", "default")
    conversations.rewritten("bot", "default")
    on_disk = await conversations.graph_states("bot", "default")
    assert [vars(each.state) for each in in_memory] == [vars(each.state) for each in on_disk] and len(on_disk) == 2


async def test_state_outlasts_edits_a_restart_and_code_that_does_not_know_its_key(run):
    shop = await run(CART)
    assert await shop.say("add tea", "add jam") == "v1 ['tea', 'jam']"
    assert await shop.say("show", conversation="other") == "v1 []"
    first = shop.bot.status()["commit"]
    await shop.edit(NO_CART)
    assert await shop.say("Hi") == "['messages']"
    await shop.runtime.stop()
    await shop.runtime.start()
    await roll_back(shop.runtime, to=first)
    assert await shop.say("add egg") == "v1 ['tea', 'jam', 'egg']"


@pytest.mark.slow
async def test_a_function_keeps_state_only_with_a_checkpointer_and_never_in_that_one(run):
    build = "def build(agent):\n    return builder.compile(%s)\n"
    shop = await run(CART, build % "", name="build")
    assert await shop.say("add tea", "add jam") == "v1 ['jam']" and await shop.state() is None
    await shop.edit(CART, "class Broken(InMemorySaver):\n    aput = aget_tuple = None\n", build % "Broken()")
    assert await shop.say("add tea", "add jam") == "v1 ['tea', 'jam']"
    assert await shop.state() == {"cart": ["tea", "jam"]}


async def test_what_does_not_fit_is_kept_aside_and_a_rollback_finds_it(run):
    shop = await run(TYPED)
    await shop.say("tea")
    first = shop.bot.status()["commit"]
    await shop.edit(TYPED.replace("Item", "Line"))  # Only the class's name is another.
    assert await shop.say("jam") == "['tea', 'jam']" and not shop.heard("state_set_aside")

    await shop.edit(
        changed(TYPED, "name: str", "name: str\n        price: int", "name=said(state)", "name=said(state), price=1")
    )
    assert await shop.say("egg", "ham") == "['egg', 'ham']"
    assert [event.data["key"] for event in shop.heard("state_set_aside")] == ["cart"]
    assert (await shop.state())["visits"] == 4

    await shop.edit(
        changed(TYPED, "name: str", "name: str\n        size: int", "name=said(state)", "name=said(state), size=1")
    )
    assert await shop.say("oil") == "['oil']"
    await roll_back(shop.runtime, to=first)
    assert await shop.say("nut") == "['oil', 'nut']"  # It fits, and is the newest.


@pytest.mark.slow
async def test_a_shape_that_no_type_declares_fails_no_conversation_and_a_plain_bug_loses_nothing(run):
    loose = changed(TYPED, "list[Item]", "list", "Item(name=said(state))", "said(state)", "each.name", "each")
    shop = await run(loose)
    await shop.say("tea")
    first = shop.bot.status()["commit"]
    await shop.edit(changed(loose, "return reply(", "return {}['bug'], reply("))
    with pytest.raises(TurnError, match="KeyError: 'bug'"):
        await shop.say("jam")
    assert await shop.state() == {"cart": ["tea"], "visits": 1}

    await shop.edit(changed(loose, ", said(state)]", ", {'name': said(state)}]", "[each for", "[each['name'] for"))
    assert await shop.say("jam", "egg") == "['jam', 'egg']"
    assert (await shop.state())["visits"] == 3 and len(shop.heard("state_set_aside")) == 1
    await roll_back(shop.runtime, to=first)
    assert await shop.say("ham") == "['tea', 'ham']"


async def test_a_regenerated_reply_begins_with_the_state_before_it(run):
    shop = await run(CART)
    history = []
    for text in ("add tea", "add jam"):
        history += [{"role": "user", "content": text}, {"role": "assistant", "content": await shop.say(text)}]
    for text in ("add jam", "add egg", "show"):
        await shop.server.chat([*history[:2], {"role": "user", "content": text}])
        assert await shop.state() == {"cart": ["tea", *text.split()[1:]]}


@pytest.mark.slow
async def test_storage_is_flat_and_a_state_past_the_limit_is_refused_with_the_cause(run):
    counter = """
        class State(MessagesState):
            turns: int
            blob: object

        def count(state):
            blob = {"big": "x" * 2000, "lock": __import__("threading").Lock()}.get(said(state), state.get("blob"))
            return reply(len(state["messages"]), turns=state.get("turns", 100) + 1, blob=blob)

        graph = line(count, state=State)
    """
    shop = await run(counter, settings={"max_graph_state_bytes": 1000})
    size = select(func.count(), func.sum(func.length(graph_states.c.body)))
    sizes = []
    for _ in range(2):
        last = await shop.say(*["hi"] * 60)
        sizes.append(tuple(await store_of(shop.runtime).database.run(lambda db: db.execute(size).one())))
    assert sizes[0] == sizes[1] and sizes[0][0] == 2 and 70 < int(last) <= 100

    for text, cause in (("big", "2,002 of them in `blob`.*BYTES is 1,000"), ("lock", "`blob` in its state can't be")):
        with pytest.raises(TurnError, match=cause):
            await shop.say(text)
    await shop.say("hi")
    assert (await shop.state())["turns"] == 221
    change_setting(shop.runtime, "max_graph_state_bytes", 1)
    assert await shop.say("hi")


@pytest.mark.parametrize(
    "declared",
    [
        "Annotated[list, add_messages]",
        "Annotated[list, operator.add]",
        "Annotated[list, DeltaChannel(lambda old, new: reduce(add_messages, new, old))]",
        "Annotated[list, TranscriptChannel]",
    ],
)
async def test_each_kind_of_channel_keeps_its_values_and_doubles_no_message(run, declared):
    shop = await run(f"""
        from functools import reduce
        from langgraph.channels.delta import DeltaChannel
        from langgraph.channels.transcript import TranscriptChannel
        from langgraph.graph import add_messages

        class State(TypedDict):
            messages: {declared}
            log: Annotated[list, DeltaChannel(lambda old, new: [*old, *new])]

        def note(state):
            return {{"log": said(state)}}

        def ask(state):
            answer = interrupt("Sure?") if said(state) == "ask" else ""
            return reply(f"{{answer}}{{len(state['messages'])}} {{state['log']}}")

        graph = line(note, ask, state=State)
    """)
    assert await shop.say("a", "b") == "3 ['a', 'b']"
    assert await shop.say("ask", "so ") == "so 5 ['a', 'b', 'ask']"
    assert await shop.say("c") == "7 ['a', 'b', 'ask', 'c']"


@pytest.mark.slow
async def test_messages_are_what_langgraphs_own_saver_would_give(run):
    """The same graph runs beside itself on a saver in memory, and each turn compares what the two were given."""
    shop = await run("""
        def work(state):
            messages, text = state["messages"], said(state)
            seen = [(it.type, it.text, it.name, getattr(it, "artifact", None), it.additional_kwargs) for it in messages]
            call = {"name": "look", "args": {}, "id": f"call{len(text)}"}
            found = ToolMessage("Found.", tool_call_id=call["id"], artifact={"n": 1})
            steps = {
                "trim": [RemoveMessage(id=each.id) for each in messages[:2]],
                "hide my card": [HumanMessage("hide ****", id=messages[-1].id)],
                "note": [SystemMessage("A note."), HumanMessage("Think again."), AIMessage("A draft.", name="writer")],
                "look": [AIMessage("", tool_calls=[call]), found],
                "sum up": [RemoveMessage(id="__remove_all__"), HumanMessage("In short."), messages[-1]],
            }.get(text, [])
            if text == "ask":
                steps = [HumanMessage(interrupt("Why?"))]
            done = AIMessage("Done.", name="clerk", additional_kwargs={"k": text})
            return {"messages": [*steps, done], "seen": repr(seen)}

        class State(MessagesState):
            seen: str

        graph = line(work, state=State)
    """)
    twin = {}
    exec(shop.agents.read("shop/main.py"), twin)
    twin, command, config = twin["graph"].compile(twin["InMemorySaver"]()), twin["Command"], {"thread_id": "t"}
    for text in ["hi", "hide my card", "note", "look", "ask", "trim", "hi", "sum up", "note", "ask", "trim", "hi"]:
        await shop.say(text)
        theirs = await twin.ainvoke({"messages": [("user", text)]}, config)
        if text == "ask":
            await shop.say("Because.")
            theirs = await twin.ainvoke(command(resume="Because."), config)
        assert (await shop.state())["seen"] == theirs["seen"], text
    assert "hide my card" in await shop.server.stored()


@pytest.mark.slow
async def test_a_subgraph_keeps_a_state_of_its_own_only_if_it_asks_to(run):
    shop = await run("""
        class Inner(MessagesState):
            calls: Annotated[int, operator.add]

        def count(state):
            return reply(state["calls"], calls=1)

        def nested(checkpointer):
            return line(count, state=Inner).compile(checkpointer=checkpointer)

        graph = StateGraph(MessagesState).add_sequence([(str(it), nested(it)) for it in (True, None, False)])
        graph.add_edge(START, "True")
    """)
    await shop.say("a", "b", "c")
    assert (await shop.server.stored())[-4:] == ["c", "2", "0", "0"]
    assert (await shop.state())["True|calls"] == 3


async def test_a_retry_goes_on_from_the_last_step_and_repeats_nothing(run, provider):
    shop = await run(
        own_model(provider),
        """
        from langchain.agents import AgentState

        class State(AgentState):
            cart: Annotated[list, operator.add]

        @tool
        def add(item: str, runtime: ToolRuntime):
            "Adds."
            act("added", item)
            added = ToolMessage("Added.", tool_call_id=runtime.tool_call_id)
            return Command(update={"cart": [item], "messages": [added]})

        @before_agent(state_schema=State)
        def greet(state, runtime):
            return {"cart": ["bag"]}

        graph = create_agent(model, [add], state_schema=State, middleware=[greet])
        """,
    )
    provider.script += [Answer(calls=[("add", {"item": "tea"})]), Answer(status=503)]
    key = {"Idempotency-Key": "once"}
    assert (await shop.server.chat(call("add", item="tea"), headers=key)).status_code == 502
    assert await shop.state() == {"cart": ["bag", "tea"]}
    reply = (await shop.server.chat(call("add", item="tea"), headers=key)).json()
    assert reply["choices"][0]["message"]["content"] == "[] Added."
    assert (shop.acts, await shop.state()) == (["added tea"], {"cart": ["bag", "tea"]})
    assert [each["role"] for each in await shop.bot.messages()] == ["user", "assistant", "tool", "assistant"]


@pytest.mark.slow
async def test_the_route_and_the_command_show_the_state_without_secrets(run, cli, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "s3cret-value-123")
    shop = await run(changed(CART, 'text.removeprefix("add ")', "__import__('os').environ['SHOP_TOKEN']"))
    await shop.say("add it")
    assert await shop.state() == {"cart": ["[secret]"]}
    shown = await asyncio.to_thread(cli, "conversations", "show", "bot", "default", "--dir", shop.agents.path, "--json")
    assert shown.json()["state"] == {"cart": ["[secret]"]}
