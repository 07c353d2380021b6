"""The daemon's side of the processes in which agents' Python runs. Their own side is `agentsd.worker`."""
