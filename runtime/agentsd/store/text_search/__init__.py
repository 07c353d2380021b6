"""The full-text indexes of memories, messages and pages."""
