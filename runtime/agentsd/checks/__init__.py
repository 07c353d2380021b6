"""Conversations that are only rehearsed: checks, the gate that runs them, replay and bisect."""
