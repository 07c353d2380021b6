"""The HTTP door: parse, call, answer. It has no rules of its own."""
