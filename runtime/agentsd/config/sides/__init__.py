"""Builds the configuration of each side of a rollout from several versions of an agent's files."""
