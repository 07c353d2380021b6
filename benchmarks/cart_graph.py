"""The graph that `measure_graphs.py` runs on both sides. Its reply has the cart and the number of messages."""

import json
import operator
from typing import Annotated

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

model = ChatOpenAI(model="instant", use_responses_api=False)


class State(MessagesState):
    cart: Annotated[dict[str, int], operator.or_]


def order(state: State):
    quantity, item = state["messages"][-1].text.split()[:2]
    return {"cart": {item: int(quantity)}}


def summary(state: State):
    return f"The cart has {json.dumps(state['cart'], sort_keys=True)} after {len(state['messages'])} messages."


def ask_model(state: State):
    return {"messages": [model.invoke([("system", summary(state)), *state["messages"]])]}


def answer_alone(state: State):
    return {"messages": [("assistant", summary(state))]}


def shop(answer):
    return StateGraph(State).add_sequence([order, ("answer", answer)]).add_edge(START, "order")


with_model, without_model = shop(ask_model), shop(answer_alone)
