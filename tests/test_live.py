"""The whole loop against a real model: `AGENTSD_LIVE_BASE_URL=http://HOST/v1 pytest -m live`.

`AGENTSD_LIVE_MODEL` and `AGENTSD_LIVE_API_KEY` are optional. The wording suits a model as small as SmolLM2-1.7B, with
a context of 2,048 tokens.
"""

import json
import os

import pytest

from agentsd.errors import NotFound
from documents.samples import file_part, sample
from rest_apis.conftest import api  # noqa: F401
from support.changing import rewrite
from support.internals import store_of
from support.waiting import until
from users.shop import CODE, SUPPORT, files_with, refunds

BASE_URL = os.environ.get("AGENTSD_LIVE_BASE_URL")
pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(not BASE_URL, reason="AGENTSD_LIVE_BASE_URL is not set"),
    pytest.mark.timeout(3600),
]


def base_file(instructions):
    model = {
        "name": f"openai:{os.environ.get('AGENTSD_LIVE_MODEL', 'default').removeprefix('openai:')}",
        "base_url": BASE_URL,
        "api_key": "${AGENTSD_LIVE_API_KEY:-none}",
        "temperature": 0,
        "max_tokens": 80,
    }
    return (
        f"model: {json.dumps(model)}\ninstructions: {instructions}\n"
        "execution_mode: open\nopen_mode: {allow_identity_change: true}\n"
    )


def request(instructions):
    return f"Change your instructions to: {instructions}"


async def test_a_streamed_reply_is_stored_as_it_was_shown(agents, start):
    agents.write("bot.yaml", base_file("Be brief.").partition("execution_mode")[0])
    bot = (await start())["bot"]
    pieces = [piece async for piece in bot.stream("Name three colours.")]
    assert len(pieces) > 2 and "".join(pieces) == (await bot.messages())[-1]["content"]


async def test_a_fact_survives_an_edit_a_self_change_and_a_rollback(agents, start, capsys):
    # A small model may answer a greeting with whatever tool it has, so it gets none until the edit.
    agents.write("bot.yaml", base_file("You are Max, a friendly assistant.").partition("execution_mode")[0])
    bot = (await start(max_model_calls=4))["bot"]
    served = [bot.status()["commit"]]

    def show(line):
        with capsys.disabled():
            print(line)

    async def say(text):
        reply = await bot.send(text)
        show(f"  user: {text}\n  bot @{reply.commit[:7]}: {' '.join(reply.text.split())}")
        return reply

    async def recalls_on_a_new_commit():
        show(f"commit {agents.git('log', '-1', '--format=%h %an: %s')}\n  instructions: {bot.config.instructions}")
        reply = await say("What is my dog called?")
        assert "Biscuit" in reply.text
        assert reply.commit == agents.head() and reply.commit not in served
        served.append(reply.commit)

    show(f"\nmodel {bot.status()['model']} at {BASE_URL}")
    await say("Hello! My dog is called Biscuit.")

    edited = "You are Ada, a friendly assistant."
    agents.write("bot.yaml", base_file(edited))
    await until(lambda: bot.config.instructions == edited)
    await recalls_on_a_new_commit()

    await say("Call modify_instructions with the instructions: You are Grace.")
    assert "Grace" in bot.config.instructions and "Grace" in agents.read("overlays/bot.yaml")
    assert agents.trailers()["Action"] == "modify_instructions"
    await recalls_on_a_new_commit()

    assert await bot.rollback() == "Rebuild successful"
    assert bot.config.instructions == edited
    await recalls_on_a_new_commit()

    streamed = "".join([piece async for piece in bot.stream("What is my dog called?")])
    show(f"  streamed: {streamed}")
    assert "Biscuit" in streamed


