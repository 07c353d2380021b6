"""A running agent: its revision, its model, its loop and its view of the history."""
