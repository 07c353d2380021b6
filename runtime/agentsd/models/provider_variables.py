"""The variables that a model reads, whether or not its settings name them."""

from agentsd.config.schema import ModelConfig
from agentsd.config.variables import Environment, is_credential_name, names_in

_KEY_VARIABLES = {"google_genai": ("GOOGLE_API_KEY", "GEMINI_API_KEY"), "mistralai": ("MISTRAL_API_KEY",)}
_PREFIXES = {"bedrock": "AWS"}  # where a provider's variables do not begin with its name


def key_variables(provider: str) -> tuple[str, ...]:
    """The variables in which a provider's key is looked for, in order."""
    return (*_KEY_VARIABLES.get(provider, ()), f"{provider.upper()}_API_KEY")


def model_values(config: ModelConfig, environment: Environment) -> dict[str, str | None]:
    """The present values that a model is made with: those that its settings name, and its provider's own."""
    provider = environment.expand(config.name).strip().partition(":")[0]
    family = provider.partition("_")[0]
    prefix, has_key = f"{_PREFIXES.get(family, family.upper())}_", bool(environment.expand(config.api_key or ""))
    own = [*key_variables(provider), *(name for name in environment.variables if name.startswith(prefix))]
    unnamed = [name for name in own if not (has_key and is_credential_name(name))]
    return {name: environment.value(name) for name in (*names_in(config.connection_settings()), *unnamed)}
