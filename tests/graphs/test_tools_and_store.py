"""What LangChain injects into a tool is filled in, and the store that it reaches is the user's."""

import json

import pytest

from support.daemon import CHAT_TOKEN
from support.directory import call, use
from support.internals import reconcile_all

TOOLS = """
    def peek(
        word: str,
        state: Annotated[dict, InjectedState],
        store: Annotated[object, InjectedStore()],
        call_id: Annotated[str, InjectedToolCallId],
    ):
        "Peeks."
        store.put(("words",), word, {})
        return [state["messages"][-2].text[:5], [each.key for each in store.search(("words",))], call_id[:4]]

    @tool
    async def where(runtime: ToolRuntime):
        "Tells."
        runtime.stream_writer("looking")
        found = await runtime.store.aget(("words",), "tea")
        return [runtime.context.region, runtime.config["configurable"]["user_id"], bool(found)]

    def add(item: str, cart: Annotated[list, InjectedState("cart")], runtime: ToolRuntime):
        "Adds."
        if not interrupt(f"Add {item} to {cart}?"):
            return "Left out."
        return Command(update={"cart": [item], "messages": [ToolMessage("Added.", tool_call_id=runtime.tool_call_id)]})

    def needy(key: Annotated[str, __import__("langchain_core.tools").tools.InjectedToolArg]):
        "Needs."
"""
MEMORIES = """
    def remember(state, runtime):
        if said(state) != "?":
            runtime.store.put(("memories", "everyone"), said(state), {"text": said(state)})
        return reply([each.key for each in runtime.store.search(("memories",))])

    graph = line(remember)
"""


def listed(*names, key="file", place="shop/main.py"):
    return f"tools: {json.dumps({name: {key: f'{place}:{name}'} for name in names})}\n"


@pytest.mark.parametrize("key", ["file", "import"])
async def test_injected_arguments_are_filled_in_without_a_graph(project, start, key, monkeypatch):
    project.agents.write("shop/injected.py", project.code(TOOLS))
    monkeypatch.syspath_prepend(project.agents / "shop")
    place = {"file": "shop/injected.py", "import": "injected"}[key]
    more = "graph_context: {region: eu}\ntool_rules: {peek: {approval: 'word == \"gold\"'}}\n"
    project.agents.write("bot.yaml", listed("peek", "where", key=key, place=place) + more)
    runtime = await start()
    bot = runtime["bot"]
    assert json.loads(await use(bot, "peek", word="tea", state={"messages": []})) == ["/peek", ["tea"], "call"]
    events = [each async for each in bot.stream_events("/where", "hers", user="ann")]
    assert (events[1].data, json.loads(events[2].result)) == ("looking", ["eu", "ann", False])
    for name, cause in {"add": "takes `cart` from a graph's state", "needy": "InjectedToolArg `key`"}.items():
        project.agents.write("bot.yaml", listed(name, key=key, place=place))
        await reconcile_all(runtime)
        assert cause in bot.status()["error"]["message"]


async def test_under_a_graph_the_agents_tool_reads_and_changes_its_state_and_can_ask(run):
    graph = """
        from langchain.agents import AgentState

        class State(AgentState):
            cart: Annotated[list, operator.add]

        def graph(agent):
            return create_agent(agent.model, agent.tools, state_schema=State, checkpointer=InMemorySaver())
    """
    shop = await run(TOOLS, graph, yaml=listed("add"))
    assert (await shop.say(call("add", item="tea"), "yes")).endswith("I see 3 messages. The last: Added.")
    assert await shop.say(call("add", item="jam")) == "Add jam to ['tea']?"
    assert (await shop.say("no")).endswith("I see 7 messages. The last: Left out.")
    assert await shop.state() == {"cart": ["tea"]}


