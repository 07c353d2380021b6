"""`Search`: finds memories, messages and passages, and keeps their indexes up in the background."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from agentsd.config.spec import Spec
from agentsd.config.variables import Environment
from agentsd.conversation.message import Message
from agentsd.errors import Unavailable
from agentsd.search.corpus import Corpus
from agentsd.search.pages import IndexedPages, PageIndex, text_of
from agentsd.store.memory import MemoryDict
from agentsd.store.store import Store
from agentsd.store.text_search.terms import query_terms, searchable
from agentsd.telemetry.events import Event, Events
from agentsd.util.threads import Tasks, Worker, in_own_thread

if TYPE_CHECKING:
    from agentsd.search.embedders import Embedder
    from agentsd.search.meaning import VectorIndex

_BY_WORDS = 500  # matches whose scores count
_FILL_SECONDS, _FILL_WAITS = 5, 12  # A search waits so long for new texts' vectors, and so often while more come.
_FEW = 4096  # It does not wait behind indexing that has more than these to go.
_INDEX_SECONDS = 1
_REPORT_EVERY = 10_000


class Search:
    """Searches by words, and by meaning too while an agent's `embeddings` are up.

    `cases_of_callers` gives the files that an agent must not find, or those who ask it would learn held-out cases.
    """

    def __init__(
        self,
        store: Store,
        environment: Environment,
        events: Events,
        cases_of_callers: Callable[[str], frozenset[str]] = lambda _: frozenset(),
    ) -> None:
        self._cases_of_callers = cases_of_callers
        self._warned: set[tuple[str, str]] = set()  # of an agent's page that is left out
        self._store, self._environment, self._events = store, environment, events
        self._pages, self._page_thread = PageIndex(), Worker("pages")
        self._embedders: dict[str, Embedder] = {}
        self._vectors: VectorIndex | None = None  # It needs numpy, which is slow to import.
        self._log_has_grown = asyncio.Event()
        self._tasks = Tasks()

    async def close(self) -> None:
        """Stops indexing."""
        await self._tasks.cancel()
        for embedder in self._embedders.values():
            await embedder.close()
        self._page_thread.close()

    async def memories(
        self, spec: Spec, scope: str | None, query: str, limit: int, *, common: bool = True
    ) -> list[MemoryDict]:
        """The memories of a scope that match, best first; for an empty query, the newest."""
        memory = self._store.memory
        if not (spec.config.embeddings and query.strip()):
            return await memory.search(spec.name, scope, query, limit, common=common)
        words = query_terms(query, common=common)
        by_words = await memory.scores(spec.name, scope, words, _BY_WORDS) if words else {}
        return await memory.entries(await self._ranked(spec, await self._memories(spec, scope), query, by_words, limit))

    async def messages(self, spec: Spec, conversation: str, but_turn: str, query: str, limit: int) -> list[Message]:
        """The messages of one conversation that match, best first."""
        index, words = self._store.message_index, query_terms(query, common=True)
        if (row := await index.row_of(spec.name, conversation)) is None:
            return []
        while await index.index_some(row):
            pass

        async def texts(seqs: Sequence[int]) -> dict[Any, str]:
            return {each.seq: searchable(each.content) for each in await index.messages(row, seqs)}

        seqs = await index.seqs(row, but_turn)
        corpus = Corpus(("conversation", spec.name, conversation, row), f"conversation {row}", seqs, texts)
        by_words = await index.scores(row, words, _BY_WORDS) if words else {}
        found = await index.messages(row, await self._ranked(spec, corpus, query, by_words, limit))
        return [each for each in found if searchable(each.content).strip()]

    async def passages(self, spec: Spec, query: str, limit: int) -> list[dict[str, str]]:
        """The passages of a revision's knowledge that match, best first, each with its file and heading."""
        pages, words = await self._pages_of(spec), query_terms(query, common=True)
        self._warn_of_cases(spec)
        by_words = await self._page_thread.run(self._pages.scores, pages, words, _BY_WORDS) if words else {}
        keys = await self._ranked(spec, _page_corpus(spec, pages), query, by_words, limit)
        return [{"file": pages.path_of(key), **pages.passages[key]._asdict()} for key in keys]

    def prepare(self, spec: Spec) -> None:
        """Begins to index what a new revision will search."""
        if spec.pages or spec.config.embeddings:
            self._in_background(self.indexed(spec))

    def on_event(self, event: Event) -> None:
        """Notes new messages, and drops from memory the vectors of what was deleted."""
        if event.kind in ("turn", "turn_failed"):
            self._log_has_grown.set()
        elif event.kind in ("deleted", "erased") and self._vectors:
            self._vectors.forget(lambda name: name[0] != "pages")

    async def keep_indexing(self) -> None:
        """Indexes new messages until it is cancelled, and at first those that an earlier release stored."""
        while True:
            self._log_has_grown.clear()
            with contextlib.suppress(Unavailable):
                await self._index_messages()
            await self._log_has_grown.wait()
            await asyncio.sleep(_INDEX_SECONDS)

    async def indexed(self, spec: Spec) -> None:
        """Returns once a revision's pages and its agent's memories are indexed, or the embeddings have failed."""
        corpora = [_page_corpus(spec, await self._pages_of(spec))] if spec.pages else []
        if spec.config.embeddings:
            for corpus in (*corpora, await self._memories(spec, None)):
                await self._fill(spec, corpus)

    async def _index_messages(self) -> None:
        """Indexes the messages that are missing now."""
        total, done = await self._store.message_index.missing(), 0
        while done < total:
            if not (count := await self._store.message_index.index_some()):
                return
            if total > _REPORT_EVERY and (done % _REPORT_EVERY < count or done + count >= total):
                self._report("(messages)", "messages", min(done + count, total), total)
            done += count

    async def _ranked(
        self, spec: Spec, corpus: Corpus, query: str, by_words: Mapping[Any, float], limit: int
    ) -> list[Any]:
        if spec.config.embeddings and corpus.keys and query.strip():
            embedder, vectors = await self._embedder(spec)
            if (vector := await embedder.embed([query])) is not None:
                await self._wait_for_vectors(spec, corpus)
                return await vectors.ranked(embedder, corpus, vector[0], by_words, limit)
        allowed = set(corpus.keys)
        return [key for key in by_words if key in allowed][:limit]

    async def _wait_for_vectors(self, spec: Spec, corpus: Corpus) -> None:
        """So that a search straight after storing finds what a later one does."""
        embedder, vectors = await self._embedder(spec)
        lacking = vectors.lacking(embedder, corpus)
        if not lacking or (lacking > _FEW and vectors.is_filling(embedder, corpus)):
            return
        filling = self._in_background(self._fill(spec, corpus))
        for _ in range(_FILL_WAITS):
            await asyncio.wait([filling], timeout=_FILL_SECONDS)
            before, lacking = lacking, vectors.lacking(embedder, corpus)
            if filling.done() or lacking >= before or lacking > _FEW:
                return

    async def _fill(self, spec: Spec, corpus: Corpus) -> None:
        embedder, vectors = await self._embedder(spec)
        await vectors.fill(embedder, corpus, lambda done, total: self._report(spec.name, "vectors", done, total))

    async def _embedder(self, spec: Spec) -> tuple["Embedder", "VectorIndex"]:
        if self._vectors is None:
            meaning = await in_own_thread(lambda: import_module("agentsd.search.meaning"))
            self._vectors = self._vectors or meaning.VectorIndex(self._store.vectors)
        from agentsd.search.embedders import Embedder

        def warn(message: str) -> None:
            self._events.publish(Event(spec.name, "warning", message))

        config = spec.config.embedding_settings
        assert config and self._vectors
        key = config.model_dump_json() + self._environment.expand(f"{config.name} {config.base_url}")
        if key not in self._embedders:
            self._embedders[key] = Embedder(config, self._environment, warn)
        return self._embedders[key], self._vectors

    async def _memories(self, spec: Spec, scope: str | None) -> Corpus:
        async def texts(ids: Sequence[int]) -> dict[Any, str]:
            return {it["id"]: " ".join([it["content"], *it["tags"]]) for it in await self._store.memory.entries(ids)}

        return Corpus(("memories", spec.name, scope), "memory", await self._store.memory.ids(spec.name, scope), texts)

    async def _pages_of(self, spec: Spec) -> IndexedPages:
        cases = self._cases_of_callers(spec.name)
        left_out = [page.path for page in spec.pages if page.path in cases] if cases else []
        pages = [page for page in spec.pages if page.path not in cases] if left_out else spec.pages
        return await self._page_thread.run(self._pages.indexed, " ".join([*spec.folder_digests, *left_out]), pages)

    def _warn_of_cases(self, spec: Spec) -> None:
        cases = {path for path in self._cases_of_callers(spec.name) if (spec.name, path) not in self._warned}
        for path in (page.path for page in spec.pages if page.path in cases) if cases else ():
            self._warned.add((spec.name, path))
            why = f"{path} has the cases of an agent that asks {spec.name}, so it is left out of the knowledge"
            self._events.publish(Event(spec.name, "warning", why))

    def _in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def quietly() -> None:
            with contextlib.suppress(Unavailable):  # The database is away, and the next search tries again.
                await work

        task = self._tasks.start(quietly())
        task.add_done_callback(lambda _: work.close())
        return task

    def _report(self, agent: str, what: str, done: int, total: int) -> None:
        data = {"done": done, "total": total}
        self._events.publish(Event(agent, "indexing", f"{done:,} of {total:,} {what}", data=data))


def _page_corpus(spec: Spec, pages: IndexedPages) -> Corpus:
    async def texts(keys: Sequence[str]) -> dict[Any, str]:
        return {key: text_of(pages.passages[key]) for key in keys}

    return Corpus(("pages", spec.name), "page", pages.keys, texts)