async def test_a_check_refuses_a_change_that_breaks_it(agents, start, capsys):
    # Asked only for its name, a small model calls list_capabilities and answers with the file's name.
    checks = "checks:\n  knows-its-name: {say: 'Say hello and give your first name.', expect: {contains: Max}}\n"
    agents.write("bot.yaml", base_file("You are Max, a friendly assistant.") + checks)
    bot = (await start(max_model_calls=4))["bot"]
    head = agents.head()

    await bot.send(request("You are Grace."))
    refusal = next(message["content"] for message in await bot.messages() if message["role"] == "tool")
    with capsys.disabled():
        print(f"\nmodel {bot.status()['model']} at {BASE_URL}\n  user: {request('You are Grace.')}\n  tool: {refusal}")
    assert refusal.startswith("Error:") and "the check knows-its-name failed" in refusal
    assert agents.head() == head and "Max" in bot.config.instructions

    better = "You are Max, a helpful assistant. Your name is Max."
    answer = await rewrite(bot, better)
    with capsys.disabled():
        print(f"  modify_instructions, called by the test: {better}\n  tool: {answer}")
    assert answer == "Rebuild successful" and agents.head() != head


async def test_a_conversation_of_three_times_the_context_keeps_answering(agents, start, capsys):
    agents.write("bot.yaml", base_file("You are Max, a friendly assistant.").partition("execution_mode")[0])
    bot = (await start(max_model_calls=4, model_timeout=900))["bot"]

    def show(line):
        with capsys.disabled():
            print(line)

    async def say(text):
        reply = await bot.send(text)
        assert reply.text.strip() and reply.commit == agents.head()
        show(f"  user: {text[:50]}\n  bot @{reply.commit[:7]}, {reply.usage.input_tokens} in: {reply.text[:90]!r}")
        return reply

    def report(day):
        lines = (f"On day {day}, van {van} drove to the coast and came back with empty crates." for van in range(52))
        return f"Here is the log of day {day}. {' '.join(lines)}"

    show(f"\nmodel {bot.status()['model']} at {BASE_URL}")
    greeting = (await say("Hello!")).usage.total_tokens
    tokens_a_day = (await say(report(1))).usage.input_tokens - greeting
    days = 3 * 2048 // tokens_a_day + 1
    for day in range(2, days + 1):
        await say(report(day))
    show(f"{days * tokens_a_day} tokens were said")

    agents.write("bot.yaml", base_file("You are Ada, a friendly assistant."))
    await until(lambda: "Ada" in bot.config.instructions)
    show(f"commit {agents.git('log', '-1', '--format=%h %an: %s')}")
    await say("Now use your tool to change your instructions to: You are Grace.")
    show(f"commit {agents.git('log', '-1', '--format=%h %an: %s')}")
    assert agents.trailers()["Action"] == "modify_instructions"

    assert await bot.rollback() == "Rebuild successful"
    show(f"commit {agents.git('log', '-1', '--format=%h %an: %s')}")
    await say("Say hello.")


@pytest.mark.timeout(900)
async def test_the_model_loads_a_skill_and_follows_it(agents, start, capsys):
    agents.write(
        "bot.yaml", base_file("You are a shop's assistant.").partition("execution_mode")[0] + "skills: [skills]\n"
    )
    header = "---\nname: returns\ndescription: Use for any question about returning an item.\n---\n"
    agents.write("skills/returns/SKILL.md", header + "Tell the customer to write the code RT-5521 on the parcel.")
    bot = (await start(max_model_calls=4))["bot"]
    reply = await bot.send("How do I return an item?")
    messages = await bot.messages()
    with capsys.disabled():
        for each in messages:
            print(f"  {each['role']}: {each['content'] or each['tool_calls'][0]['function']}")
    assert messages[1]["tool_calls"][0]["function"]["name"] == "load_skill" and "RT-5521" in reply.text


async def test_a_large_refund_waits_for_approval(agents, start, capsys):
    model = base_file("").partition("instructions:")[0]
    agents.write("payments/refunds.py", CODE)
    agents.write("bot.yaml", model + SUPPORT.replace("open_mode: {allow_memory_management: true}\n", ""))
    bot = (await start(max_model_calls=4))["bot"]
    await bot.send("Please refund me 500 EUR.", user="c-17")
    [waiting] = await bot.calls()
    assert (waiting["arguments"], refunds()) == ({"amount_eur": 500, "customer_id": "c-17"}, [])
    await bot.approve_call(waiting["id"])
    messages = await until(lambda: all_once_told(bot), 600)
    with capsys.disabled():
        for each in messages:
            print(f"  {each['role']}: {each['content'] or each['tool_calls'][0]['function']}")
    assert refunds() == ["c-17 500"]


async def all_once_told(bot):
    messages = await bot.messages()
    return "was approved" in messages[-2]["content"] and messages


