"""A graph's questions, its own events and its tools' confirmations, in a page."""

import pytest

from graphs.sources import IMPORTS
from web.shop import CANCEL, FILE, events_in, said, text_of

ASKS = """
from langgraph.config import get_stream_writer

def checkout(state):
    get_stream_writer()({"step": "checking"})
    answer = interrupt({"pay": 4}, response_schema=bool)
    return {"messages": [("ai", "Paid." if answer else "Not paid.")]}

graph = StateGraph(MessagesState).add_node(checkout).add_edge(START, "checkout").compile()
"""
AGENT = "def graph(agent):\n    return create_agent(agent.model, agent.tools, system_prompt=agent.instructions)\n"


def text_in(events):
    return "".join(each["delta"] for each in events if each["type"] in ("text-delta", "TEXT_MESSAGE_CONTENT"))


async def test_a_question_and_an_event_reach_both_protocols(agents, open_for):
    agents.write("flow/main.py", IMPORTS + ASKS)
    ann = await open_for(file="graph: flow/main.py:graph\n")
    data = {each["type"]: each["data"] for each in events_in(await ann.ai_sdk(said("Buy"))) if "data" in each}
    assert (data["data-graph"], data["data-question"]["value"]) == ({"step": "checking"}, {"pay": 4})
    assert (await ann.seen())["waiting"] == [data["data-question"]]
    assert text_in(events_in(await ann.ai_sdk(said("no", "m2")))) == "Not paid."

    events = events_in(await ann.ag_ui(said("Buy more", "m3")))
    [interrupt] = events[-1]["outcome"]["interrupts"]
    assert {"type": "CUSTOM", "name": "graph", "value": {"step": "checking"}} in events
    assert interrupt["responseSchema"]["type"] == "boolean"

    def answer(question, run):
        resume = [{"interruptId": question, "status": "resolved", "payload": True}]
        return ann.ag_ui(said("Buy more", "m3"), run=run, resume=resume)

    assert (await answer(data["data-question"]["id"], "old")).status_code == 409
    assert [text_in(events_in(await answer(interrupt["id"], run))) for run in ("first", "again")] == ["Paid."] * 2
    assert not (await ann.seen())["waiting"]

    await ann.ag_ui(said("Buy more", "m3"), said("Buy again", "m4"))
    assert "Paid." in str(await ann.seen())
    await ann.server.runtime["bot"].reply_as("Sam", "Was the parcel late?", (await stored_name(ann)))
    await ann.server.runtime["bot"].hand_back(await stored_name(ann))
    assert (await ann.say("yes"))["choices"][0]["paused"]


async def stored_name(customer):
    return (await customer.server.http.get("/api/agents/bot/conversations")).json()[0]["id"]


@pytest.mark.slow
async def test_a_confirmation_and_a_hand_off_work_in_a_graph(agents, open_for, shop):
    agents.write("flow/main.py", IMPORTS + AGENT)
    ann = await open_for(file=FILE.replace("client_tools: [open_page]", "graph: flow/main.py:graph"))
    passed_over = await ann.asked()
    await ann.say("Wait")
    assert "declined by the user" in str(shop.prompt) and (await ann.confirm(passed_over)).status_code == 409
    assert text_of(await ann.confirm(await ann.asked(CANCEL))) == "Done: is cancelled." and len(shop.cancelled) == 1
    await ann.say("/hand_off")
    assert (await ann.say("Hello?"))["handed_off"]
