"""Reads an agent's `knowledge` folders, and splits their pages by heading."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from agentsd.config import layout
from agentsd.config.agent_files import AgentFiles
from agentsd.config.schema import ProcessConfig
from agentsd.config.schema.checks import listed
from agentsd.config.yaml_text.document import decode
from agentsd.errors import ConfigError, FieldError

PASSAGE_CHARS = 1200
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n.*?^---[ \t]*$", re.DOTALL | re.MULTILINE)
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(\S.*)")
_UNDERLINE = re.compile(r" {0,3}(={3,}|-{3,})[ \t]*")
_FENCE = re.compile(r" {0,3}(```|~~~)")


@dataclass(frozen=True)
class Page:
    """A text file of a knowledge folder."""

    path: str
    digest: str  # of its text, so that line ends and encoding do not count
    text: str = field(compare=False, repr=False)


class Passage(NamedTuple):
    """A part of a page, under its headings."""

    heading: str
    text: str


def read_pages(files: AgentFiles, config: ProcessConfig, warnings: list[ConfigError]) -> tuple[Page, ...]:
    """The pages of the folders that `config` names. Raises `FieldError`."""
    pages = {}
    for index, folder in enumerate(listed(config.knowledge)):
        found = files.read_folder(f"{layout.referred_path('knowledge', folder, ('knowledge', index))}/")
        if not found:
            raise FieldError(("knowledge", index), f"knowledge: {folder} is no folder, or has no files")
        for path, data in found.items():
            if page := _page(path, data):
                pages[path] = page
            else:
                warnings.append(ConfigError(path, 1, "is not text, so it is left out of the knowledge"))
    return tuple(pages.values())


def passages_of(text: str) -> list[Passage]:
    """A page's sections. A long one is parted between paragraphs, or else between words."""
    return [Passage(heading, part) for heading, body in _sections(text) for part in _parts(body)]


@lru_cache(10_000)
def _page(path: str, data: bytes) -> Page | None:
    try:
        text = decode(path, data)
    except ConfigError:
        return None
    if "\0" in text or text.startswith("%PDF-"):
        return None
    return Page(path, hashlib.sha256(text.rstrip().encode(errors="replace")).hexdigest()[:32], text)


def _sections(text: str) -> Iterator[tuple[str, str]]:
    headings: dict[int, str] = {}
    lines: list[str] = []
    fence = None
    for line in _FRONT_MATTER.sub("", text).split("\n"):
        if mark := _FENCE.match(line):
            fence = None if fence == mark[1] else fence or mark[1]
        if not fence and (found := _HEADING.fullmatch(line)):
            level, title = len(found[1]), found[2].rstrip("# \t")
        elif not fence and _UNDERLINE.fullmatch(line) and lines and lines[-1].strip():
            level, title = 1 if "=" in line else 2, lines.pop().strip()
        else:
            lines.append(line)
            continue
        yield " > ".join(headings.values()), "\n".join(lines)
        headings = {above: it for above, it in headings.items() if above < level} | {level: title[:200]}
        lines = []
    yield " > ".join(headings.values()), "\n".join(lines)


def _parts(body: str) -> Iterator[str]:
    start = 0
    while start < len(body):
        end = start + PASSAGE_CHARS
        if end < len(body):
            gaps = (body.rfind(gap, start + PASSAGE_CHARS // 3, end) for gap in ("\n\n", "\n", ". ", " "))
            end = next((at + 1 for at in gaps if at > 0), end)
        if part := body[start:end].strip():
            yield part
        start = end
