"""`JudgeModel`: the model that judges checks and cases. A revision on trial does not judge itself."""

from dataclasses import dataclass

from agentsd.agent.builder import Builder
from agentsd.config.schema import ModelConfig
from agentsd.config.sides.credentials import model_with_credentials_of
from agentsd.config.spec import Spec
from agentsd.errors import FieldError, ProviderError
from agentsd.models.base import Answer, OnText, Prompt
from agentsd.models.fallbacks import ModelChain


@dataclass(eq=False)
class JudgeModel:
    """It is built when first asked, so checks without a rubric need no key for it."""

    settings: ModelConfig
    _builder: Builder
    _advice: str = ""
    _chain: ModelChain | None = None

    def __post_init__(self) -> None:
        self.name = self.settings.name

    @classmethod
    def of(cls, builder: Builder, newest: Spec, stable: Spec | None) -> "JudgeModel":
        """The `judge_model` of the newest files, or else the model of the `stable` ones, unless that is echo."""
        own = newest.base.model_settings
        if newest.base.judge_settings:
            return cls(newest.base.judge_settings, builder)
        if stable is None or builder.is_echo(stable.base.model_settings):
            return cls(own, builder)
        settings = model_with_credentials_of(stable.base.model_settings, own)
        advice = "; the stable revision's model is the judge, unless judge_model names another"
        return cls(settings, builder, advice * (settings != own))

    async def ask(self, prompt: Prompt, on_text: OnText | None) -> Answer:
        """Calls the model. No fallback answers for it, since both sides must have one judge. Raises `ProviderError`."""
        try:
            self._chain = self._chain or (await self._builder.model(self.settings)).without_fallbacks()
            return await self._chain.ask(prompt, on_text)
        except (FieldError, ProviderError) as error:
            raise ProviderError(f"{error}{self._advice}") from None
