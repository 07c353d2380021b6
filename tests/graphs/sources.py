"""Graphs as their users write them."""

import json

CART = """\
import operator
from typing import Annotated

from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import interrupt

VERSION = "v1"

class State(MessagesState):
    cart: Annotated[list[str], operator.add]

def act(*what):
    with open(LEDGER, "a") as ledger:
        print(VERSION, *what, file=ledger)

def shop(state):
    text = state["messages"][-1].text
    added = [text.removeprefix("add ")] if text.startswith("add ") else []
    return {"cart": added, "messages": [("ai", f"{VERSION} {[*state['cart'], *added]}")]}

def checkout(state):
    answer = interrupt("Pay?")
    if answer == "yes":
        act("paid", *state["cart"])
    return {"messages": [("ai", f"{VERSION} took {answer}")]}

def route(state):
    return "checkout" if state["messages"][-1].text == "pay" else "shop"

builder = StateGraph(State).add_node(shop).add_node(checkout).add_conditional_edges(START, route)
graph = builder.compile()
"""

IMPORTS = """\
import operator, time
from dataclasses import dataclass
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import *
from langchain.tools import InjectedState, InjectedStore, InjectedToolCallId, ToolRuntime, tool
from langchain_core.messages import *
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

def act(*what):
    with open(LEDGER, "a") as ledger:
        print(*what, file=ledger)

def said(state):
    return state["messages"][-1].text

def reply(text, **more):
    return {"messages": [AIMessage(str(text))], **more}

def line(*nodes, state=MessagesState, **options):
    return StateGraph(state, **options).add_sequence(nodes).add_edge(START, nodes[0].__name__)

"""


def changed(source, *pairs):
    """The source with each text of a pair in place of the other."""
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in source, old
        source = source.replace(old, new)
    return source


def own_model(provider, name="gpt-4o"):
    """A line that defines `model`, as a graph does that holds its own."""
    settings = json.dumps({"model": name, "base_url": provider.url, "api_key": "none", "max_retries": 0})
    return f"from langchain_openai import ChatOpenAI\nmodel = ChatOpenAI(**{settings}, stream_usage=True)\n"
