"""Builds and runs agents' LangGraph graphs. `graphs.py` is the way in, and `run.py` has one turn's run."""
