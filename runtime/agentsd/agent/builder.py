"""The pipeline's build stage: from a spec to a model and tools."""

import asyncio
from importlib import import_module

from agentsd.agent.model import Model
from agentsd.agent.models import Keyless, MissingKey, Models
from agentsd.agent.revision import Kit
from agentsd.config.schema import ProcessConfig
from agentsd.config.spec import Spec
from agentsd.config.variables import Environment
from agentsd.errors import FieldError
from agentsd.settings import Settings
from agentsd.threads import in_own_thread
from agentsd.tools.tool import Tool


class Builder:
    def __init__(self, settings: Settings, environment: Environment, *, require_key: bool) -> None:
        self._settings, self._environment, self._require_key = settings, environment, require_key
        self._models = Models(environment, settings.model_timeout)

    async def open(self) -> None:
        await in_own_thread(lambda: import_module("agentsd.agent.graph"))

    async def close(self) -> None:
        await self._models.close()

    async def build(self, spec: Spec) -> Kit:
        """Raises `FieldError`."""
        config = spec.config
        for setting in config.connection_settings():
            if unset := self._environment.unset(setting.text):
                raise setting.error(f"the variable {unset[0]} is not set; set it and restart")
        model = await in_own_thread(lambda: self._model(config))
        return Kit(model, {name: await self._tool(name, config) for name in config.tools})

    def _model(self, config: ProcessConfig) -> Model:
        try:
            return self._models.build(config.model_settings)
        except MissingKey as error:
            if self._require_key:
                raise
            return Keyless(self._environment.expand(config.model_settings.name), str(error))

    async def _tool(self, name: str, config: ProcessConfig) -> Tool:
        def load() -> Tool:
            from agentsd.tools.imported import import_tool

            return import_tool(name, config.tools[name])

        try:
            async with asyncio.timeout(self._settings.tool_timeout):
                return await in_own_thread(load)
        except TimeoutError:
            raise FieldError(("tools", name), f"tools.{name}: importing it did not finish in time") from None
