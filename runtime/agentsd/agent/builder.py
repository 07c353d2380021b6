"""The pipeline's build stage: from a spec to a model and tools."""

import asyncio
import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from agentsd.agent.current import current_turn
from agentsd.agent.file_tool import file_tool
from agentsd.agent.resolved_values import OUTDATED, changed_values, resolved_values
from agentsd.agent.revision import Resources, Revision
from agentsd.agent.user_graph import UserGraph, require_injectable
from agentsd.config.overlay import digest
from agentsd.config.python_files import folders_among, references, split_reference
from agentsd.config.schema import ModelConfig, ProcessConfig
from agentsd.config.schema.tools import ToolConfig
from agentsd.config.sides.credentials import public_tool
from agentsd.config.spec import Spec
from agentsd.config.variables import Environment, settings_in
from agentsd.errors import FieldError, Unreachable
from agentsd.models.base import MissingKey, Model
from agentsd.models.factory import Keyless, Models
from agentsd.models.fallbacks import ModelChain, ModelChains
from agentsd.models.names import under_key
from agentsd.settings import Settings
from agentsd.telemetry.events import Events
from agentsd.tools.code.sandbox import Sandbox
from agentsd.tools.code.tool import Interpreter, code_tool
from agentsd.tools.code.unsandboxed import Unsandboxed
from agentsd.tools.delegates import delegate_tools
from agentsd.tools.load_skill import LOAD_SKILL, load_skill_tool
from agentsd.tools.mcp.connection import Connection
from agentsd.tools.mcp.pool import Pool
from agentsd.tools.mcp.target import Target
from agentsd.tools.packages.installer import InstalledPackages, Installer
from agentsd.tools.python.workers.lease import WorkerLease
from agentsd.tools.python.workers.pool import Code, Workers
from agentsd.tools.rules import argument_faults
from agentsd.tools.tool import Tool, ToolError
from agentsd.tools.toolbox import Toolbox
from agentsd.util.text import did_you_mean, one_line
from agentsd.util.threads import in_own_thread


class Part(NamedTuple):
    """What only a trial can prove: code, a graph, a server, or a name in a server's allow-list."""

    section: str
    name: str
    listed: str | None = None


Parts = Mapping[Hashable, Part]
"""Equal parts have equal keys."""