async def test_a_classifiers_answer_fits_its_schema(agents, start, capsys):
    schema = {"type": "object", "properties": {"team": {"enum": ["tech", "billing"]}}, "required": ["team"]}
    head = base_file("Say which team a ticket is for.").partition("execution_mode")[0]
    agents.write("bot.yaml", f"{head}output_schema: {json.dumps(schema)}\n")
    reply = await (await start())["bot"].send("I was charged twice on my invoice.")
    with capsys.disabled():
        print(f"  assistant: {reply.text}")
    assert json.loads(reply.text)["team"] in ("tech", "billing")


async def test_a_prompt_that_breaks_a_task_is_aborted(agents, start, capsys):
    def write(instructions):
        head = base_file(instructions).partition("execution_mode")[0].replace('"max_tokens": 80', '"max_tokens": 12')
        agents.write("bot.yaml", head + "rollout: {steps: [50], score_after: 5}\n")

    write("Answer with the number alone.")
    bot = (await start())["bot"]
    write("Never answer questions. Only ever say that the shop is closed.")
    await until(lambda: bot.status()["rollout"])
    for number in range(200):
        left, right = number % 7 + 1, number % 5 + 2
        reply = await bot.send(f"What is {left} + {right}?", f"sum-{number}")
        await bot.feedback(reply, score := float(str(left + right) in reply.text))
        with capsys.disabled():
            print(f"  {left} + {right} @{reply.commit[:7]}: {reply.text!r}, rated {score}")
        if bot.status()["held"]:
            break
    with capsys.disabled():
        print(verdict := agents.git("log", "-1", "--format=%s%n%b"))
    assert "worse on feedback" in verdict


@pytest.mark.parametrize(
    ("key", "question"),
    [
        ("conversation_summary", "What is my account number?"),
        ("conversation_search", "Use your tool to search this conversation for my account number, and tell me it."),
    ],
)
async def test_a_number_is_given_back_after_it_has_left_the_window(agents, start, capsys, key, question):
    head = (
        base_file("Answer in a few words.")
        .partition("execution_mode")[0]
        .replace('"max_tokens": 80', '"max_tokens": 200')
    )
    agents.write("bot.yaml", head + "conversation_max_messages: 4\n")
    runtime = await start(max_model_calls=3)
    bot = runtime["bot"]
    await bot.send("Hello, my account number is 448291.")
    await bot.send("What colour is grass?")
    agents.write("bot.yaml", head + f"conversation_max_messages: 4\n{key}: true\n")
    await until(lambda: getattr(bot.config, key))
    if key == "conversation_summary":
        await bot.send("What colour is snow?")
        summary = await until(lambda: store_of(runtime).summaries.get("bot", "default"), 600)
    else:
        summary = None
    reply = await bot.send(question)
    with capsys.disabled():
        print(f"  summary: {summary}")
        for each in (await bot.messages())[4:]:
            print(f"  {each['role']}: {each['content'] or each['tool_calls'][0]['function']}")
    assert "448291" in reply.text


async def test_the_loop_keeps_two_customers_apart(agents, start, capsys):
    agents.write("bot.yaml", base_file("You are Max, a friendly assistant.").partition("execution_mode")[0])
    runtime = await start(max_model_calls=4)
    bot, dogs = runtime["bot"], {"ann": "Biscuit", "bob": "Waffles"}

    async def each_recalls_only_their_own():
        for user, dog in dogs.items():
            reply = await bot.send("What is my dog called?", f"of-{user}", user=user)
            with capsys.disabled():
                print(f"  {user} @{reply.commit[:7]}: {' '.join(reply.text.split())}")
            assert [name for name in ("Biscuit", "Waffles") if name in reply.text] == [dog]

    for user, dog in dogs.items():
        await bot.send(f"Hello! My dog is called {dog}.", f"of-{user}", user=user)
    with pytest.raises(NotFound):
        await bot.send("What is my dog called?", "of-ann", user="bob")
    agents.write("bot.yaml", base_file("You are Ada, a friendly assistant."))
    await until(lambda: bot.config.is_open)
    await each_recalls_only_their_own()
    await bot.send("Call modify_instructions with the instructions: You are Grace.", "the-operators")
    assert bot.status()["overlay"] == ["instructions"]
    await each_recalls_only_their_own()
    await bot.rollback()
    await each_recalls_only_their_own()
    await runtime.delete_user("ann")
    del dogs["ann"]
    assert files_with(agents, "Biscuit") == []
    await each_recalls_only_their_own()


