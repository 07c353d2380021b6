"""People's drafts of an agent's words: reading, trying, checking and proposing them."""
