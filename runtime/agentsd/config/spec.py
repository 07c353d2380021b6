"""An agent's files, read and validated: everything that a revision is built from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from agentsd.config import layout
from agentsd.config.cases.case_file import CaseFile
from agentsd.config.instructions import InstructionPart
from agentsd.config.knowledge import Page
from agentsd.config.layers import Layers
from agentsd.config.local_pin import LocalPin
from agentsd.config.overlay import Entries, Overlay, digest
from agentsd.config.python_files import PythonFolder
from agentsd.config.requirements.lines import Requirements
from agentsd.config.schema import ProcessConfig
from agentsd.config.schema.users import UsersConfig
from agentsd.config.sides.units import Units, behaviour_of, units_of
from agentsd.config.skill_header import body_of
from agentsd.config.skills import SKILL_FILE
from agentsd.config.yaml_text.document import Limits, parse
from agentsd.errors import ConfigError, FieldError


@dataclass(frozen=True)
class Spec:
    """One agent's validated files."""

    name: str
    base_path: str
    files: Mapping[str, bytes | None]  # with None for those whose absence matters
    base: ProcessConfig  # its layers merged, with the instructions and skills read
    overlay: Overlay
    limits: Limits
    contents: Mapping[str, bytes | None]  # as `files`, but under the paths that a pin's copies stand for
    pin: LocalPin | None
    layers: Layers
    instruction_parts: tuple[InstructionPart, ...]
    skill_folders: tuple[str, ...]
    python: tuple[PythonFolder, ...]
    warnings: tuple[ConfigError, ...]
    pages: tuple[Page, ...] = ()  # of its knowledge
    requirements: Requirements | None = None
    cases: Mapping[str, CaseFile] = field(default_factory=dict)  # by the name of their eval

    @property
    def overlay_path(self) -> str:
        """Where its overlay lies."""
        return layout.overlay_path(self.name)

    @property
    def base_files(self) -> dict[str, bytes | None]:
        """The files that people write."""
        return {path: data for path, data in self.files.items() if path != self.overlay_path}

    @property
    def case_paths(self) -> set[str]:
        """The files of its evals."""
        return {each.path for each in self.cases.values()}

    @cached_property
    def config(self) -> ProcessConfig:
        """The effective configuration."""
        return self.overlay.applied_to(self.base)

    @cached_property
    def base_digest(self) -> str:
        """A digest that is equal for base files that mean the same. Defaults are left out, so a new key keeps it."""
        return self._digest(self.base)

    @cached_property
    def config_digest(self) -> str:
        """A digest that is equal for effective configurations that mean the same."""
        return self._digest(self.config)

    @property
    def meaning(self) -> object:
        """Equal for two specs that build the same revision, whatever their comments and layout."""
        return self.base, self.overlay.entries, self.python, self.pages, self.requirements

    @property
    def needs_worker(self) -> bool:
        """True if it has Python to run outside the sandbox: files, or unsandboxed `code`."""
        config = self.config
        has_unsandboxed = not config.open_mode.sandbox_custom_tools and any(it.code for it in config.tools.values())
        return bool(self.python) or has_unsandboxed

    @cached_property
    def python_sources(self) -> dict[str, str]:
        """The text of each of its Python files."""
        return {path: source for folder in self.python for path, source in folder.sources.items()}

    @property
    def packages_digest(self) -> str | None:
        """Equal for specs that install the same packages. None if there are none to install."""
        return self.requirements.digest if self.requirements and self.requirements.packages else None

    @cached_property
    def folder_digests(self) -> list[str]:
        """What stands for its Python, its knowledge and its packages in a digest."""
        pages = [digest([[page.path, page.digest] for page in self.pages])] if self.pages else []
        return [*(folder.digest for folder in self.python), *pages, *filter(None, [self.packages_digest])]

    @cached_property
    def units(self) -> Units:
        """The version of each value and file of its behaviour."""
        entries, parts = self.overlay.entries, self.instruction_parts
        return units_of(self.base, entries, parts, self.python_sources, self.pages, self.packages_digest)

    @cached_property
    def behaviour_digest(self) -> str:
        """A digest that is equal for specs that behave alike, whatever their rules and credentials."""
        return digest([behaviour_of(self.config), *self.folder_digests])

    def skill_files(self, name: str) -> dict[str, bytes]:
        """The files of a skill that has a folder, by path."""
        file = self.config.loaded_skills[name].file
        root = file.removesuffix(SKILL_FILE) if file else None
        found = {path: data for path, data in self.contents.items() if root and path.startswith(root)}
        return {path: data for path, data in found.items() if data is not None and not layout.is_listing(path)}

    def origin(self, key: str) -> str:
        """The file that a value of the effective configuration comes from. `key` is as in `tools.add`."""
        section, _, name = key.partition(".")
        if key in self.overlay.entries:
            return self.overlay_path
        if key in self.python_sources or (self.requirements and key == self.requirements.path):
            return key
        if key == "instructions":
            return ", ".join(dict.fromkeys(part.file for part in self.instruction_parts))
        if section == "skills" and name and (file := self.base.loaded_skills[name].file):
            return file
        if section == "tools" and name in self.base.tools and (source := self.base.tools[name].source):
            section, name = "openapi", source.api
        layer = self.layers.origin([section, name] if name else [section])
        return f"{layer.file} ({layer.prefix[1]})" if layer.prefix else layer.file

    def with_entries(self, entries: Entries, *origins: Overlay) -> "Spec":
        """This spec with other overlay entries. `origins` are the overlays, besides its own, that they come from."""
        overlay = Overlay.of(entries, self.base, self.overlay, *origins)
        written = {self.overlay_path: overlay.render()}
        return replace(self, overlay=overlay, files={**self.files, **written}, contents={**self.contents, **written})

    def entries_with_instructions(self, text: str) -> Entries:
        """The overlay's entries, with `text` in the place of the editable part, or else of the whole instructions."""
        part = self.base.editable_part
        text = part.without_the_rest(text) if part else text
        others = {key: value for key, value in self.overlay.entries.items() if key != "instructions"}
        return others if text == self.base.editable_text else {"instructions": text, **others}

    def without_outranked(self) -> tuple["Spec", dict[str, str]]:
        """This spec less the overlay entries that its base does not allow, and why each went."""
        dropped = self.overlay.outranked(self.base)
        kept = {key: value for key, value in self.overlay.entries.items() if key not in dropped}
        return self.with_entries(kept) if dropped else self, dropped

    def children(self) -> dict[str, "Spec"]:
        """The specs of its children, by full name. They are recorded in this agent's files."""
        shared = {key: getattr(self.base, key) for key in ("model", "conversation_max_messages", "health")}
        shared["users"] = (self.base.users or UsersConfig()) if self.base.has_users else None
        return {
            f"{self.name}.{name}": replace(
                self,
                name=f"{self.name}.{name}",
                base=ProcessConfig(instructions=child.instructions, triggers=child.triggers, **shared),
                overlay=Overlay(),
                python=(),
                pages=(),
                requirements=None,
                cases={},
                warnings=(),
            )
            for name, child in self.config.processes.items()
        }

    def locate(self, error: FieldError) -> ConfigError:
        """Finds the file and line of a fault in a field."""
        if error.at:
            return ConfigError(*error.at, str(error))
        if ".".join(map(str, error.path[:2])) in self.overlay.entries:
            overlay = parse(self.overlay_path, self.files[self.overlay_path] or b"", self.limits)
            return overlay.error(error.path, str(error))
        return self.layers.error(error.path, str(error))

    def _digest(self, config: ProcessConfig) -> str:
        written = config.written()
        return digest([written, *self.folder_digests] if self.folder_digests else written)


def skill_body(spec: Spec, name: str) -> str:
    """The instructions of one of an agent's skills."""
    skill = spec.config.loaded_skills[name]
    return body_of(skill.file, spec.contents[skill.file] or b"") if skill.file else skill.body
