"""`search_conversation` and `search_knowledge`. Each is offered where the base file turns it on, in either mode."""

import json

from pydantic import Field

from agentsd.meta_tools.caller import Arguments, Caller, MetaTool
from agentsd.search.conversations import snippet
from agentsd.store.text_search.terms import QUOTED
from agentsd.util.text import as_data

_RESULTS = 5
_QUOTED_CHARS = 600


class _Query(Arguments):
    query: str = Field(description="Words to look for.")


async def _search_conversation(caller: Caller, given: _Query) -> str:
    turn, spec = caller.turn, caller.revision.spec
    is_stored = turn and turn.conversation and caller.services.operations  # A rehearsal has no log.
    found = (
        await caller.services.search.messages(spec, turn.conversation or "", turn.id, given.query, _RESULTS)
        if turn and is_stored
        else []
    )
    quotes = [
        {"number": it.seq, "from": it.role, "text": snippet(it.content, given.query, _QUOTED_CHARS)} for it in found
    ]
    return as_data(QUOTED, json.dumps(quotes, ensure_ascii=False)) if found else "Nothing was found."


async def _search_knowledge(caller: Caller, given: _Query) -> list[dict[str, str]] | str:
    return await caller.services.search.passages(caller.revision.spec, given.query, _RESULTS) or "Nothing was found."


SEARCH_CONVERSATION = MetaTool(
    "search_conversation",
    "Search all that was said earlier in this conversation, also what you can no longer see.",
    _Query,
    _search_conversation,
    section="conversation_search",
    needs_open_mode=False,
)
SEARCH_KNOWLEDGE = MetaTool(
    "search_knowledge",
    "Search your knowledge pages. Each result names its file and heading.",
    _Query,
    _search_knowledge,
    section="knowledge",
    needs_open_mode=False,
)