@dataclass(eq=False, repr=False)
class Builder:
    """Makes the model and the tools of a spec, and owns what revisions share: clients, servers, the sandbox."""

    _settings: Settings
    environment: Environment
    _directory: Path
    _events: Events
    _meta_tools: Callable[[ProcessConfig], list[Tool]]
    installer: Installer
    require_key: bool = field(kw_only=True)  # Otherwise a model without a key is built, and fails when it is asked.

    def __post_init__(self) -> None:
        self._models = Models(self.environment, self._settings.model_timeout)
        self._chains = ModelChains(self.environment.refresh)
        self._pool = Pool(self._settings, self._events, self.environment.scrub)
        self._sandbox = Sandbox(self._settings)
        self._workers = Workers(self._settings, self._directory, self._events)

    async def close(self) -> None:
        """Closes all that revisions share."""
        await asyncio.gather(self._models.close(), self._pool.close(), self._sandbox.close(), self._workers.close())
        await self.installer.close()

    async def build(self, spec: Spec, *, install: bool = True, after: Sequence[Revision] = ()) -> Resources:
        """Builds a spec's resources, which the caller must `release`. Servers connect in the background.

        Without `install`, its packages must be installed already. It keeps the working connections of the revisions
        that it comes `after`, even to a server whose key has changed, which is left to a rebuild. Raises `FieldError`.
        """
        config, values = spec.config, resolved_values(spec, self.environment)
        for setting in spec.base.connection_settings():
            if unset := self.environment.missing(setting):
                raise setting.error(unset[0])
        model = await self.model(config.model_settings)
        judge = await self.model(config.judge_settings, "judge_model") if config.judge_settings else None
        if config.budget and config.budget.limits_cost and (unpriced := model.unpriced()):
            message = f"budget: max_cost_per_day needs the price of {unpriced[0]}, which is unknown; set model.price"
            raise FieldError(("budget", "max_cost_per_day"), message)
        with contextlib.ExitStack() as on_failure:
            packages = await self._packages(spec, on_failure, install=install)
            python = await self._lease_worker(spec, packages, on_failure)
            own, context = await self._own_tools(spec, python), self.environment.expand_within(config.graph_context)
            graph = await self._graph(spec, python, context, model.context_tokens)
            on_failure.pop_all()
        built_in = self._built_in_tools(spec)
        secrets = {name: self.environment.expand(secret.value) for name, secret in config.secrets.items()}
        targets = self._targets(spec)
        for revision in after:
            if kept := self._with_old_keys(targets, revision):
                targets |= kept
                values |= dict.fromkeys(changed_values(revision, self.environment), OUTDATED)
        servers = {name: self._pool.acquire(target) for name, target in targets.items()}
        toolbox = Toolbox(spec, own, servers, secrets, self._pool, built_in)
        return Resources(model, toolbox, python, graph, self._sandbox, values, packages, context, judge)

    async def model(self, config: ModelConfig, key: str = "model") -> ModelChain:
        """A model with its fallbacks. Raises `FieldError`, which points at `key`."""
        try:
            return await in_own_thread(lambda: self._chains.build(config, self._model))
        except FieldError as error:
            raise error if key == "model" else under_key(key, error) from None

    def is_echo(self, config: ModelConfig) -> bool:
        """True for the offline stand-in, which can't judge."""
        return self.environment.expand(config.name).strip() == "echo"

    async def load_code(self, spec: Spec) -> None:
        """Loads a spec's tools and graph, which takes no key, variable or server. Raises `FieldError`."""
        config = spec.config
        with contextlib.ExitStack() as on_exit:
            python = await self._lease_worker(spec, await self._packages(spec, on_exit, install=True), on_exit)
            tools = await self._own_tools(spec, python) | self._built_in_tools(spec)
            for name in (name for name, tool in config.tools.items() if tool.code):
                await self._prove_code(config, name, python)
            is_known = not any(map(self.environment.missing, settings_in(("graph_context",), config.graph_context)))
            context = self.environment.expand_within(config.graph_context) if is_known else {}
            graph = await self._graph(spec, python, context, None)
            if graph and is_known and not config.mcp_servers:  # Its function may look for a server's tool.
                await graph.prove(tools)

    async def _packages(self, spec: Spec, stack: contextlib.ExitStack, *, install: bool) -> InstalledPackages | None:
        if packages := await self.installer.acquire(spec, install=install):
            stack.callback(packages.release)
        return packages

    async def _lease_worker(
        self, spec: Spec, packages: InstalledPackages | None, stack: contextlib.ExitStack
    ) -> WorkerLease | None:
        """A hold on the worker of a spec that has Python to run. It is released when `stack` closes."""
        config = spec.config
        if not spec.needs_worker:
            return None
        code = Code(spec.python, packages.path if packages else None, self.environment.variables)
        lease = WorkerLease(self._workers.worker(code), spec.name)
        stack.callback(lease.release)
        if config.graph:
            lease.worker.preload = "graph"
        return lease

    async def _own_tools(self, spec: Spec, python: WorkerLease | None) -> dict[str, Tool]:
        config = spec.config
        own = {name: await self._tool(name, tool, config, python) for name, tool in config.tools.items()}
        own = {name: replace(tool, version=_version(spec, name)) for name, tool in own.items()}
        for name in config.tool_rules.keys() & spec.base.tools.keys():
            for fault in argument_faults(config.tool_rules[name], own[name]):
                raise fault
        require_injectable(spec, own)
        return own

    def _built_in_tools(self, spec: Spec) -> dict[str, Tool]:
        skills = {LOAD_SKILL: load_skill_tool(spec, self._settings.max_tool_result_chars)} if spec.config.skills else {}
        return delegate_tools(spec.config, self._settings.model_timeout) | skills

    def child_resources(self, spec: Spec, parent: Resources) -> Resources:
        """The resources of a child: its parent's model, and no tools."""
        return Resources(parent.model, Toolbox(spec, {}, {}, {}, self._pool))

    def parts(self, spec: Spec) -> Parts:
        """What of a spec only a trial can prove."""
        runs_with = spec.config.open_mode.sandbox_custom_tools or spec.packages_digest
        parts: dict[Hashable, Part] = {
            (tool.code, runs_with): Part("tools", name) for name, tool in spec.config.tools.items() if tool.code
        }
        for name, target in self._targets(spec).items():
            parts[target] = Part("mcp_servers", name)
            for listed in spec.config.mcp_servers[name].only_tools or ():
                parts[target, listed] = Part("mcp_servers", name, listed)
        for where, reference in references(spec.config).items():
            parts[reference, spec.packages_digest, *(folder.digest for folder in spec.python)] = Part(
                "python", where[-1]
            )
        if spec.config.graph:
            parts["graph", spec.config_digest] = Part("graph", spec.config.graph)
        return parts

    async def prove(self, spec: Spec, resources: Resources, parts: Parts) -> None:
        """Waits for the servers among `parts`, and loads the code among them. Raises `FieldError`."""
        for section, name, listed in parts.values():
            if section == "tools":
                await self._prove_code(spec.config, name, resources.python)
            elif section == "python":
                continue  # Building has imported it.
            elif section == "graph":
                await _prove_graph(resources, self._settings.mcp_connect_seconds)
            elif listed is None:
                await _prove_server(resources.toolbox.servers[name])
            else:
                _prove_listed(resources.toolbox.servers[name], listed)

    async def _prove_code(self, config: ProcessConfig, name: str, python: WorkerLease | None) -> None:
        tool = config.tools[name]
        try:
            await self._interpreter(config, python).check(tool.code or "", tool.timeout or self._settings.code_timeout)
        except ToolError as error:
            message = f"tools.{name}: the code does not load: {one_line(self.environment.scrub(str(error)))}"
            raise FieldError(("tools", name, "code"), message) from None

    def _targets(self, spec: Spec) -> dict[str, Target]:
        variables = dict.fromkeys(spec.base.mcp_servers.keys() - spec.overlay.mcp_servers.keys(), self.environment)
        servers = ((name, server) for name, server in spec.config.mcp_servers.items() if not server.disabled)
        return {name: Target.of(spec.name, name, each, self._directory, variables.get(name)) for name, each in servers}

    def _with_old_keys(self, targets: Mapping[str, Target], revision: Revision) -> dict[str, Target]:
        """Those of a revision's working connections that differ from `targets` only in a variable's value."""
        servers = revision.resources.toolbox.servers.items()
        working = {name: server.target for name, server in servers if not server.error}
        present = self._targets(revision.spec)
        return {name: old for name, old in working.items() if old != present[name] == targets.get(name)}

    def _interpreter(self, config: ProcessConfig, python: WorkerLease | None) -> Interpreter:
        return Unsandboxed(python.worker) if python and not config.open_mode.sandbox_custom_tools else self._sandbox

    def _model(self, config: ModelConfig) -> Model:
        try:
            return self._models.build(config)
        except MissingKey as error:
            if self.require_key:
                raise
            return Keyless(self.environment.expand(config.name), str(error))

    async def _tool(self, name: str, tool: ToolConfig, config: ProcessConfig, python: WorkerLease | None) -> Tool:
        if tool.file and python:
            return await file_tool(name, tool, python)

        def load() -> Tool:
            if tool.http:
                from agentsd.tools.http.tool import http_tool  # Its client is slow to import.

                return http_tool(name, tool, self.environment, self._settings, lambda: current_turn().user)
            if tool.code is not None:
                return code_tool(name, tool, self._interpreter(config, python), self._settings.code_timeout)
            from agentsd.tools.python.import_tool import import_tool  # It is slow, and seldom needed.

            return import_tool(name, tool)

        try:
            async with asyncio.timeout(self._settings.tool_timeout):
                return await in_own_thread(load)
        except TimeoutError:
            raise FieldError(("tools", name), f"tools.{name}: importing it did not finish in time") from None

    async def _graph(
        self, spec: Spec, python: WorkerLease | None, context: dict[str, Any], context_tokens: int | None
    ) -> UserGraph | None:
        if not (spec.config.graph and python):
            return None
        graph = UserGraph(python, spec, self._meta_tools(spec.config), context, context_tokens)
        await graph.load()
        return graph


