"""A model behind an OpenAI-compatible `/embeddings`. Its server's limits are found from what it refuses.

They differ widely: Gemini takes 100 texts at once and DashScope 10, Mistral limits the tokens of a request, and
llama.cpp answers 500 to a text of over 512 tokens. Few say so in a form that a program could read.
"""

import asyncio
import re
from collections.abc import Mapping, Sequence
from typing import Any

from openai import APIStatusError

Vector = list[float]

_LONGEST_CHARS, _SHORTEST_CHARS = 4000, 100
_REFUSALS = (400, 413, 422, 500)
_AFTER_A_REFUSED_TEXT = 4  # texts in a request, since long texts come together
_HARMLESS = "hello"


class RemoteEmbedder:
    """Splits a batch that is refused, shortens a text that is, and gives up on that text alone."""

    def __init__(self, client: Any, model: str, options: Mapping[str, Any]) -> None:
        self.client = client
        self._model = model
        self._options = options
        self._format = {"encoding_format": "float"}  # Without it the SDK asks for base64, which not all servers have.

    async def embed(self, texts: Sequence[str], seconds: float) -> list[Vector]:
        """A vector for each text, of zeros for one that is refused. Each request has so many `seconds`."""
        given = [text[:_LONGEST_CHARS].strip() or "-" for text in texts]  # Providers refuse an empty text.
        found: list[Vector] = []
        zeros: Vector = []
        size = len(given)
        while batch := given[len(found) : len(found) + size]:
            if vectors := await self._unless_refused(batch, seconds):
                found += vectors
                continue
            # If this is refused too, the fault is not in the texts, and the model is down.
            if not zeros or len(batch) == 1:
                zeros = [0.0] * len((await self._ask([_HARMLESS], seconds))[0])
            if len(batch) > 1:
                size = (len(batch) + 1) // 2
            else:
                found.append(await self._as_much_as_is_taken(batch[0], seconds) or zeros)
                size = min(_AFTER_A_REFUSED_TEXT, len(given))
        return found

    async def _as_much_as_is_taken(self, text: str, seconds: float) -> Vector | None:
        """Tries the whole text once more, since a 500 may be a passing fault, and then ever shorter halves."""
        while not (vectors := await self._unless_refused([text], seconds)):
            if len(text := text[: len(text) // 2]) < _SHORTEST_CHARS:
                return None
        return vectors[0]

    async def _unless_refused(self, texts: list[str], seconds: float) -> list[Vector] | None:
        asks_for_floats = bool(self._format)
        try:
            vectors = await self._ask(texts, seconds)
        except APIStatusError as error:
            if error.status_code not in _REFUSALS:
                raise
            if asks_for_floats and re.search("encoding_format.*base64", error.response.text):  # as Voyage says
                self._format = {}
                return await self._unless_refused(texts, seconds)
            return None
        return vectors if len(vectors) == len(texts) else None

    async def _ask(self, texts: list[str], seconds: float) -> list[Vector]:
        async with asyncio.timeout(seconds):
            answer = await self.client.embeddings.create(
                model=self._model, input=texts, extra_body=self._options, **self._format
            )
        # Gemini leaves out an index of 0.
        return [each.embedding for each in sorted(answer.data, key=lambda each: each.index or 0)]
