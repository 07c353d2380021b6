"""The graph agent of the reference model: a cart, whose checkout asks first, and then writes to a ledger."""

import json
from dataclasses import dataclass, replace

FILE = "graphs/cart.py"
_SOURCE = """
import json
import os

from langchain_core.messages import AIMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import interrupt

NUMBER, WORDING, ASKS, NODE, KEYS = {number}, {wording!r}, {asks}, {node!r}, {keys!r}


class State(MessagesState):
    {fields}


def reply(state, **changes):
    seen = {{key: state.get(key, []) for key in KEYS}}
    return changes | {{"messages": [AIMessage(json.dumps({{"version": NUMBER, "seen": seen}}))]}}


def browse(state):
    verb, _, word = state["messages"][-1].content.partition(" ")
    return reply(state, **{{key: [*state.get(key, []), word] for key in KEYS if verb == "add"}})


def check_out(state):
    question = {{"version": NUMBER, WORDING: state["messages"][-1].content, "cart": state.get("cart", [])}}
    answer = interrupt(question) if ASKS else None
    with open(os.environ["LEDGER"], "a") as ledger:
        print(json.dumps([question, answer]), file=ledger)
    return reply(state) if answer == "no" else reply(state, cart=[])


builder = StateGraph(State).add_node(browse).add_node(NODE, check_out)
builder.add_conditional_edges(START, lambda state: NODE if state["messages"][-1].content[:3] == "buy" else "browse")
graph = builder.add_edge("browse", END).add_edge(NODE, END).compile()
"""


@dataclass(frozen=True)
class Version:
    """One text of the graph. Each reply and each question has its number."""

    number: int = 0
    wording: str = "question-0"
    asks: bool = True
    node: str = "node_0"
    keys: tuple = ("cart", "wishes")

    def edits(self, number):
        """The changes of code under which LangGraph alone would misuse an answer, or lose a value."""
        changes = {
            "wording": f"question-{number}",
            "asks": not self.asks,
            "node": f"node_{number}",
            "keys": ("cart",) if "wishes" in self.keys else ("cart", "wishes"),
        }
        return [replace(self, number=number, **{"asks": True, name: value}) for name, value in changes.items()]

    def source(self):
        return _SOURCE.format(**vars(self), fields="\n    ".join(f"{key}: list[str]" for key in self.keys))

    def question(self, message, cart):
        return {"version": self.number, self.wording: message, "cart": cart}


def files(provider):
    agent = {
        "model": provider.settings(),
        "graph": f"{FILE}:graph",
        "users": {"shared": True},
        "conversation_max_messages": 6,
        "rollout": {"steps": [50], "min_conversations": 10**6},
    }
    return {"cart.yaml": json.dumps(agent, indent=1) + "\n", FILE: Version().source()}
