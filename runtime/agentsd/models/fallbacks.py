"""An agent's model with its fallbacks, which answer in its place while it is down."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

from agentsd.config.schema import ModelConfig
from agentsd.errors import FieldError, ProviderError
from agentsd.models.base import Answer, Model, OnText, Prompt
from agentsd.models.context_size import SizedModel
from agentsd.models.names import in_fallback
from agentsd.util.threads import in_own_thread

log = logging.getLogger(__name__)
_REST_SECONDS = 30
_LONGEST_REST_SECONDS = 600
_UNAVAILABLE = (402, 404, 410)  # The account is empty, or the model is gone.
_BAD_KEY = (400, 401, 403)  # Gemini and xAI answer the first.


@dataclass
class _Relay:
    """Passes a reply's text on. Once it has, no other call may answer in its place."""

    on_text: OnText | None
    has_spoken: bool = False

    def __call__(self, text: str) -> None:
        self.has_spoken = True
        assert self.on_text
        self.on_text(text)


@dataclass
class _Choice:
    """One model of a chain, with its learnt context size and whether it is down."""

    model: SizedModel
    renewed: Callable[[], "_Choice"]  # It blocks, and gives this one unless the model's key has been rotated.
    down_until: float = 0
    error: str = ""  # why it was last down

    @property
    def is_down(self) -> bool:
        """True during the cooldown after an outage."""
        return time.monotonic() < self.down_until

    async def ask(self, prompt: Prompt, on_text: OnText | None) -> Answer:
        """Calls the model. If its key is refused and the files have a newer one, the call is made again with that."""
        pass_on = _Relay(on_text)
        try:
            return await self.model.ask(prompt, on_text and pass_on)
        except ProviderError as error:
            if pass_on.has_spoken or error.status not in _BAD_KEY:
                raise
            try:
                newer = await in_own_thread(self.renewed)
            except FieldError:
                raise error from None
            if newer is self:
                raise
        return await newer.model.ask(prompt, on_text)


class ModelChain:
    """A model and its fallbacks. It asks the first that is not down, and the next if that fails before any output."""

    def __init__(self, choices: Sequence[_Choice]) -> None:
        self._choices = choices
        self.name = choices[0].model.name
        self.context_tokens = choices[0].model.context_tokens

    def without_fallbacks(self) -> "ModelChain":
        """The first model alone."""
        return ModelChain(self._choices[:1])

    def tool_limits(self) -> dict[str, int]:
        """The most tools that each model takes, where that is known."""
        return {choice.model.name: choice.model.max_tools for choice in self._choices if choice.model.max_tools}

    def unpriced(self) -> list[str]:
        """The names of the models whose price is unknown."""
        return [choice.model.name for choice in self._choices if not choice.model.is_priced]

    def down(self) -> dict[str, str]:
        """The models that are in their cooldown, each with the error that began it."""
        return {choice.model.name: choice.error for choice in self._choices if choice.is_down}

    def warnings(self) -> list[str]:
        """Names each setting that is left out, since its model does not take it."""
        models = [choice.model for choice in self._choices]
        return [f"{model.name} takes no {name}, so that is left out" for model in models for name in model.left_out()]

    async def ask(self, prompt: Prompt, on_text: OnText | None) -> Answer:
        """Calls each model until one answers, those that are down last. If all fail, the first's status is used."""
        if len(self._choices) == 1:
            return await self._choices[0].ask(prompt, on_text)
        pass_on = _Relay(on_text)
        errors: list[ProviderError] = []
        for choice in sorted(self._choices, key=lambda choice: choice.is_down):
            try:
                answer = await choice.ask(prompt, on_text and pass_on)
            except ProviderError as error:
                is_down = error.is_outage or error.status in _UNAVAILABLE
                if is_down:
                    _leave_alone(choice, error)
                # The agent's own model has refused this very request, and that is no reason to shop around.
                if pass_on.has_spoken or (choice is self._choices[0] and not is_down):
                    raise
                errors.append(error)
            else:
                choice.down_until = 0
                return answer
        raise ProviderError("; ".join(map(str, errors)), errors[0].status, errors[0].retry_after)


def _leave_alone(choice: _Choice, error: ProviderError) -> None:
    seconds = min(max(error.retry_after or 0, _REST_SECONDS), _LONGEST_REST_SECONDS)
    if not choice.is_down:
        log.warning("%s; it is left alone for %g seconds", error, seconds)
    choice.down_until, choice.error = time.monotonic() + seconds, str(error)


class ModelChains:
    """Builds chains. What is learnt of a model is shared by all agents with equal settings, and outlives a reload."""

    def __init__(self, refresh_keys: Callable[[], None]) -> None:
        self._refresh_keys = refresh_keys
        self._choices: WeakValueDictionary[tuple[str, int], _Choice] = WeakValueDictionary()
        self._lock = threading.Lock()

    def build(self, config: ModelConfig, connect: Callable[[ModelConfig], Model]) -> ModelChain:
        """The chain of a model and its fallbacks, each made by `connect`. Blocks. Raises `FieldError`."""
        choices = [self._choice(config.model_copy(update={"fallbacks": []}), connect)]
        for index, fallback in enumerate(config.fallback_settings):
            try:
                choices.append(self._choice(fallback, connect))
            except FieldError as error:
                raise in_fallback(index, error) from error
        return ModelChain(choices)

    def _choice(self, config: ModelConfig, connect: Callable[[ModelConfig], Model]) -> _Choice:
        model = connect(config)  # the same object for as long as its key is the same
        fresh = _Choice(SizedModel(model, config), partial(self._renewed, config, connect))
        with self._lock:
            return self._choices.setdefault((config.model_dump_json(), id(model)), fresh)

    def _renewed(self, config: ModelConfig, connect: Callable[[ModelConfig], Model]) -> _Choice:
        self._refresh_keys()
        return self._choice(config, connect)
