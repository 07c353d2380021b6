"""Reads an agent's files into a `Spec`."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from agentsd.config import layout
from agentsd.config.agent_files import AgentFiles, Read, holds_secret
from agentsd.config.cases.reading import read_cases
from agentsd.config.instructions import InstructionPart, editable_among, joined, read_parts, read_prompt
from agentsd.config.json_schema.output_schema import schema_warnings
from agentsd.config.knowledge import read_pages
from agentsd.config.layers import Layers, read_layers
from agentsd.config.openapi import with_operations_as_tools
from agentsd.config.openapi.schemas import schema_problem
from agentsd.config.overlay import Overlay
from agentsd.config.python_files import read_python
from agentsd.config.requirements import read_requirements, requirement_warnings
from agentsd.config.schema import ProcessConfig
from agentsd.config.schema.section import Located, Section, validate
from agentsd.config.schema.tools import BUILT_IN_TOOL_NAMES, delegate_tool
from agentsd.config.skills import read_skills, skill_folders
from agentsd.config.spec import Spec
from agentsd.config.variables import Environment, Setting
from agentsd.config.yaml_text.document import Limits, parse
from agentsd.errors import ConfigError, FieldError
from agentsd.util.text import did_you_mean, one_line


class Loader:
    """Reads and validates agents' files."""

    def __init__(self, limits: Limits, environment: Environment, env: str | None = None) -> None:
        self.limits = limits
        self.environment = environment
        self.env = env  # which of an agent's `environments` applies

    def load(self, name: str, read: Read) -> Spec | None:
        """An agent's spec, or None if it has no base file. Raises `ConfigError`, whose text holds no known secret."""
        try:
            return self._load(name, read)
        except ConfigError as error:
            raise ConfigError(error.file, error.line, one_line(self.environment.scrub(error.message))) from None

    def overlay(self, name: str, data: bytes | None) -> Overlay:
        """Parses an overlay file. Raises `ConfigError`."""
        return Overlay() if data is None else _validated_overlay(layout.overlay_path(name), data, self.limits)

    def environments(self, name: str, read: Read) -> tuple[str, ...]:
        """The environments that an agent's files define. Raises `ConfigError`."""
        files = AgentFiles(name, read, self.limits, self.environment)
        base_path = files.base_path()
        return read_layers(files, base_path, self.limits, None).environments if base_path else ()

    def _load(self, name: str, read: Read) -> Spec | None:
        files = AgentFiles(name, read, self.limits, self.environment)
        if (base_path := files.base_path()) is None:
            return None
        layers = read_layers(files, base_path, self.limits, self.env)
        warnings = list(layers.warnings)
        try:
            written, parts = self._read_config(files, layers)
            python = read_python(files, written)
            requirements = read_requirements(files, written)
            skills = read_skills(files, written, self.limits, warnings)
            pages = read_pages(files, written, warnings)
            cases = read_cases(files, written, self.limits, warnings)
        except FieldError as error:
            raise layers.error(error.path, str(error)) from None
        if written.rollout and len(written.rollout.steps) > 1 and written.rollout.steps[-1] <= 1:
            warnings.append(layers.error(("rollout", "steps"), "rollout.steps: these are percents; write 10 for 10%"))
        warnings += [layers.error(each.path, str(each)) for each in schema_warnings(written.output_schema)]
        if requirements:
            self.environment.learn(setting for _, setting in requirements.settings)
            warnings += requirement_warnings(requirements, written)
        base = written.model_copy(update={"skills": skills}).with_editable_part(editable_among(parts))
        files.refuse_secrets(again=True)
        overlay = self._read_overlay(files)
        self._refuse_hidden_secrets(base, lambda: layers)
        path = layout.overlay_path(name)
        self._refuse_hidden_secrets(overlay, lambda: parse(path, files.read(path) or b"", self.limits))
        return Spec(
            name=name,
            base_path=base_path,
            files=files.stored,
            contents=files.contents,
            pin=files.pin,
            base=base,
            overlay=overlay,
            limits=self.limits,
            layers=layers,
            instruction_parts=tuple(parts),
            skill_folders=tuple(skill_folders(written)),
            python=python,
            pages=pages,
            warnings=tuple(warnings),
            requirements=requirements,
            cases=cases,
        )

    def _read_config(self, files: AgentFiles, layers: Layers) -> tuple[ProcessConfig, list[InstructionPart]]:
        """The validated configuration with its instructions read, and their parts."""
        parts = read_parts(files, layers)
        config = _validated_layers(layers, None if parts is None else joined(parts))
        _check_http_tools(config)
        config = with_operations_as_tools(files, config, self.limits)
        for setting in config.connection_settings():
            setting.check()
        self.environment.learn(config.connection_settings())
        if files.name in config.delegates and files.name not in config.processes:
            raise FieldError(("delegates", files.name), "delegates: an agent can't be its own delegate")
        _require_known_tools(config, layers)
        if config.instructions_file is not None:
            parts = [read_prompt(files, ("instructions_file",), config.instructions_file)]
            config = config.model_copy(update={"instructions": parts[0].text})
        return config, parts or [InstructionPart(layers.origin(["instructions"]).file, config.instructions)]

    def _read_overlay(self, files: AgentFiles) -> Overlay:
        path = layout.overlay_path(files.name)
        overlay = self.overlay(files.name, files.read(path))
        for key, server in overlay.mcp_servers.items():
            if Setting((), server.url or "").credentials:
                raise ConfigError(path, 1, f"mcp_servers.{key}.url: an agent's URL can't hold a credential")
        for key, tool in overlay.tools.items():
            if any(setting.credentials for setting in tool.connection_settings(key)):
                raise ConfigError(path, 1, f"tools.{key}: only a person can set http, and in a base file")
        return overlay

    def _refuse_hidden_secrets(self, section: Section, document: Callable[[], Located]) -> None:
        """Searches the parsed values for secrets, which indentation and escapes can hide from a search of the bytes."""
        for key, value in section.written().items():
            if self.environment.find_secret(text := json.dumps(value)) is not None:
                raise document().error([key], holds_secret(self.environment, text))


