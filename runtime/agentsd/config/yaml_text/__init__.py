"""Reads, writes and edits YAML, and keeps the positions that error messages need."""
