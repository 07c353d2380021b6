"""Builds a model from a `model` setting. Equal settings and keys share one, and all share one HTTP client."""

import contextlib
import threading
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from agentsd.config.overlay import digest
from agentsd.config.schema import ModelConfig
from agentsd.config.variables import Environment
from agentsd.errors import FieldError, ProviderError
from agentsd.models.abilities import known_abilities
from agentsd.models.base import Answer, Model, OnText, Prompt
from agentsd.models.echo import Echo
from agentsd.models.names import check_model_name
from agentsd.models.prices import Tariffs
from agentsd.models.provider_variables import key_variables, model_values
from agentsd.util.garbage import importing
from agentsd.util.text import one_line

if TYPE_CHECKING:
    from agentsd.models.clients.integrations import HttpClients


@dataclass(eq=False)
class Keyless(Model):
    """A placeholder for a model without an API key, so that a program can still start an agent and change it."""

    name: str
    _problem: str

    async def ask(self, prompt: Prompt, on_text: OnText | None) -> Answer:
        """Raises the error that names the missing key."""
        raise ProviderError(self._problem, 401)


class Models:
    """Builds the models of one runtime."""

    def __init__(self, environment: Environment, default_timeout: float) -> None:
        self._environment = environment
        self._default_timeout = default_timeout
        self._built: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._http: HttpClients | None = None
        self._lock = threading.Lock()

    def build(self, config: ModelConfig) -> Model:
        """The model that these settings name. Blocks, but calls no provider. Raises `FieldError`."""
        name = self._environment.expand(config.name).strip()
        check_model_name(name)
        if name == "echo":
            return Echo()
        with self._lock:
            key = digest([config.model_dump_json(), model_values(config, self._environment)])
            model: Model | None = self._built.get(key)
            if model is None:
                with contextlib.nullcontext() if self._http else importing():  # The first brings the libraries.
                    model = self._connect(name, config)
            self._built[key] = model
            return model

    async def close(self) -> None:
        """Closes the connections to providers."""
        if self._http:
            await self._http.close()

    def _connect(self, name: str, config: ModelConfig) -> Model:
        from agentsd.models.clients.integrations import HttpClients, Setup, integrate
        from agentsd.models.failures.refused_parts import FIXED_WITH_TEMPERATURE, SAMPLING
        from agentsd.models.providers import ProviderModel

        provider, _, model = name.partition(":")
        arguments = self._arguments(config, key_variables(provider))
        try:
            self._http = self._http or HttpClients()  # This refuses a proxy variable that it can't follow.
            integration = integrate(Setup(provider, model, arguments, self._environment.variables, self._http))
            max_retries = 0 if integration.retries_by_itself else int(arguments["max_retries"] or 0)
        except FieldError:
            raise
        except Exception as error:
            message = one_line(self._environment.scrub(f"model: can't use {name}: {error}"), 600)
            raise FieldError(("model", "name"), message) from error
        client, profile = integration.client, integration.chat.profile or {}
        return ProviderModel(
            name=name,
            client=client.without(FIXED_WITH_TEMPERATURE) if profile.get("temperature") is False else client,
            origin=digest([name, integration.address or arguments.get("base_url")]),
            timeout=config.timeout or self._default_timeout,
            max_retries=max_retries,
            scrub=self._environment.scrub,
            abilities=known_abilities(name, integration.host, profile),
            tariffs=Tariffs(name, integration.base_url or arguments.get("base_url"), config.price),
            context_tokens=integration.context_tokens,
            max_tools=integration.max_tools,
            streams_images=integration.streams_images,
            sampling=frozenset(each for each in SAMPLING if arguments.get(each) is not None),
        )

    def _arguments(self, config: ModelConfig, key_variables: tuple[str, ...]) -> dict[str, Any]:
        """The settings that are set, and the options over them, with their variables expanded."""
        expand = self._environment.expand
        usual_key = next(filter(None, map(self._environment.variables.get, key_variables)), "")
        settings = {
            "base_url": expand(config.base_url or ""),
            "api_key": expand(config.api_key or "").strip() or usual_key.strip(),
            "default_headers": {key: expand(value) for key, value in config.headers.items()} or None,
            "temperature": config.temperature,
            "max_tokens": config.max_tokens,
            "max_retries": config.max_retries,
        }
        arguments: dict[str, Any] = {key: value for key, value in settings.items() if value not in (None, "")}
        arguments |= self._environment.expand_within(config.options)
        return arguments
