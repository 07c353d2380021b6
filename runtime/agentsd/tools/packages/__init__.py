"""Installs the `requirements` of agents, and keeps what is installed for as long as it may serve."""
