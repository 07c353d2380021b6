"""Splits an agent's behaviour into units: the values and files that are held back, or returned to, one by one.

A unit's key is a value's name (`model`, `tools.add`), or a kind and a name (`python:shop/rates.py`). Its version is a
digest of its content, without credentials.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from agentsd.config.instructions import InstructionPart
from agentsd.config.knowledge import Page
from agentsd.config.overlay import Entries, digest
from agentsd.config.schema import ProcessConfig
from agentsd.config.sides.credentials import public_model, public_server, public_tool

BEHAVIOUR = (
    *("instructions", "instructions_file", "model", "tools", "mcp_servers", "graph", "skills", "delegates"),
    *("output_schema", "conversation_max_messages", "knowledge", "conversation_summary", "conversation_search"),
    *("requirements", "graph_context", "client_tools", "handoff", "openapi"),
)
_PATHS = ("instructions_file", "requirements", "openapi")  # What their files say counts, not where those lie.
RULES = (
    *("description", "extends", "environments", "execution_mode", "open_mode", "tool_rules", "users", "rollout"),
    *("embeddings", "secrets", "triggers", "processes", "memory", "budget", "mission", "health", "checks", "gate"),
    *("evals", "judge_model"),
)


def behaviour_of(config: ProcessConfig) -> dict[str, Any]:
    """The behaviour that a configuration sets, as plain data. Credentials are rules, and are left out."""
    found = {key: value for key, value in config.written().items() if key in BEHAVIOUR and key not in _PATHS}
    found["model"] = public_model(config.model_settings)
    found["mcp_servers"] = {name: public_server(server) for name, server in config.mcp_servers.items()}
    if config.tools:
        found["tools"] |= {name: public_tool(tool) for name, tool in config.tools.items() if tool.http}
    return found


def is_behaviour(entry: str) -> bool:
    """True if an entry of an overlay, such as `tools.add`, is behaviour."""
    return entry.partition(".")[0] in BEHAVIOUR


Units = Mapping[str, str]
"""Versions, by key."""

ABSENT = "none"  # the version of a unit that is not there
PYTHON, PAGE, OVERLAY, PROMPT_FILE = "python:", "knowledge:", "overlay:", "instructions:"
PART_ORDER, REQUIREMENTS = "instructions.order", "requirements"
NAMED_SECTIONS = ("tools", "mcp_servers", "delegates", "skills")
"""The keys of which each entry is a unit."""
VALUES = tuple(key for key in BEHAVIOUR if key not in (*NAMED_SECTIONS, *_PATHS, "instructions", "knowledge"))
"""The keys that are one unit each."""


def units_of(
    base: ProcessConfig,
    overlay: Entries,
    parts: Iterable[InstructionPart],
    python: Mapping[str, str],
    pages: Iterable[Page],
    packages_digest: str | None,
) -> Units:
    """The units of an agent's files."""
    written, keyed = behaviour_of(base), keyed_parts(parts)
    contents = {
        **{key: written[key] for key in VALUES if key in written},
        **{f"{key}.{name}": value for key in NAMED_SECTIONS for name, value in written.get(key, {}).items()},
        **{key: part.text.strip("\n") for key, part in keyed},
        PART_ORDER: [key for key, _ in keyed],
        **{PYTHON + path: source for path, source in python.items()},
        **({REQUIREMENTS: packages_digest} if packages_digest else {}),
    }
    return {
        **{key: _version_of(content) for key, content in contents.items()},
        **{PAGE + page.path: _page_version(page.digest) for page in pages},
        **{OVERLAY + key: _version_of(value) for key, value in overlay.items() if is_behaviour(key)},
    }


def _version_of(content: object) -> str:
    return digest(content)[:10]


_page_version = lru_cache(50_000)(_version_of)


def keyed_parts(parts: Iterable[InstructionPart]) -> list[tuple[str, InstructionPart]]:
    """The parts of the instructions with their keys. A file goes by its path, and a text by its place among texts."""
    found, texts = [], 0
    for part in parts:
        if part.is_whole_file:
            found.append((PROMPT_FILE + part.file, part))
        elif part.text.strip():
            texts += 1
            found.append(("instructions" if texts == 1 else f"instructions.{texts}", part))
    return found


def is_instructions(key: str) -> bool:
    """True for a part of the base files' instructions, and for their order."""
    return key.startswith("instructions")


def is_inline_text(key: str) -> bool:
    """True for a part of the instructions that is written inside a YAML file."""
    return is_instructions(key) and key != PART_ORDER and not key.startswith(PROMPT_FILE)


def version(units: Units, key: str) -> str:
    """A unit's version, which may be `ABSENT`."""
    return units.get(key, ABSENT)


def differing(one: Units, other: Units) -> set[str]:
    """The keys whose versions differ."""
    return {key for key, _ in one.items() ^ other.items()}


def names_of(keys: Iterable[str]) -> list[str]:
    """Units as people know them, sorted: a file by its path, and all the texts of `instructions` as one."""
    named = (key.partition(":")[2] or ("instructions" if is_instructions(key) else key) for key in keys)
    return sorted(set(named))
