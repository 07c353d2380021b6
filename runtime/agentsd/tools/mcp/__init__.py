"""The tools of MCP servers, and the connections to those servers."""
