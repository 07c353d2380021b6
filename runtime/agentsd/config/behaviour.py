"""Tells an agent's behaviour, which is rolled out, from its rules, which always come from the newest commit."""

from dataclasses import replace

from agentsd.config.overlay import Entries, Overlay, digest
from agentsd.config.spec import Spec

BEHAVIOUR = (
    *("instructions", "model", "tools", "mcp_servers", "graph", "skills", "delegates"),
    *("output_schema", "conversation_max_messages", "knowledge", "conversation_summary", "conversation_search"),
)
BEHAVIOUR_IN_FILES = (*BEHAVIOUR, "instructions_file")  # A base file has two ways to give the instructions.


def behaviour_digest(spec: Spec) -> str:
    """A digest that is equal for specs that behave alike, whatever their rules."""
    written = spec.config.written()
    return digest([{key: written.get(key) for key in BEHAVIOUR}, *spec.folder_digests])


def stable_side(stable: Spec, entries: Entries, newest: Spec) -> Spec:
    """What serves beside a candidate: the behaviour of `stable` and its overlay's `entries`, under the newest rules."""
    rules = {key: value for key, value in newest.overlay.entries.items() if not _is_behaviour(key)}
    entries = {key: value for key, value in entries.items() if _is_behaviour(key)} | rules
    if newest.base.rollout and newest.base.rollout.of == "self_changes":
        return newest.with_entries(entries)
    # Its own tool rules stay with its tools. The newest hold as well, through `Revision.rule_for`.
    own = {key: getattr(stable.base, key) for key in (*BEHAVIOUR_IN_FILES, "tool_rules")}
    base = newest.base.model_copy(update=own)
    return replace(stable, name=newest.name, base=base, overlay=Overlay.of(entries, base))


def _is_behaviour(key: str) -> bool:
    return key.partition(".")[0] in BEHAVIOUR
