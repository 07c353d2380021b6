"""What outlives every revision: conversations and context."""