async def test_items_are_the_users_whatever_their_namespace_and_go_with_her(run):
    shop = await run(MEMORIES)

    async def ask(text, conversation, **body):
        reply = await shop.server.chat(text, conversation, token=CHAT_TOKEN, **body)
        return reply.json()["choices"][0]["message"]["content"]

    await ask("rare-orchid", "a", user="ann")
    assert [await ask("?", "b", user="ann"), await ask("?", "c", user="bob")] == ["['rare-orchid']", "[]"]
    assert [await ask("mine", "d"), await ask("?", "e"), await ask("gone", None)] == ["['mine']", "[]", "['gone']"]
    await shop.server.http.delete("/api/agents/bot/conversations/chat:d")
    assert await ask("?", "d") == "[]"
    assert [each["value"] for each in (await shop.bot.export_user("ann"))["items"]] == [{"text": "rare-orchid"}]

    await shop.edit(MEMORIES, yaml="memory: {scope: agent}\n")
    await ask("rare-tulip", "a", user="ann")
    assert await ask("daisy", "c", user="bob") == "['rare-tulip', 'daisy']"
    await shop.bot.delete_user("ann")
    assert await ask("?", "c", user="bob") == "['daisy']"
    stored = b"".join(file.read_bytes() for file in shop.agents.path.rglob(".git/**/*.db*"))
    assert b"daisy" in stored and b"rare-orchid" not in stored and b"rare-tulip" not in stored


@pytest.mark.slow
async def test_the_store_answers_as_langgraphs_own_does(run, clock):
    shop = await run(
        """
        def questions(store):
            for number, name in enumerate(["a", "ab", "a b"]):
                store.put(("users", name, "notes"), "k", {"n": number, "tags": {"x": name}, "text": f"likes {name}"})
            store.put(("users", "a", "notes"), "k", {"n": 7, "tags": {"x": "a"}})
            store.put(("users", "a", "notes"), "gone", {"n": 9})
            store.delete(("users", "a", "notes"), "gone")
            searches = [{}, {"filter": {"n": {"$gte": 2}}}, {"filter": {"tags": {"x": "ab"}}}, {"offset": 1}]
            lists = [{}, {"prefix": ("users", "*"), "max_depth": 2}, {"suffix": ("ab", "notes")}]
            return [
                *([(it.namespace, it.value) for it in store.search(("users",), **each)] for each in searches),
                *(store.list_namespaces(**each) for each in lists),
                [it.value for it in store.search(("users", "a"))],
                store.get(("users", "a", "notes"), "gone"),
                store.get(("shop",), "hours").value,
            ]

        def preloaded():
            store = InMemoryStore()
            store.put(("shop",), "hours", {"open": 9})
            return store

        def compare(state, store):
            if said(state) == "later":
                return reply(store.get(("brief",), "k"))
            ours, theirs = questions(store), questions(preloaded())
            store.put(("brief",), "k", {}, ttl=1)
            [best] = store.search(("users",), query="Who likes AB?", limit=1)
            return reply(best.namespace if ours == theirs else [ours, theirs])

        graph = line(compare).compile(store=preloaded())
        """
    )
    assert await shop.say("Hi") == "('users', 'ab', 'notes')"
    assert await shop.say("later") != "None"
    clock.advance(61)
    assert await shop.say("later") == "None"


@pytest.mark.slow
async def test_an_erasure_takes_anothers_state_only_if_that_has_her_words(run):
    shop = await run(
        """
        class State(MessagesState):
            cart: Annotated[list, operator.add]

        def work(state, store):
            tips = [each.value["text"] for each in store.search(("tips",))]
            if said(state).startswith("tip"):
                store.put(("tips",), "k", {"text": said(state)})
            return reply("Fine.", cart=tips if said(state) == "copy" else [said(state)])

        graph = line(work, state=State)
        """,
        yaml="memory: {scope: agent}\n",
    )
    for user, text in (("ann", "tip orchid"), ("bob", "coffee"), ("cy", "copy")):
        await shop.say(text, conversation=user, user=user)
    await shop.bot.delete_user("ann")
    assert [await shop.state(user) for user in ("bob", "cy")] == [{"cart": ["coffee"]}, None]
