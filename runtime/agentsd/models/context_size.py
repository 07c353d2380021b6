"""Keeps each prompt within a model's context, and learns the context's size from the provider's refusals."""

import contextlib
import logging
from collections.abc import Hashable
from dataclasses import replace

from cachetools import LRUCache, TTLCache

from agentsd.config.schema import ModelConfig
from agentsd.conversation.image import IMAGE_TOKENS
from agentsd.conversation.message import Message
from agentsd.errors import ContextOverflow, ProviderError
from agentsd.models.base import Answer, Model, OnText, Prompt
from agentsd.models.failures.failure import UnexplainedRefusal
from agentsd.models.window import fitted

log = logging.getLogger(__name__)
_SHRINK = 0.7  # after a refusal that does not say by how much the prompt was too large
_MARGIN = 0.9  # after one that does
_ANSWER_TOKENS = 4096  # kept free for the answer, or a quarter of a small context, unless `max_tokens` says
_CONVERSATIONS = 10_000
_GUESSES = (1 / 2, 1 / 4, 1 / 16, 0)  # how much to keep of what can go, in the tries after an unexplained refusal
_FITS_ANY_CONTEXT = 1000  # tokens
_GUESS_SECONDS = 600


class SizedModel:
    """Wraps a model, and shortens each prompt to fit its context."""

    def __init__(self, model: Model, config: ModelConfig) -> None:
        self._model = model
        self._config = config
        self.name = model.name
        self.max_tools = model.max_tools
        self.is_priced = model.is_priced
        self.context_tokens = config.context_tokens or model.context_tokens
        # Sizes that were accepted after a refusal, in our own count. One conversation's dense text, such as base64,
        # must not shrink the others' windows, so the model's is used only where the provider gives no figure.
        self._room_by_conversation: LRUCache[Hashable, int] = LRUCache(_CONVERSATIONS)
        self._room: int | None = None
        # A refusal may have had another cause, so a guess holds for one conversation and for a while.
        self._guessed_room: TTLCache[Hashable, int] = TTLCache(_CONVERSATIONS, _GUESS_SECONDS)

    def left_out(self) -> list[str]:
        """The sampling parameters that are set, and that the model does not take."""
        return self._model.left_out()

    async def ask(self, prompt: Prompt, on_text: OnText | None) -> Answer:
        """Calls the model, and shrinks a prompt that is refused as too large. Raises `ContextOverflow` if it can't."""
        room = self._known_room(prompt)
        sent = prompt if room is None else fitted(prompt, room)
        if self._config.context_tokens and sent.tokens > self._config.context_tokens:
            raise self._too_large(sent)  # Some servers would cut it in silence.
        refusal: ContextOverflow | None = None
        while True:
            try:
                answer = await self._model.ask(_with_summary(sent), on_text)
                break
            except ContextOverflow as error:
                refusal, refused = error, sent
            except UnexplainedRefusal as error:
                sent, answer = await self._ask_with_less(sent, on_text, error)
                refusal = None
                break
            room = self._room_after(refusal, refused)
            sent = fitted(prompt, room)
            if sent.tokens >= refused.tokens:
                raise self._too_large(sent)
        if refusal and room:
            self._remember(prompt, max(room, sent.tokens), refusal)
        return replace(answer, message=replace(answer.message, model=self.name), window_front=sent.messages[0].seq)

    async def _ask_with_less(
        self, refused: Prompt, on_text: OnText | None, refusal: UnexplainedRefusal
    ) -> tuple[Prompt, Answer]:
        """Tries ever smaller windows, and returns the one that is answered. If none is, raises the refusal."""
        whole, least = refused.tokens, fitted(refused, 0).tokens
        tried = whole
        # The call has been tried without its images already.
        text = whole - IMAGE_TOKENS * sum(len(message.images) for message in refused.messages)
        for share in _GUESSES if text > _FITS_ANY_CONTEXT else ():
            room = least + int((whole - least) * share)
            smaller = fitted(refused, room)
            if smaller.tokens >= tried:
                continue
            tried = smaller.tokens
            with contextlib.suppress(UnexplainedRefusal, ContextOverflow):
                answer = await self._model.ask(_with_summary(smaller), on_text)
                log.warning("%s; it took a window of about %d tokens in the place of %d", refusal, tried, whole)
                if refused.key is not None:
                    self._guessed_room[refused.key] = room
                return smaller, answer
        raise ProviderError(str(refusal), refusal.status)

    def _known_room(self, prompt: Prompt) -> int | None:
        by_size = self.context_tokens and self._room_in(self.context_tokens)
        learnt = (self._room, self._room_by_conversation.get(prompt.key), self._guessed_room.get(prompt.key))
        return min(filter(None, [by_size, *learnt]), default=None)

    def _room_in(self, context_tokens: int) -> int:
        for_answer = self._config.max_tokens or min(_ANSWER_TOKENS, context_tokens // 4)
        return max(context_tokens - for_answer, context_tokens // 4)

    def _room_after(self, refusal: ContextOverflow, refused: Prompt) -> int:
        if refusal.limit is None:
            return int(refused.tokens * _SHRINK)
        self.context_tokens = min(refusal.limit, self.context_tokens or refusal.limit)
        room = self._room_in(refusal.limit)
        if refusal.counted and refusal.counted > room:
            return int(refused.tokens * room / refusal.counted * _MARGIN)
        return min(room, int(refused.tokens * _SHRINK))

    def _remember(self, prompt: Prompt, room: int, refusal: ContextOverflow) -> None:
        if refusal.limit is None and self._known_room(replace(prompt, key=None)) is None:
            self._room = room
        elif prompt.key is not None:
            self._room_by_conversation[prompt.key] = room

    def _too_large(self, smallest: Prompt) -> ContextOverflow:
        fixed = replace(smallest, messages=()).tokens
        what = "the instructions and tools are" if fixed > smallest.tokens / 2 else "this turn is"
        size = f" of {self.context_tokens:,} tokens" if self.context_tokens else ""
        return ContextOverflow(
            f"{what} too large for the context{size} of {self.name}: with no earlier message, the prompt is about "
            f"{smallest.tokens:,} tokens",
            self.context_tokens,
        )


def _with_summary(prompt: Prompt) -> Prompt:
    if not prompt.summary:
        return prompt
    return replace(prompt, messages=[Message("user", prompt.summary), *prompt.messages], summary="")