async def _prove_server(connection: Connection) -> None:
    name = connection.target.name
    await connection.tried.wait()
    if connection.error:
        raise Unreachable(("mcp_servers", name), f"mcp_servers.{name}: can't connect: {connection.error}")


def _prove_listed(connection: Connection, tool: str) -> None:
    """Requires that a server lists a tool. One that is down passes, so that a person can still limit its tools."""
    name, listed = connection.target.name, [each.name for each in connection.listed]
    if connection.tried.is_set() and not connection.error and tool not in listed:
        why = connection.listing and connection.listing.left_out.get(tool)
        missing = f"the server has no tool '{tool}'{did_you_mean(tool, listed)}"
        message = f"the tool '{tool}' can't be used: {why}" if why else missing
        raise FieldError(("mcp_servers", name, "tools"), f"mcp_servers.{name}: {message}")


async def _prove_graph(resources: Resources, connect_seconds: float) -> None:
    """Calls the function that makes the graph. That may look for a tool by name, so the servers come first."""
    assert resources.graph
    await resources.servers_tried(connect_seconds)
    is_one_down = any(server.error for server in resources.toolbox.servers.values())
    try:
        await resources.graph.prove(resources.tools, has_all_tools=not is_one_down)
    except FieldError as error:
        if is_one_down:
            raise Unreachable(error.path, f"{error}; one of its MCP servers is down", error.at) from None
        raise


def _version(spec: Spec, name: str) -> str:
    tool = spec.config.tools[name]
    if tool.http:
        return digest({key: it for key, it in public_tool(tool).items() if key not in ("description", "timeout")})
    used = folders_among(spec.python_sources, [split_reference(tool.file)[0]] if tool.file else [])
    code = [folder.digest for folder in spec.python if any(each.root.startswith(folder.root) for each in used)]
    is_in_worker = tool.file or (tool.code and not spec.config.open_mode.sandbox_custom_tools)
    code += [spec.packages_digest] if spec.packages_digest and is_in_worker else []
    return digest([tool.import_, tool.file, tool.code, code])
