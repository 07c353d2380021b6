"""An agent's words, which an editor may change: instructions, prompt files, knowledge pages, skills and cases."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from agentsd.config import layout
from agentsd.config.overlay import digest
from agentsd.config.schema.checks import listed
from agentsd.config.spec import Spec
from agentsd.config.yaml_text.document import KeyPath, decode
from agentsd.errors import ConfigError

INSTRUCTIONS = "instructions"
"""The name of the instructions that stand inside a YAML file. Further such parts are `instructions:2`, and so on."""
PROSE = (".md", ".markdown", ".mdx", ".txt", ".rst", ".adoc", ".csv", ".tsv", ".html", ".htm")
"""How the name of a new page or of a skill's file ends. A skill's other files may be code."""
_DOCUMENTS = (".pdf", ".docx")

WordsKind = Literal["instructions", "prompt", "knowledge", "skill", "cases"]


@dataclass(frozen=True)
class Words:
    """One text of an agent's."""

    name: str  # its path, unless it stands inside a YAML file
    kind: WordsKind
    file: str
    text: str
    is_text: bool = True  # False for a PDF or docx, whose text is only extracted
    part: int = 0  # of instructions inside a YAML file: their place in its list

    @property
    def version(self) -> str:
        """A digest of the text, by which a draft says what it began from."""
        return digest(self.text)


def words_of(spec: Spec) -> dict[str, Words]:
    """An agent's words, by name. A file that is also its code or configuration is left out."""
    if "." in spec.name:  # A child's spec carries its parent's files, but it reads none of them.
        return {INSTRUCTIONS: Words(INSTRUCTIONS, "instructions", spec.overlay_path, spec.base.instructions)}
    others = {*spec.python_sources, *(layer.file for layer in spec.layers.stack)}
    found = [*_instructions(spec), *_cases(spec), *_skills(spec), *_pages(spec)]
    words: dict[str, Words] = {}
    for each in found:
        if each.kind == INSTRUCTIONS or each.file not in others:
            words.setdefault(each.name, each)
    return words


def knowledge_folders(spec: Spec) -> list[str]:
    """The folders in which a new page would be searched."""
    return [layout.referred_path("knowledge", folder) for folder in listed(spec.base.knowledge)]


def place_of(spec: Spec, words: Words) -> KeyPath:
    """The keys that lead to instructions inside their YAML file."""
    written = spec.layers.data.get(INSTRUCTIONS)
    prefix = spec.layers.origin([INSTRUCTIONS]).prefix if written is not None else ()
    return (*prefix, INSTRUCTIONS, *([words.part] if isinstance(written, list) else ()))


def rewritten_files(spec: Spec) -> set[str]:
    """The files of the instructions for which the agent's own text stands. An edit of them drops that text."""
    if spec.overlay.instructions is None:
        return set()
    return {part.file for part in spec.instruction_parts if part.is_editable or not spec.base.editable_part}


def all_but_words(spec: Spec) -> object:
    """Equal for two specs that differ only in their words."""
    settings = {key: value for key, value in spec.base.written().items() if key not in (INSTRUCTIONS, "skills")}
    layers = {key: value for key, value in spec.layers.data.items() if key != INSTRUCTIONS}
    return settings, layers, spec.python_sources, spec.requirements


def _instructions(spec: Spec) -> Iterator[Words]:
    """A part that the agent has rewritten has the agent's text, so that an edit of it keeps what was learnt."""
    inside, own = 0, spec.overlay.instructions
    for place, part in enumerate(spec.instruction_parts):
        is_rewritten = own is not None and (part.is_editable or len(spec.instruction_parts) == 1)
        text = (own or "").rstrip("\n") + "\n" * part.is_whole_file if is_rewritten else part.text
        if part.is_whole_file:
            yield Words(part.file, "prompt", part.file, text)
            continue
        inside += 1
        file = part.file if spec.layers.data.get(INSTRUCTIONS) is not None else spec.base_path
        yield Words(INSTRUCTIONS + f":{inside}" * (inside > 1), "instructions", file, text, part=place)


def _cases(spec: Spec) -> Iterator[Words]:
    for path in sorted(spec.case_paths):
        yield from _if_text(path, "cases", spec.contents[path])


def _skills(spec: Spec) -> Iterator[Words]:
    for name in spec.base.loaded_skills:
        for path, data in spec.skill_files(name).items():
            if path.lower().endswith(PROSE):
                yield from _if_text(path, "skill", data)


def _pages(spec: Spec) -> Iterator[Words]:
    for page in spec.pages:
        if page.path.lower().endswith((".html", ".htm")):
            yield from _if_text(page.path, "knowledge", spec.contents.get(page.path))
        else:
            is_text = page.form != "pdf" and not page.path.lower().endswith(".docx")
            yield Words(page.path, "knowledge", page.path, page.text, is_text)
    searched, folders = {page.path for page in spec.pages}, tuple(f"{each}/" for each in knowledge_folders(spec))
    for path, data in spec.contents.items():  # A scan has no text, but an editor must be able to remove it.
        if data is not None and path.startswith(folders) and path.lower().endswith(_DOCUMENTS) and path not in searched:
            yield Words(path, "knowledge", path, "", is_text=False)


def _if_text(path: str, kind: WordsKind, data: bytes | None) -> Iterator[Words]:
    with contextlib.suppress(ConfigError):
        yield Words(path, kind, path, decode(path, data or b""))
