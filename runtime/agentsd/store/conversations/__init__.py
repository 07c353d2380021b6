"""Stored conversations: the message log, and how it is listed, summarised and deleted."""
