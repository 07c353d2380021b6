"""Faults in a `model` setting that show without a provider, so that `check` imports none."""

from agentsd.errors import FieldError


def check_model_name(name: str) -> None:
    """Raises `FieldError` unless the name is `echo` or has a provider."""
    provider, _, model = name.partition(":")
    if name != "echo" and not (provider and model):
        raise FieldError(("model", "name"), f"model: '{name}' needs a provider, as in 'openai:{provider or model}'")


def in_fallback(index: int, error: FieldError) -> FieldError:
    """An error about `model`, made to point at one of its fallbacks."""
    message = f"model.fallbacks{str(error).removeprefix('model')}"
    return FieldError(("model", "fallbacks", index, *error.path[1:]), message)
