"""The routes, with a file for each group."""