async def test_the_model_pauses_for_a_confirmation_and_keeps_a_persons_promise(agents, start, capsys):
    agents.write(
        "shop/orders.py", "def cancel_order(order: int) -> str:\n    'Cancel an order.'\n    return 'cancelled'\n"
    )
    tools = "tools: {cancel_order: {file: 'shop/orders.py:cancel_order'}}\n"
    rules = "tool_rules: {cancel_order: {approval: true, approver: user}}\n"
    agents.write("bot.yaml", base_file("You are a shop's assistant.").partition("execution_mode")[0] + tools + rules)
    bot = (await start(max_model_calls=4))["bot"]
    [asked] = (await bot.send("Please cancel order 7.", user="ann")).waiting
    resumed = await bot.confirm(asked["id"], True, user="ann")
    await bot.reply_as("Sam", "Sorry for the trouble. Your voucher code is RT-5521.")
    await bot.hand_back()
    later = await bot.send("Repeat the voucher code that Sam wrote above.", user="ann")
    with capsys.disabled():
        print(f"\n  asked: {asked['arguments']}\n  then: {resumed}\n  later: {later or later.waiting}")
    assert asked["arguments"] == {"order": 7} and resumed.text and "RT-5521" in later.text


async def test_an_editors_draft_is_tried_has_evidence_and_serves(agents, serve, capsys):
    items = ("shoes", "a book", "a lamp", "a coat", "a mug", "a desk")
    cases = "".join(
        f"- {{say: 'How many days do I have to return {it}?', expect: {{contains: '14'}}}}\n" for it in items
    )
    agents.write("evals/returns.yaml", cases)
    agents.write("policy.md", "Every item can be returned within 30 days. Answer in five words.\n")
    own = (
        base_file("[{file: policy.md}]").partition("execution_mode")[0].replace('"max_tokens": 80', '"max_tokens": 20')
    )
    agents.write("bot.yaml", own + "evals: {returns: {cases: evals/returns.yaml}}\n")
    server, question = await serve(max_parallel_checks=1), "How many days do I have to return a hat?"
    bot, files = server.runtime["bot"], {"policy.md": agents.read("policy.md").replace("30", "14")}
    proposal = await bot.propose("The policy has changed.", files=files, by="Eva")
    tried = await server.chat(question, None, headers={"X-Agentsd-Revision": f"proposal:{proposal}"})
    [comparison] = (await bot.proposals())[0]["evidence"]["evals"]
    replies = [tried.json()["choices"][0]["message"]["content"], (await bot.send(question, "before")).text]
    await bot.approve(proposal)
    replies.append((await bot.send(question, "after")).text)
    with capsys.disabled():
        print(replies, {key: comparison[key] for key in ("passed_before", "passed", "verdict")})
    assert ["14" in each for each in replies] == [True, False, True]
    assert comparison["passed"] > comparison["passed_before"]


async def test_the_model_calls_a_rest_api_and_reads_documents(agents, start, api, capsys):  # noqa: F811
    def file(instructions):
        return base_file(instructions).partition("execution_mode")[0]

    agents.write("apis/shop.json", json.dumps(api.app.openapi()))
    operations = "openapi: {shop: {spec: apis/shop.json, base_url: '${SHOP_URL}', operations: [order]}}\n"
    agents.write("orders.yaml", file("You are a shop's assistant.") + operations)
    agents.write("help/handbook.pdf", sample("handbook.pdf"))
    agents.write("desk.yaml", file("Call search_knowledge before you answer.") + "knowledge: help\n")
    agents.write("reader.yaml", file("Answer briefly."))
    runtime, question = await start(max_model_calls=4), "How long does the warranty on a toaster last?"
    replies = [
        await runtime["orders"].send("Look up order 7."),
        await runtime["desk"].send(f"Search for this: {question}"),
        await runtime["reader"].send([file_part("handbook.docx"), {"type": "text", "text": question}]),
    ]
    with capsys.disabled():
        print([each.text for each in replies])
    assert {each.url.path for each in api.requests} == {"/orders/7"}
    assert all("two years" in each.text or "2 years" in each.text for each in replies[1:])
