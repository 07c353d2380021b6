"""`Subject`: a revision that runs cases, with a digest of all that can change its results."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

from agentsd.checks.side_revisions import stand_in
from agentsd.config.overlay import digest
from agentsd.config.schema import ModelConfig
from agentsd.config.sides.credentials import public_model
from agentsd.config.sides.units import RULES
from agentsd.config.spec import Spec
from agentsd.config.variables import Environment, is_credential_name, names_in
from agentsd.meta_tools.caller import AgentServices
from agentsd.models.provider_variables import model_values
from agentsd.registry.handle import AgentHandle

# No rehearsal can tell these apart. The judge is in the key of each case that has a rubric.
_IDLE_RULES = (
    *("description", "extends", "environments", "rollout", "triggers", "health", "budget"),
    *("checks", "gate", "evals", "judge_model"),
)
_OF_MODELS = ("_MODEL", "_BASE_URL", "_API_BASE", "_ENDPOINT")
_FILE_NAME = re.compile(r"""["']([\w./-]{1,200}\.\w{1,8})["']""")
_SETTINGS = (
    *("max_model_calls", "max_tool_result_chars", "max_graph_state_bytes", "tool_timeout", "code_timeout"),
    *("max_code_memory_bytes", "max_code_output_chars"),
)


@dataclass(frozen=True)
class Subject:
    """A built revision. Its fallbacks are left out: what they answer during an outage says nothing about it."""

    handle: AgentHandle
    fingerprint: str
    turn: str | None = None  # in which the agent wrote it

    @classmethod
    def of(
        cls, handle: AgentHandle, services: AgentServices, environment: Environment, turn: str | None = None
    ) -> "Subject":
        """The subject for what a stand-in serves. Blocks."""
        revision = handle.serving()
        spec, resources, config = revision.spec, revision.resources, revision.config
        rules = {key: it for key, it in config.written().items() if key in RULES and key not in _IDLE_RULES}
        sections = ("graph_context", "mcp_servers", "tools", "openapi")
        named = names_in(it for it in config.connection_settings() if it.path[0] in sections)
        variables = {*named, *_read_by_python(spec, environment)}
        fingerprint = [
            _release(),
            spec.behaviour_digest,
            rules,
            config.budget and config.budget.max_tool_calls_per_run,
            model_fingerprint(config.model_settings, environment),
            {name: environment.value(name) for name in variables if not is_credential_name(name)},
            [*_data_files(spec, services.settings.agents_dir)],
            [[tool.name, tool.description, tool.parameters] for tool in resources.tools.values()],
            resources.toolbox.instructions,
            services.store.context(spec.name).shown(),
            [getattr(services.settings, name) for name in _SETTINGS],
        ]
        alone = replace(resources, model=resources.model.without_fallbacks())
        return cls(stand_in(spec, revision.commit, alone), digest(fingerprint), turn)


def model_fingerprint(model: ModelConfig, environment: Environment) -> str:
    """Equal for models of the same name, address and settings, whatever their keys."""
    credentials = names_in(each for each in model.connection_settings() if each.credential)
    values = model_values(model, environment).items()
    public = {name: value for name, value in values if not (is_credential_name(name) or name in credentials)}
    return digest([public_model(model), public])


def _read_by_python(spec: Spec, environment: Environment) -> Iterator[str]:
    """The variables that its Python names, and those from which a graph's own model may take its address."""
    for name in environment.variables if spec.python else ():
        is_named = any(f"{quote}{name}{quote}" in source for source in spec.python_sources.values() for quote in "'\"")
        if is_named or (name.endswith(_OF_MODELS) and not name.startswith("AGENTSD_")):
            yield name


def _data_files(spec: Spec, directory: Path) -> Iterator[tuple[str, int, int]]:
    """The size and time of each file that its Python names. Every revision reads such a file as it is today."""
    for path, source in spec.python_sources.items():
        for name in sorted(set(_FILE_NAME.findall(source))):
            for file in (directory / path).parent / name, directory / name:
                with contextlib.suppress(OSError):
                    found = file.stat()
                    yield name, found.st_size, found.st_mtime_ns


@cache
def _release() -> str:
    return version("agentsd")
