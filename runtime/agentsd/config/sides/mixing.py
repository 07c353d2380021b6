"""Makes one spec of units from several versions of an agent's files, under the rules of the newest."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from agentsd.config import layout
from agentsd.config.instructions import InstructionPart, editable_among, joined
from agentsd.config.knowledge import Page
from agentsd.config.overlay import Overlay
from agentsd.config.python_files import PythonFolder, folders_among, references, split_reference
from agentsd.config.schema import ProcessConfig
from agentsd.config.schema.checks import listed
from agentsd.config.schema.editable import EditablePart
from agentsd.config.schema.mcp_servers import McpServerConfig
from agentsd.config.schema.tools import ToolConfig
from agentsd.config.sides.credentials import (
    model_with_credentials_of,
    server_with_credentials_of,
    tool_with_credentials_of,
)
from agentsd.config.sides.rules import with_what_tools_need
from agentsd.config.sides.units import (
    NAMED_SECTIONS,
    OVERLAY,
    PAGE,
    PART_ORDER,
    PYTHON,
    REQUIREMENTS,
    VALUES,
    differing,
    is_behaviour,
    is_instructions,
    keyed_parts,
)
from agentsd.config.spec import Spec

CREDENTIALS = "credentials:"
"""Before a unit's key in `Mix.taken`: the version whose credentials that connection has."""


