"""Calls a provider's model with the same deadline, retry policy and errors, whichever client it has."""

import asyncio
import logging
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from agentsd.errors import ProviderError
from agentsd.models.abilities import Abilities
from agentsd.models.answers import to_answer
from agentsd.models.base import Answer, OnText, Prompt
from agentsd.models.clients.callbacks import has_listeners
from agentsd.models.clients.interface import Client, Completion
from agentsd.models.failures.failure import Failure
from agentsd.models.failures.negotiation import Negotiation, Refusals
from agentsd.models.failures.refused_parts import refused_sampling
from agentsd.models.http.fast_path import fast_path
from agentsd.models.http.image_upload import sendable
from agentsd.models.prices import Tariffs, priced
from agentsd.models.request import Request, prepare
from agentsd.models.think_tags import AnswerStream, lacks_opening_tag

log = logging.getLogger(__name__)
FIRST_BACKOFF_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 8
_LONGEST_WAIT_SECONDS = 60  # If a provider asks for more, the caller is told at once.
_REFUSALS_KEPT = 10_000
_ABOUT_ATTACHMENTS = re.compile(r"signature|thinking.{0,10}block|encrypted.content|Item (?:with id )?'\w+'", re.I)


@dataclass(eq=False)
class ProviderModel:
    """A provider's model: its client, with a timeout and retries around each call."""

    name: str
    client: Client  # replaced by one that has adapted to a refusal, once that one has got an answer
    origin: str  # stands for the name and the address, in what is stored
    timeout: float
    max_retries: int
    scrub: Callable[[str], str]
    abilities: Abilities
    tariffs: Tariffs
    context_tokens: int | None = None
    max_tools: int | None = None
    streams_images: bool = False  # Its requests are sent `with_images_streamed`.
    sampling: frozenset[str] = frozenset()  # the sampling parameters that its settings give
    _refusals: Refusals = field(default_factory=lambda: Refusals(_REFUSALS_KEPT), init=False, repr=False)

    def __post_init__(self) -> None:
        self.is_priced = self.tariffs.asked is not None
        self._template_opens_tag = False  # as the last whole reply showed

    def left_out(self) -> list[str]:
        """The sampling parameters that are set, and that the model does not take."""
        return sorted(self.sampling - self.client.sampling)

    async def ask(self, prompt: Prompt, on_text: OnText | None) -> Answer:
        """Calls the model, and streams to `on_text` if there is one. Raises `ProviderError`."""
        async with sendable(prompt, streams_images=self.streams_images) as ready:
            deadline = asyncio.get_running_loop().time() + self.timeout
            try:
                async with asyncio.timeout_at(deadline):
                    return await self._ask_until(deadline, ready, on_text)
            except TimeoutError:
                raise ProviderError(f"{self.name} did not answer within {self.timeout:g} seconds", 504) from None

    async def _ask_until(self, deadline: float, prompt: Prompt, on_text: OnText | None) -> Answer:
        """Tries again for as long as no word has been passed on and another try may do better."""
        first = client = self.client
        attach = True
        retries = 0
        negotiation = Negotiation(prompt, self.abilities, self._refusals)
        while True:
            request = prepare(
                negotiation.prompt,
                self.origin,
                attach=attach,
                own_ids=client.takes_own_ids,
                images_in_results=client.takes_images_in_results,
            )
            stream = AnswerStream(on_text, may_begin_inside=self._template_opens_tag) if on_text else None
            try:
                completion = await _complete(client, request, stream)
                answer = to_answer(completion, request, self.origin, fresh=not attach)
            except Exception as error:  # noqa: BLE001 - every provider's package has errors of its own
                failure = Failure.of(error)
            else:
                if stream:
                    stream.flush()
                if answer.message.finish == "stop":
                    self._template_opens_tag = lacks_opening_tag(completion.text)
                if client is not first:
                    self._adopt(client)
                negotiation.remember()
                return priced(answer, negotiation.prompt, self.tariffs, completion.model)

            if stream and stream.has_spoken:
                raise failure.as_error(self.name, self.scrub, may_shrink=False)
            if failure.is_overflow:
                if not negotiation.concede(failure):
                    break
            elif adapted := client.adapted(failure.text):
                client = adapted
            elif refused := refused_sampling(failure, client.sampling):
                client = client.without([refused])
            elif request.attachments and _ABOUT_ATTACHMENTS.search(failure.text):
                attach = False  # They have expired, or were made under another account's key.
            elif negotiation.concede(failure):
                continue
            elif (seconds := self._wait_before_retry(failure, retries, deadline)) is not None:
                retries += 1
                await asyncio.sleep(seconds)
            else:
                break
        raise failure.as_error(self.name, self.scrub)

    def _adopt(self, client: Client) -> None:
        for name in sorted(self.client.sampling - client.sampling):
            log.warning("%s has refused %s, which is left out from now on", self.name, name)
        self.client = client

    def _wait_before_retry(self, failure: Failure, retries: int, deadline: float) -> float | None:
        """The seconds to wait before a retry, or None if there is to be none."""
        if not failure.is_retryable or retries >= self.max_retries:
            return None
        backoff = min(FIRST_BACKOFF_SECONDS * 2**retries, _LONGEST_BACKOFF_SECONDS) * random.uniform(0.75, 1)
        seconds: float = failure.retry_after or backoff
        left = deadline - asyncio.get_running_loop().time()
        return seconds if seconds <= min(left, _LONGEST_WAIT_SECONDS) else None


async def _complete(client: Client, request: Request, stream: AnswerStream | None) -> Completion:
    if stream is None:
        return await client.complete(request, None)
    if has_listeners():  # They are told of each piece by the client, which must then see each.
        return await client.complete(request, stream.feed)
    with fast_path(stream.feed) as on_text:
        return await client.complete(request, on_text)
