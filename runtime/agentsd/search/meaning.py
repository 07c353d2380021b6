"""Keeps each corpus's vectors, and joins their ranking with that by words."""

import asyncio
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from cachetools import LRUCache

from agentsd.search.corpus import Corpus
from agentsd.search.embedders import Embedder
from agentsd.store.vectors import Vectors
from agentsd.util.threads import in_thread

_BATCH, _LOADED_BATCH = 32, 2000
_CACHED_VECTORS = 250_000
_UNRELATED = 0.15  # a cosine below which a text without any of the words is no match
_REPORT_EVERY = 1024


@dataclass(eq=False)
class _Matrix:
    """The vectors of a corpus, a row each. It only grows."""

    rows: dict[Any, int] = field(default_factory=dict)
    vectors: Any = None
    refused: set[Any] = field(default_factory=set)  # They are found by words, and tried again after a restart.
    filling: asyncio.Lock = field(default_factory=asyncio.Lock)

    def lacks(self, key: Any) -> bool:
        return key not in self.rows and key not in self.refused

    def add(self, new: Mapping[Any, bytes]) -> None:
        for key, data in new.items():
            vector = np.frombuffer(data, np.float32)
            if self.vectors is None or len(self.rows) == len(self.vectors):
                self.vectors = np.resize(
                    vector if self.vectors is None else self.vectors, (2 * len(self.rows) + 1, len(vector))
                )
            self.vectors[len(self.rows)] = vector
            self.rows.setdefault(key, len(self.rows))


class VectorIndex:
    """Embeds what is new, and ranks."""

    def __init__(self, stored: Vectors) -> None:
        self._stored = stored
        self._matrices: LRUCache[Hashable, _Matrix] = LRUCache(
            _CACHED_VECTORS, lambda it: min(len(it.rows) + 10, _CACHED_VECTORS)
        )

    def forget(self, is_gone: Callable[[Any], bool]) -> None:
        """Drops from memory the corpora whose names are gone."""
        for key in [key for key in self._matrices if is_gone(key[1])]:  # type: ignore[index]
            del self._matrices[key]

    def is_filling(self, embedder: Embedder, corpus: Corpus) -> bool:
        """True while `fill` is at work on it."""
        return self._matrix(embedder, corpus).filling.locked()

    async def fill(self, embedder: Embedder, corpus: Corpus, report: Callable[[int, int], None]) -> None:
        """Loads or makes the vectors that a corpus lacks, the newest first, until the model fails."""
        matrix = self._matrix(embedder, corpus)
        async with matrix.filling:
            missing = [key for key in reversed(corpus.keys) if matrix.lacks(key)]
            for keys in _batches(missing, _LOADED_BATCH):
                known = await self._stored.load(embedder.name, corpus.stored_as, keys)
                matrix.add({key: known[str(key)] for key in keys if str(key) in known})
            missing = [key for key in missing if key not in matrix.rows]
            for number, keys in enumerate(_batches(missing, _BATCH)):
                if len(missing) > _REPORT_EVERY and number * _BATCH % _REPORT_EVERY == 0:
                    report(number * _BATCH, len(missing))
                if texts := await corpus.texts(keys):
                    if (made := await embedder.embed([*texts.values()], patient=True)) is None:
                        break
                    new = {key: vector.tobytes() for key, vector in zip(texts, made, strict=True) if vector.any()}
                    matrix.refused |= texts.keys() - new.keys()
                    if new:
                        await self._stored.put(embedder.name, corpus.stored_as, new)
                    matrix.add(new)
            else:
                if len(missing) > _REPORT_EVERY:
                    report(len(missing), len(missing))
        self._matrices[embedder.name, corpus.name] = matrix  # Its size is counted anew.

    def lacking(self, embedder: Embedder, corpus: Corpus) -> int:
        """How many of a corpus's vectors are not in memory."""
        return sum(map(self._matrix(embedder, corpus).lacks, corpus.keys))

    async def ranked(
        self, embedder: Embedder, corpus: Corpus, query: Any, by_words: Mapping[Any, float], limit: int
    ) -> list[Any]:
        """The best keys for a query's vector and its scores by words."""
        matrix = self._matrix(embedder, corpus)
        return await in_thread(_joined, corpus.keys, matrix.rows.copy(), matrix.vectors, query, by_words, limit)

    def _matrix(self, embedder: Embedder, corpus: Corpus) -> _Matrix:
        return self._matrices.setdefault((embedder.name, corpus.name), _Matrix())


def _joined(
    keys: Sequence[Any], rows: Mapping[Any, int], vectors: Any, query: Any, by_words: Mapping[Any, float], limit: int
) -> list[Any]:
    """Adds each text's leads by words and by meaning. Joining ranks would forget by how much the best match leads."""
    words, meaning = np.array([by_words.get(key, 0) for key in keys], np.float64), np.zeros(len(keys))
    places, is_match = np.array([rows.get(key, -1) for key in keys]), words > 0
    is_known = places >= 0
    if is_known.any() and vectors.shape[1] == len(query):
        cosines, centred = _cosines(vectors[: len(rows)], places[is_known], query)
        is_match[is_known] |= cosines >= _UNRELATED
        meaning[is_known] = _leads(centred)
    # A model makes little of an id or a rare name, so it can't count against a text that has the words.
    scores = _leads(words) + np.where(words > 0, np.maximum(meaning, 0), meaning)
    return [keys[at] for at in np.argsort(np.where(is_match, -scores, np.inf))[:limit] if is_match[at]]


def _cosines(vectors: Any, places: Any, query: Any) -> tuple[Any, Any]:
    """Some rows' cosines with a query: as they are, and, up to a factor, as seen from the mean of those rows.

    The mean is what all the texts share. Left in, it brings up the blandest of them for any query.
    """
    shares = (np.bincount(places, minlength=len(vectors)) / len(places)).astype(np.float32)
    mean = np.einsum("i,ij->j", shares, vectors)
    with_query, with_mean = (np.einsum("ij,j->i", vectors, each)[places] for each in (query, mean))
    distances = np.sqrt(np.maximum(1 - 2 * with_mean + mean @ mean, 1e-4))
    return with_query, (with_query - with_mean - mean @ query + mean @ mean) / distances


def _leads(scores: Any) -> Any:
    """Scores on a scale where the mean is 0 and the best is 1.

    As z-scores, those by words would outweigh the others: most are 0, so their deviation is small.
    """
    return (scores - scores.mean()) / max(scores.max() - scores.mean(), 1e-9)


def _batches(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
