"""What only SQLite needs: its one writer, and the rewrite that takes deleted bytes out of its file."""
