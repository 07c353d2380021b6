"""A planner for each kind of change. Each only reads, on the git thread and under the agent's lock."""
