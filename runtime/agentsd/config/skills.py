"""Reads and writes skills in the Agent Skills format, as leniently as its guide for clients advises.

A cosmetic fault is a warning. A skill without a description, or whose header can't be parsed, is left out.
"""

import contextlib
import hashlib
import posixpath
import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from agentsd.config import layout
from agentsd.config.agent_files import AgentFiles
from agentsd.config.overlay import digest
from agentsd.config.schema import ProcessConfig
from agentsd.config.schema.checks import listed
from agentsd.config.schema.skills import SkillConfig
from agentsd.config.skill_header import read_header
from agentsd.config.yaml_text.document import Limits, decode
from agentsd.config.yaml_text.emit import to_yaml
from agentsd.errors import ConfigError, FieldError

SKILL_FILE = "SKILL.md"
_LONGEST_NAME, _LONGEST_DESCRIPTION = 64, 1024
_CODEX_SETTINGS = "agents/openai.yaml"
_NOT_IMPLICIT = re.compile(rb"^[^#\n]*\ballow_implicit_invocation: *false", re.MULTILINE)


def read_skills(
    files: AgentFiles, config: ProcessConfig, limits: Limits, warnings: list[ConfigError]
) -> dict[str, SkillConfig]:
    """The skills that `config` names. Of two with one name, the first counts. Raises `FieldError`."""
    if isinstance(config.skills, dict):
        for name, skill in config.skills.items():
            if skill.file or skill.version or not skill.body:
                raise FieldError(("skills", name), "skills: list their folders, or give each a description and a body")
        return config.skills
    skills: dict[str, SkillConfig] = {}
    for index, folder in enumerate(skill_folders(config)):
        found = files.read_folder(f"{layout.referred_path('skills', folder, ('skills', index))}/")
        if not found and not config.open_mode.allow_skill_creation:
            raise FieldError(("skills", index), f"skills: {folder} is no folder, or has no files")
        files.refuse_secrets()
        for path, own in _by_skill(found, warnings).items():
            try:
                name, description = _header(path, own, limits, warnings)
            except ConfigError as error:
                warnings.append(ConfigError(path, error.line, f"the skill is left out: {error.message}"))
                continue
            skill = SkillConfig(description=description, file=path, version=_version(path, own))
            if skills.setdefault(name, skill).file != path:
                warnings.append(ConfigError(path, 1, f"the skill is left out: {skills[name].file} has its name"))
    return skills


def skill_folders(config: ProcessConfig) -> list[str]:
    """The folders that a configuration names, before they are read."""
    return [] if isinstance(config.skills, dict) else listed(config.skills)


def render_skill(name: str, skill: SkillConfig) -> bytes:
    """A saved skill as a SKILL.md."""
    return f"---\n{to_yaml({'name': name, 'description': skill.description})}---\n\n{skill.body}\n".encode()


def _by_skill(found: Mapping[str, bytes], warnings: list[ConfigError]) -> dict[str, dict[str, bytes]]:
    """The files of each skill, by its SKILL.md. One inside another skill is just a file of that."""
    roots = {posixpath.dirname(path) for path in found if posixpath.basename(path) == SKILL_FILE}
    skills: dict[str, dict[str, bytes]] = {}
    for path, data in found.items():
        if root := next((str(each) for each in reversed(PurePosixPath(path).parents) if str(each) in roots), None):
            skills.setdefault(f"{root}/{SKILL_FILE}", {})[path] = data
        elif posixpath.basename(path).lower() == SKILL_FILE.lower():
            warnings.append(ConfigError(path, 1, f"is no skill until it is named exactly {SKILL_FILE}"))
    return skills


def _header(path: str, files: Mapping[str, bytes], limits: Limits, warnings: list[ConfigError]) -> tuple[str, str]:
    """A skill's name and description. Raises `ConfigError` if the model is not to have it."""
    name, description, is_for_people_only = read_header(path, files[path], limits)
    root = posixpath.dirname(path)
    folder = posixpath.basename(root)
    if is_for_people_only:
        raise ConfigError(path, 1, "it has disable-model-invocation, and here only the model loads skills")
    if _NOT_IMPLICIT.search(files.get(f"{root}/{_CODEX_SETTINGS}", b"")):
        raise ConfigError(path, 1, f"its {_CODEX_SETTINGS} forbids the model to load it")
    if not description:
        raise ConfigError(path, 1, "it has no description")
    doubts = {
        f"it has no name, so its folder's is used: {folder}": not name,
        f"its name, {name[:100]}, is not that of its folder": name and name != folder,
        f"its name has more than {_LONGEST_NAME} characters": len(name) > _LONGEST_NAME,
        f"its description has more than {_LONGEST_DESCRIPTION:,} characters": len(description) > _LONGEST_DESCRIPTION,
    }
    warnings += [ConfigError(path, 1, doubt) for doubt, applies in doubts.items() if applies]
    return name or folder, description


def _version(path: str, files: Mapping[str, bytes]) -> str:
    """A digest of a skill's files. A text's encoding and line ends do not count."""
    root = posixpath.dirname(path)
    return digest({each.removeprefix(root): _fingerprint(each, data) for each, data in files.items()})


def _fingerprint(path: str, data: bytes) -> str:
    with contextlib.suppress(ConfigError):
        data = decode(path, data).rstrip("\n").encode(errors="replace")
    return hashlib.sha256(data).hexdigest()
