"""Each hosted model that the project names as an example is current, by its provider's installed packages."""

import inspect
import re
import typing
from importlib import import_module
from pathlib import Path

import pytest
from openai.types.shared import chat_model

from agentsd.models.prices import find_tariff

ROOT = Path(__file__).parents[1]
PROVIDERS = {
    "gpt": "openai",
    "claude": "anthropic",
    "gemini": "google_genai",
    "deepseek": "deepseek",
    "mistral": "mistralai",
}
# The family tells whose model it is, since `openai:` also reaches other providers and local servers.
MODEL = re.compile(rf"\b\w+:(({'|'.join(PROVIDERS)})-[\w.-]*\w)")


def named_models():
    folders = [ROOT / name for name in ("docs", "agents.d", "deploy", "runtime")]
    files = [ROOT / "README.md", *(file for folder in folders for file in folder.rglob("*"))]
    texts = [file.read_text() for file in files if file.suffix in (".md", ".py", ".yaml", ".yml")]
    return {(PROVIDERS[family], name) for text in texts for name, family in MODEL.findall(text)}


def is_current(provider, name):
    profile = import_module(f"langchain_{provider}.data._profiles")._PROFILES.get(name)
    if profile is None or "status" in profile:  # "deprecated", or "beta"
        return False
    if provider == "openai":
        retired = inspect.getsource(chat_model).partition("Deprecated values")[2]
        return name in typing.get_args(chat_model.ChatModel) and f'"{name}"' not in retired
    if provider == "anthropic":
        return name not in import_module("anthropic._data.deprecated_models").DEPRECATED_MODELS
    if provider == "google_genai":
        return f'"{name}"' in inspect.getsource(import_module("google.genai._gaos.types.interactions.model"))
    return True


def test_the_recommended_models_are_current_and_have_a_price():
    models = named_models()
    assert {provider for provider, _ in models} == set(PROVIDERS.values())
    assert [model for model in models if not is_current(*model)] == []
    assert [model for model in models if not find_tariff(":".join(model), None, None)] == []


@pytest.mark.parametrize(
    "model", ["openai:gpt-5-mini", "openai:gpt-4o", "anthropic:claude-opus-4-5", "google_genai:gemini-3-pro-preview"]
)
def test_a_retired_model_would_be_noticed(model):
    assert MODEL.fullmatch(model) and not is_current(*model.split(":"))
