"""Declares each key of a base file as behaviour, which is rolled out, or as a rule, which holds for all at once."""

from typing import Any

from agentsd.config.schema import ProcessConfig
from agentsd.config.sides.credentials import public_model, public_server

BEHAVIOUR = (
    *("instructions", "instructions_file", "model", "tools", "mcp_servers", "graph", "skills", "delegates"),
    *("output_schema", "conversation_max_messages", "knowledge", "conversation_summary", "conversation_search"),
)
RULES = (
    *("description", "extends", "environments", "execution_mode", "open_mode", "tool_rules", "users", "rollout"),
    *("embeddings", "secrets", "triggers", "processes", "memory", "budget", "mission", "health", "checks", "gate"),
)


def behaviour_of(config: ProcessConfig) -> dict[str, Any]:
    """The behaviour that a configuration sets, as plain data. Credentials are rules, and are left out."""
    found = {key: value for key, value in config.written().items() if key in BEHAVIOUR and key != "instructions_file"}
    found["model"] = public_model(config.model_settings)
    found["mcp_servers"] = {name: public_server(server) for name, server in config.mcp_servers.items()}
    return found


def is_behaviour(entry: str) -> bool:
    """True if an entry of an overlay, such as `tools.add`, is behaviour."""
    return entry.partition(".")[0] in BEHAVIOUR
