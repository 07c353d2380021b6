"""The values of a conversation: its messages and users, and a turn's request, events and reply."""