@dataclass(frozen=True)
class Mix:
    """The behaviour of `main`, except for the units that are `taken` from other versions, or left out."""

    newest: Spec
    main: Spec
    taken: Mapping[str, Spec] = field(default_factory=dict)
    without: frozenset[str] = frozenset()  # units, and grants of secrets

    def spec(self) -> Spec:
        """What serves. Raises `ConfigError` if the units do not fit together."""
        parts, pages = self._parts(), self._pages()
        packages = self._origin(REQUIREMENTS)
        if packages.packages_digest == self.newest.packages_digest:
            packages = self.newest  # It has the index's newest credentials.
        behaviour = {
            **{key: getattr(self._origin(key).base, key) for key in VALUES},
            **{section: self._entries(section) for section in NAMED_SECTIONS},
            **self._instructions(parts),
            "knowledge": self._knowledge(pages),
            "requirements": packages.base.requirements,
        }
        base = self._with_credentials(self.newest.base.model_copy(update=behaviour))
        base = base.with_editable_part(self._editable(parts))
        python = self._python(base)
        found = replace(
            self.newest,
            base=base,
            overlay=Overlay.of(self._overlay_entries(), base, *(each.overlay for each in self._versions())),
            instruction_parts=tuple(parts) or (InstructionPart(self.newest.base_path, ""),),
            python=python,
            pages=pages,
            requirements=packages.requirements,
            contents=self._contents(),
        )
        found = with_what_tools_need(found, self.newest, self._versions(), self.without)
        return self.newest if found.meaning == self.newest.meaning and found.units == self.newest.units else found

    def _origin(self, key: str) -> Spec:
        return self.taken.get(key, self.main)

    def _versions(self) -> list[Spec]:
        """The versions that the mix takes units from. The main one comes last."""
        return list({id(each): each for each in (*self.taken.values(), self.main)}.values())

    def _present(self, prefix: str) -> Iterator[tuple[str, Spec]]:
        """For each unit whose key has this prefix: the rest of the key, and the version that it comes from."""
        for key in dict.fromkeys([*self.main.units, *self.taken]):
            if key.startswith(prefix) and key in self._origin(key).units and key not in self.without:
                yield key.removeprefix(prefix), self._origin(key)

    def _entries(self, section: str) -> dict[str, Any]:
        return {name: getattr(origin.base, section)[name] for name, origin in self._present(f"{section}.")}

    def _overlay_entries(self) -> dict[str, Any]:
        own = {key: origin.overlay.entries[key] for key, origin in self._present(OVERLAY)}
        newest = self.newest.overlay.entries
        return {key: value for key, value in newest.items() if key in own or not is_behaviour(key)} | own

    def _parts(self) -> list[InstructionPart]:
        """The parts of the instructions. One that the chosen order lacks keeps its place from its own version."""
        parts = {f"instructions{rest}": origin for rest, origin in self._present("instructions")}
        order = [key for key, _ in keyed_parts(parts.pop(PART_ORDER).instruction_parts) if key in parts]
        for key, origin in parts.items():
            if key not in order:
                theirs = [each for each, _ in keyed_parts(origin.instruction_parts)]
                follows = [each for each in theirs[: theirs.index(key)] if each in order]
                order.insert(order.index(follows[-1]) + 1 if follows else 0, key)
        return [dict(keyed_parts(parts[key].instruction_parts))[key] for key in order]

    def _editable(self, parts: list[InstructionPart]) -> EditablePart | None:
        """The part that the overlay's instructions were written for. If it is not among these, they only add."""
        key = OVERLAY + "instructions"
        marked = (self._origin(key) if any(self._present(key)) else self.newest).base.editable_part
        if marked is None:
            return None
        found = editable_among([it._replace(is_editable=it.is_whole_file and it.file == marked.file) for it in parts])
        return found or EditablePart(marked.file, joined(parts), "", "")

    def _instructions(self, parts: list[InstructionPart]) -> dict[str, Any]:
        """A single text serves exactly as typed, so a version that has just these parts gives its own."""
        texts = [(key, part.text) for key, part in keyed_parts(parts)]
        for each in (self.newest, *self._versions()):
            if texts == [(key, part.text) for key, part in keyed_parts(each.instruction_parts)]:
                return {"instructions": each.base.instructions, "instructions_file": each.base.instructions_file}
        return {"instructions": joined(parts), "instructions_file": None}

    def _pages(self) -> tuple[Page, ...]:
        by_path = {id(each): {page.path: page for page in each.pages} for each in self._versions()}
        pages = {path: by_path[id(origin)][path] for path, origin in self._present(PAGE)}
        return tuple(pages[path] for path in dict.fromkeys([*by_path[id(self.main)], *pages]) if path in pages)

    def _knowledge(self, pages: tuple[Page, ...]) -> str | list[str]:
        """The folders that hold these pages."""
        paths = {page.path for page in pages}
        for each in (self.main, *self._versions()):
            if paths == {page.path for page in each.pages}:
                return each.base.knowledge
        folders = dict.fromkeys(folder for each in self._versions() for folder in listed(each.base.knowledge))
        roots = {folder: f"{layout.referred_path('knowledge', folder)}/" for folder in folders}
        return [folder for folder, root in roots.items() if any(path.startswith(root) for path in paths)]

    def _python(self, base: ProcessConfig) -> tuple[PythonFolder, ...]:
        sources = {path: origin.python_sources[path] for path, origin in self._present(PYTHON)}
        paths = {where: split_reference(reference)[0] for where, reference in references(base).items()}
        for where, path in paths.items():
            if path not in sources:
                raise self.newest.layers.error(where, f"{'.'.join(where)}: {path} is not among the files that serve")
        return folders_among(sources, paths.values())

    def _contents(self) -> dict[str, bytes | None]:
        """The newest files, with those of each unit that differs as its own version has them."""
        contents = dict(self.newest.contents)
        for key in sorted(differing(self.main.units, self.newest.units) | self.taken.keys()):
            contents |= dict.fromkeys(_paths(self.newest, key))
        for rest, origin in self._present(""):
            contents |= {path: origin.contents[path] for path in _paths(origin, rest) if contents.get(path) is None}
        return contents

    def _with_credentials(self, base: ProcessConfig) -> ProcessConfig:
        model = base.model_settings
        for donor in self._donors("model"):
            model = model_with_credentials_of(model, donor.base.model_settings)
        servers = dict(base.mcp_servers)
        for name in servers:
            for donor in self._donors(f"mcp_servers.{name}"):
                for newer in _successors(name, servers, donor.base.mcp_servers):
                    servers[name] = server_with_credentials_of(servers[name], newer)
        tools = dict(base.tools)
        for name in (name for name, tool in base.tools.items() if tool.http):
            for donor in self._donors(f"tools.{name}"):
                for successor in _tool_successors(name, base.tools, donor.base.tools):
                    tools[name] = tool_with_credentials_of(tools[name], successor)
        connections = {"mcp_servers": servers, "tools": tools}
        return base.model_copy(update={"model": base.model if model == base.model_settings else model, **connections})

    def _donors(self, key: str) -> Iterable[Spec]:
        return filter(None, (self.taken.get(CREDENTIALS + key), self.newest))


def _successors(
    name: str, own: Mapping[str, McpServerConfig], newer: Mapping[str, McpServerConfig]
) -> list[McpServerConfig]:
    """The server of that name. If it is gone, any that is new may be the same one under another name."""
    return [newer[name]] if name in newer else [server for other, server in newer.items() if other not in own]


def _tool_successors(name: str, own: Mapping[str, ToolConfig], newer: Mapping[str, ToolConfig]) -> list[ToolConfig]:
    """The tool of that name. If it is gone, the others of its API, or else any that is new and has its method."""
    if name in newer:
        return [newer[name]]
    source = own[name].source
    of_its_api = [tool for tool in newer.values() if source and tool.source and tool.source.api == source.api]
    return of_its_api or [tool for other, tool in newer.items() if other not in own and tool.method == own[name].method]


def _paths(spec: Spec, key: str) -> list[str]:
    """The files of a unit that has its own."""
    if key not in spec.units:
        return []
    if key.startswith("skills."):
        return list(spec.skill_files(key.removeprefix("skills.")))
    if key == REQUIREMENTS and spec.requirements:
        return list({line.at[0] for line in spec.requirements.lines})
    kind, _, path = key.partition(":")
    return [path] if path and (f"{kind}:" in (PYTHON, PAGE) or is_instructions(key)) else []
