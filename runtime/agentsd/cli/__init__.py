"""The command line: parse, call, print. Each command imports what it needs, so that the light ones start quickly."""
