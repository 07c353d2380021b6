"""What `agentsd demo` shows."""
