"""`blame`, with the words that led to each self-change."""

from agentsd.config.spec import Spec
from agentsd.history.blame import BlameEntry, blame
from agentsd.history.sources.source import Source
from agentsd.store.store import Store
from agentsd.util.threads import Worker


async def blame_with_turns(source: Source, git: Worker, store: Store, spec: Spec, serving: str) -> list[BlameEntry]:
    """The blame of each field, with what the user said in the turn of a self-change."""
    fields = await store.conversations.resolve_aliases(await git.run(blame, source, spec, serving))
    for field in fields:
        if field["conversation"] and field["turn"]:
            turn = await store.conversations.by_turn(spec.name, field["conversation"], field["turn"])
            field["said"] = "\n\n".join(message.content for message in turn if message.role == "user") or None
    return fields
