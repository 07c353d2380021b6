"""Faults in a `model` setting that show without a provider, so that `check` imports none."""

from collections.abc import Iterator

from agentsd.config.schema import ModelConfig
from agentsd.config.variables import Environment
from agentsd.errors import FieldError
from agentsd.util.text import did_you_mean

# These are checked without importing LangChain, which takes a second.
_USUAL_PROVIDERS = (
    *("openai", "azure_openai", "anthropic", "google_genai"),
    *("deepseek", "mistralai", "openrouter", "ollama"),
)


def check_model_name(name: str) -> None:
    """Raises `FieldError` unless the name is `echo` or has a provider that exists."""
    provider, _, model = name.partition(":")
    if name != "echo" and not (provider and model):
        raise FieldError(("model", "name"), f"model: '{name}' needs a provider, as in 'openai:{provider or model}'")
    if name != "echo" and provider not in _USUAL_PROVIDERS:
        from langchain.chat_models.base import _BUILTIN_PROVIDERS as known  # LangChain has no public list.

        if provider.replace("-", "_").lower() not in known:
            advice = did_you_mean(provider, known) or f"; the usual ones are {', '.join(_USUAL_PROVIDERS)}"
            raise FieldError(("model", "name"), f"model: there is no provider '{provider}'{advice}")


def name_faults(model: ModelConfig, environment: Environment) -> Iterator[FieldError]:
    """What is wrong with the names of a model and its fallbacks, as far as their variables are set."""
    for index, each in enumerate([model, *model.fallback_settings], -1):
        try:
            if not environment.unset(each.name):
                check_model_name(environment.expand(each.name).strip())
        except FieldError as error:
            yield error if each is model else in_fallback(index, error)


def under_key(key: str, error: FieldError) -> FieldError:
    """An error about `model`, made to point at another key that takes a model."""
    return FieldError((key, *error.path[1:]), key + str(error).removeprefix("model"))


def in_fallback(index: int, error: FieldError) -> FieldError:
    """An error about `model`, made to point at one of its fallbacks."""
    message = f"model.fallbacks{str(error).removeprefix('model')}"
    return FieldError(("model", "fallbacks", index, *error.path[1:]), message)
