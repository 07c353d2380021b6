"""Each way of writing a graph runs, or rejects the file when it loads."""

import json

import pytest

from support.provider import Answer
from turns.test_photos import parts, photo

COUNTER = """
    import contextlib
    from langgraph.func import entrypoint, task
    from langgraph_sdk.runtime import ServerRuntime

    class State(MessagesState):
        count: Annotated[int, operator.add]

    def count(state):
        return reply(state["count"] + 1, count=1)

    made = line(count, state=State).compile()
"""
STYLES = {
    "a factory with a config": "def graph(config):\n    assert config['configurable']['thread_id']\n    return made\n",
    "a factory without arguments": "def graph():\n    return made\n",
    "an async factory": "async def graph(settings: 'RunnableConfig'):\n    return made\n",
    "a context manager": "@contextlib.contextmanager\ndef graph(config):\n    yield made\n",
    "an async one": """
        @contextlib.asynccontextmanager
        async def graph(runtime: ServerRuntime):
            yield runtime.store and made
    """,
    "a graph with a config": "graph = made.with_config(run_name='Mine', recursion_limit=50)\n",
    "an entrypoint": """
        @task
        def following(number):
            return number + 1

        @entrypoint()
        def graph(messages: list, *, previous):
            number = following(previous or 0).result()
            return entrypoint.final(value=AIMessage(str(number * len(messages))), save=number)
    """,
    "an entrypoint over the window": """
        @entrypoint()
        async def graph(inputs):
            return str(len(inputs["messages"]) // 2 + 1)
    """,
}
CONTEXT = """
    @dataclass(kw_only=True)
    class Context:
        user_id: str = "nobody"
        results: int = 10
        model: str = "small"

    def show(state, config, runtime):
        return reply([*vars(runtime.context).values(), config["configurable"].get("results")])

    graph = line(show, context_schema=Context)
"""


@pytest.mark.parametrize("style", STYLES)
async def test_each_of_langgraphs_styles_runs_and_keeps_its_state(run, style):
    shop = await run(COUNTER, STYLES[style])
    assert [await shop.say("Hi") for _ in range(3)] == ["1", "2", "3"]


async def test_the_context_has_its_defaults_the_files_values_and_the_user(run, monkeypatch):
    monkeypatch.setenv("RESULTS", "5")
    shop = await run(CONTEXT)
    assert await shop.say("Hi") == "['nobody', 10, 'small', None]"
    await shop.edit(CONTEXT, yaml="graph_context: {results: '${RESULTS}'}\ninstructions: Unused.\n")
    assert await shop.say("Hi", conversation="hers", user="ann") == "['ann', 5, 'small', '5']"
    assert ["instructions: it has no effect" in each["message"] for each in shop.bot.status()["warnings"]] == [True]
    for yaml, cause in {"{result: 1}": "did you mean 'results'", "{results: many}": "graph_context.results"}.items():
        assert cause in await shop.rejection(CONTEXT, yaml=f"graph_context: {yaml}\n")


@pytest.mark.slow
async def test_what_could_only_fail_a_turn_rejects_the_file_by_name(run):
    shop = await run(CONTEXT)
    node = "def node(state):\n    return {}\n"
    own_tool = "@tool\ndef refund():\n    'Refunds.'\n"
    rule, tools = "tool_rules: {refund: {approval: true}}\n", "tools: {refund: {file: 'shop/main.py:refund'}}\n"
    for source, yaml, cause in [
        (CONTEXT.replace('model: str = "small"', "model: str"), "", "Context needs `model`; set it in graph_context"),
        (node + "graph = line(node, state=TypedDict('State', {'topic': str}))", "", "must have `messages`"),
        (
            node + "class State(BaseModel):\n    messages: list\n    topic: str\ngraph = line(node, state=State)",
            "",
            "needs `topic`",
        ),
        ("graph = 5", "", "must be a LangGraph graph"),
        (
            own_tool + "def graph(agent):\n    return create_agent(agent.model, [refund])",
            tools + rule,
            "a rule can't reach",
        ),
        (own_tool + node + "def graph(agent):\n    return line(node)", rule, "'refund'; a rule can't reach"),
        (own_tool + node + "graph = line(node)", tools + rule, "tool_rules.refund: a rule can't reach"),
    ]:
        assert cause in await shop.rejection(source, yaml=yaml)
    assert await shop.say("Hi") == "['nobody', 10, 'small', None]"