@lru_cache(64)
def _validated_overlay(file: str, data: bytes, limits: Limits) -> Overlay:
    """Parses and validates an overlay. It is cached, since most changes leave most files as they were."""
    return validate(Overlay, parse(file, data, limits))


@lru_cache(64)
def _validated_layers(layers: Layers, instructions: str | None) -> ProcessConfig:
    if instructions is not None:
        layers = replace(layers, data={**layers.data, "instructions": instructions})
    return validate(ProcessConfig, layers)


def _check_http_tools(config: ProcessConfig) -> None:
    """Refuses what is wrong with the `http` tools that a person has written."""
    for name, tool in config.tools.items():
        if tool.source:
            raise FieldError(("tools", name, "source"), f"tools.{name}: only agentsd can set source")
        if tool.http and tool.parameters and (problem := schema_problem(json.dumps(tool.parameters))):
            raise FieldError(("tools", name, "parameters"), f"tools.{name}.parameters: {problem}")


def _require_known_tools(config: ProcessConfig, layers: Layers) -> None:
    """Refuses a rule for a tool that the agent can never have. A shared file's may be for other agents' tools."""
    if config.mcp_servers or config.allows("allow_tool_creation") or config.allows("allow_mcp_connect"):
        return
    known = {*config.tools, *map(delegate_tool, config.delegates), *BUILT_IN_TOOL_NAMES}
    for name in config.tool_rules.keys() - known:
        if layout.agent_name(layers.origin(["tool_rules", name]).file):
            hint = did_you_mean(name, known) or (
                "; a rule can't reach one that a graph holds itself" * bool(config.graph)
            )
            raise FieldError(("tool_rules", name), f"tool_rules: there is no tool '{name}'{hint}")
