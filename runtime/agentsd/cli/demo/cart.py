"""The demo of a graph: its cart and its open question outlive edits of its code."""

from agentsd.cli.demo.stage import Stage
from agentsd.cli.output import say

_AGENT, _FILE = "demo-shop", "demo_shop/cart.py"
_GRAPH = """\
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

PRICE = {price}


class State(MessagesState):
    cart: list[str]


def shop(state: State):
    said, cart = state["messages"][-1].text, state.get("cart", [])
    if said != "checkout":
        cart = [*cart, said.removeprefix("add ")]
        reply = f"In your cart: {{', '.join(cart)}}, at ${{PRICE}} each."
    elif interrupt(f"Pay ${{PRICE * len(cart)}}?") == "yes":
        cart, reply = [], f"Charged ${{PRICE * len(cart)}}."
    else:
        reply = "Nothing was charged."
    return {{"cart": cart, "messages": [AIMessage(reply)]}}


graph = StateGraph(State).add_node(shop).add_edge(START, "shop").compile()
"""


def show_the_cart(other: Stage) -> None:
    """Adds a shop to the daemon of another stage, and runs and prints each step."""
    stage = other.for_agent(_AGENT)
    file = stage.directory / _FILE

    def set_price(price: int, serving: str) -> str:
        say(f"  saving {_FILE} with PRICE = {price}")
        return str(stage.save(_GRAPH.format(price=price).encode(), lambda it: it["commit"] != serving, file)["commit"])

    with stage.step("Add a LangGraph graph that keeps a cart in its state"):
        say(f"  saving {_FILE} with PRICE = 4, and {stage.file.name} with graph: {_FILE}:graph")
        file.parent.mkdir(exist_ok=True)
        file.write_text(_GRAPH.format(price=4))
        commit = stage.save(f"graph: {_FILE}:graph\n".encode(), lambda it: it["commit"])["commit"]
        stage.chat("add tea")
    with stage.step("Edit the graph. The new code runs, and the cart is still there"):
        commit = set_price(5, commit)
        stage.chat("add milk")
    with stage.step("Edit it while its question is open. The answer goes to the code that asked, at the old price"):
        stage.chat("checkout")
        set_price(9, commit)
        stage.chat("yes")
        stage.chat("add jam")
