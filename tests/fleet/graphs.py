"""The source of graphs, as users write them."""

PREBUILT = """\
from langchain.agents import create_agent

def build(agent):
    return create_agent(agent.model, agent.tools, system_prompt=agent.instructions)
"""

ROUTED = """\
from langchain.agents import create_agent
from langchain_core.messages import SystemMessage
from langgraph.graph import END, START, MessagesState, StateGraph

def build(agent):
    def router(state):
        asked = [each for each in state["messages"] if each.type == "human"][-1]
        return {"messages": [agent.model.invoke([SystemMessage("CHATTER"), ("user", f"Classify {len(asked.text)}")])]}

    def choose(state):
        asked = [each for each in state["messages"] if each.type == "human"][-1]
        return "small_talk" if asked.text.startswith("Hi") else "worker"

    def without_chatter(state):
        return [each for each in state["messages"] if not each.text.startswith("[CHATTER")]

    async def small_talk(state):
        return {"messages": [await agent.model.ainvoke([SystemMessage(agent.instructions), *without_chatter(state)])]}

    @wrap_model_call
    async def hide_chatter(request, handler):
        return await handler(request.override(messages=without_chatter(request.state)))

    worker = create_agent(agent.model, agent.tools, system_prompt=agent.instructions, middleware=[hide_chatter])
    graph = StateGraph(MessagesState)
    graph.add_node(router)
    graph.add_node(small_talk)
    graph.add_node("worker", worker)
    graph.add_edge(START, "router")
    graph.add_conditional_edges("router", choose, ["small_talk", "worker"])
    graph.add_edge("small_talk", END)
    graph.add_edge("worker", END)
    return graph

from langchain.agents.middleware import wrap_model_call
"""


def one_node(*lines):
    """A graph whose only node has this body."""
    body = "".join(f"        {line}\n" for line in lines)
    return (
        "from langgraph.graph import END, START, MessagesState, StateGraph\n"
        "def build(agent):\n"
        "    tools = {tool.name: tool for tool in agent.tools}\n"
        f"    async def node(state):\n{body}"
        "    graph = StateGraph(MessagesState).add_node(node).add_edge(START, 'node').add_edge('node', END)\n"
        "    return graph.compile()\n"
    )