@pytest.mark.parametrize("strategy", ["Ticket", "ProviderStrategy(Ticket)"])
async def test_a_response_format_gives_its_json_as_the_reply(run, provider, strategy):
    shop = await run(
        f"""
        from langchain.agents.structured_output import ProviderStrategy

        class Ticket(BaseModel):
            team: str
            urgent: bool = False

        def graph(agent):
            return create_agent(agent.model, [], response_format={strategy}, checkpointer=InMemorySaver())
        """,
        yaml=provider.model(),
    )
    for team in ("billing", "shipping"):
        ticket = {"team": team, "urgent": False}
        provider.script.append(
            Answer(calls=[("Ticket", {"team": team})]) if strategy == "Ticket" else Answer(json.dumps(ticket))
        )
        assert json.loads("".join([piece async for piece in shop.bot.stream("Help!")])) == ticket
    assert ("response_format" in provider.requests[-1]) == (strategy != "Ticket")


async def test_the_agents_model_does_what_langchains_models_do(run, provider):
    shop = await run(
        """
        def graph(agent):
            SummarizationMiddleware(agent.model, trigger=("fraction", 0.8), keep=("fraction", 0.1))

            def look(state):
                assert len(trim_messages(state["messages"] * 50, max_tokens=400, token_counter=agent.model)) < 50
                image = state["messages"][-1].content[-1]
                answer = agent.model.invoke([HumanMessage([{"type": "text", "text": "What is this?"}, image])])
                return reply([answer.usage_metadata["total_tokens"], agent.model.profile["max_input_tokens"]])

            return line(look)
        """,
        yaml=provider.model(context_tokens=9000),
    )
    assert await shop.say(parts(picture := photo(1, 100))) == "[10, 9000]"
    assert provider.requests[-1]["messages"][-1] == {"role": "user", "content": "What is this?", "images": [picture]}


@pytest.mark.slow
async def test_a_summary_and_a_redaction_last_and_the_log_keeps_what_was_said(run, provider):
    shop = await run(
        """
        def graph(agent):
            summary = SummarizationMiddleware(agent.model, trigger=("messages", 7), keep=("messages", 1))
            middleware = [PIIMiddleware("email"), summary]
            return create_agent(agent.model, [], middleware=middleware, checkpointer=InMemorySaver())
        """,
        yaml=provider.model(),
    )
    provider.respond = lambda _: Answer("Fine.")
    await shop.say("I am ann@example.com.", "b", "c", "d", "e")
    assert len(provider.requests) == 6 and "ann@example.com" not in str(provider.requests)
    assert "summary" in provider.requests[-1]["messages"][0]["content"]
    assert (await shop.server.stored())[0] == "I am ann@example.com."


@pytest.mark.parametrize("saver", ["None", "InMemorySaver()"])
@pytest.mark.slow
async def test_whatever_a_graph_ends_on_it_has_a_reply(run, saver):
    shop = await run(f"""
        CANNED = AIMessage("Sorry.")
        ENDINGS = {{
            "canned": [CANNED],
            "text": ["Plain text."],
            "note": [AIMessage("Noted."), SystemMessage("Private.")],
        }}

        @dataclass
        class Unread:
            key: str

        def end(state, config):
            return {{"messages": ENDINGS.get(said(state)) or [AIMessage(str(config["recursion_limit"]))]}}

        def graph(config):
            assert config.tools == []
            return line(end, context_schema=Unread).compile({saver}).with_config(recursion_limit=6)
    """)
    replies = [await shop.say(text) for text in ("canned", "canned", "canned", "text", "note", "steps")]
    assert replies == ["Sorry."] * 3 + ["Plain text.", "Noted.", "6"]
