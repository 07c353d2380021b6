"""The operator's search over all conversations, by words."""

from agentsd.store.conversations.listing import ConversationDict, ConversationFilter, Sought, list_conversations
from agentsd.store.paging import Page
from agentsd.store.store import Store
from agentsd.store.text_search.terms import completions, query_terms, stored_terms
from agentsd.util.threads import in_thread

_CATCH_UP_MESSAGES = 5000
_SNIPPET_CHARS = 200


async def search_conversations(
    store: Store, agent: str | None, query: str, limit: int, offset: int
) -> list[ConversationDict]:
    """The conversations that match, best first, each with the `seq` and a `snippet` of its best message."""
    if not query.strip():
        return []
    return (await find_conversations(store, ConversationFilter(agent), query, limit, offset)).entries


async def find_conversations(
    store: Store, which: ConversationFilter, query: str, limit: int, offset: int, *, as_typed: bool = False
) -> Page[ConversationDict]:
    """A page of the conversations that match; for an empty query, of the newest.

    With `as_typed` the last word may be unfinished, and the query may be part of a conversation's or a user's id.
    """
    query = query.strip()
    sought = None
    if query:
        await _index_newest(store)
        id_part = query if as_typed and query.isprintable() else ""
        words = [[term] for term in query_terms(query, common=True)]
        if words and as_typed:
            words[-1] += completions(words[-1][0])
        sought = Sought(words, id_part)
    page = await store.database.read(lambda db: list_conversations(db, which, sought, limit, offset))
    return await in_thread(_with_snippets, page, query)


async def _index_newest(store: Store) -> None:
    left = min(await store.message_index.missing(), _CATCH_UP_MESSAGES)
    while left > 0 and (count := await store.message_index.index_some()):
        left -= count


def _with_snippets(page: Page[ConversationDict], query: str) -> Page[ConversationDict]:
    for entry in page.entries:
        if "snippet" in entry:
            entry["snippet"] = snippet(entry["snippet"], query)
    return page


def snippet(text: str, query: str, size: int = _SNIPPET_CHARS) -> str:
    """The part of a text in which most of a query's words begin."""
    beginnings = {word[:5] for word in query_terms(query, common=True)}
    lengths = {len(beginning) for beginning in beginnings}

    def matches(start: int) -> int:
        words = stored_terms(text[start : start + size])
        return len(beginnings.intersection(word[:length] for word in words for length in lengths))

    start = max(range(0, max(min(len(text), 20_000) - size // 2, 1), size // 2), key=matches)
    return "…" * bool(start) + text[start : start + size] + "…" * (start + size < len(text))
