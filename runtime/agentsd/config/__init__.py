"""Bytes to configuration, with no input or output of its own."""
