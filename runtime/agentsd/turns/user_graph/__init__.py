"""Runs a turn through an agent's own LangGraph graph, in place of the built-in loop."""
