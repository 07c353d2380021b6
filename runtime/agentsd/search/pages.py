"""The index of knowledge pages. It lies in memory, since git has the pages, and knows each page by its key."""

import contextlib
import itertools
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sqlalchemy import Connection, StaticPool, create_engine, literal_column

from agentsd.config.knowledge import Page, Passage, passages_of
from agentsd.store.text_search.full_text import TOKENIZER, FullTextIndex

_INDEX = FullTextIndex("page_index")
_FOLDERS = 16  # versions of agents' knowledge that stay indexed


@dataclass(frozen=True)
class IndexedPages:
    """One revision's passages, each by its key: its page's key, and its place there.

    It makes no object for a page or a passage, so that a revision with one new page costs little more than that page.
    """

    paths: dict[str, str]  # by the page's key
    passages: dict[str, Passage]

    @cached_property
    def keys(self) -> list[str]:
        """The keys of all its passages."""
        return list(self.passages)

    def path_of(self, key: str) -> str:
        """The page that a passage is on."""
        return self.paths[key.partition(":")[0]]


class _Indexed(NamedTuple):
    passages: dict[str, Passage]  # by key
    ids: list[int]  # in the index
    names: str  # the page's, by which each of its passages is found too


class PageIndex:
    """Indexes the pages that it has not seen. Every method blocks, and is for one thread."""

    def __init__(self) -> None:
        self._pages: dict[str, _Indexed] = {}  # by the page's key
        self._keys: dict[int, str] = {}
        self._ids = itertools.count(1)
        self._folders: OrderedDict[str, IndexedPages] = OrderedDict()  # the last used at the end

    @cached_property
    def _db(self) -> Connection:
        engine = create_engine("sqlite://", poolclass=StaticPool, connect_args={"check_same_thread": False})
        db = engine.connect()
        options = f"content='', tokenize='{TOKENIZER}'"
        db.exec_driver_sql(f"CREATE VIRTUAL TABLE page_index USING fts5(terms, {options})")
        return db

    def indexed(self, version: str, pages: Sequence[Page]) -> IndexedPages:
        """A revision's passages, once they are in the index."""
        if version not in self._folders:
            passages: dict[str, Passage] = {}
            for page in pages:
                passages |= (self._pages.get(page.key) or self._add(page)).passages
            self._folders[version] = IndexedPages({page.key: page.path for page in pages}, passages)
            if len(self._folders) > _FOLDERS:
                self._drop_unused(set(self._folders.popitem(last=False)[1].paths))
        self._folders.move_to_end(version)
        return self._folders[version]

    def scores(self, within: IndexedPages, words: list[str], limit: int) -> dict[str, float]:
        """The best matches among a revision's passages."""
        rows = self._db.execute(_INDEX.matching(self._db, words).order_by(literal_column("rank")))
        with contextlib.closing(rows):
            found = ((self._keys[row.id], row.score) for row in rows if self._keys[row.id] in within.passages)
            return dict(itertools.islice(found, limit))

    def _add(self, page: Page) -> _Indexed:
        found = passages_of(page.text, page.form)
        passages = {f"{page.key}:{place}": passage for place, passage in enumerate(found)}
        keys = {next(self._ids): key for key in passages}
        _INDEX.add(self._db, {id: _terms(page.names, passages[key]) for id, key in keys.items()})
        self._keys |= keys
        self._pages[page.key] = _Indexed(passages, list(keys), page.names)
        return self._pages[page.key]

    def _drop_unused(self, unused: set[str]) -> None:
        for kept in self._folders.values():
            unused = unused.difference(kept.paths)
        for key in unused:
            page = self._pages.pop(key)
            _INDEX.remove(self._db, {id: _terms(page.names, page.passages[self._keys.pop(id)]) for id in page.ids})


def _terms(names: str, passage: Passage) -> str:
    return f"{names}\n{text_of(passage)}"


def text_of(passage: Passage) -> str:
    """A passage as it is searched."""
    return f"{passage.heading}\n{passage.text}".strip()
