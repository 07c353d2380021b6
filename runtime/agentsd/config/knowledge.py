"""Reads an agent's `knowledge` folders, and splits their pages by heading."""

import hashlib
import posixpath
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from agentsd.config import layout
from agentsd.config.agent_files import AgentFiles
from agentsd.config.schema import ProcessConfig
from agentsd.config.schema.checks import listed
from agentsd.config.yaml_text.document import decode
from agentsd.documents.reader import DocumentReader, Extracts, Kind, kind_of, why_not_text
from agentsd.documents.tables import as_markdown
from agentsd.errors import ConfigError, FieldError, Unavailable
from agentsd.util.text import few

PASSAGE_CHARS = 1200
Form = Literal["markdown", "csv", "pdf"]
"""How a page's text is laid out."""
_EXTRACTS = Extracts(200_000_000)
_LEFT_OUT = "It is left out of the knowledge"
_NOT_TEXT = "is not text, so it is left out of the knowledge"
_TITLE = re.compile(r"^(?:title|aliases|keywords):(.*)", re.MULTILINE)
_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n.*?^---[ \t]*$", re.DOTALL | re.MULTILINE)
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(\S.*)")
_UNDERLINE = re.compile(r" {0,3}(={3,}|-{3,})[ \t]*")
_FENCE = re.compile(r" {0,3}(```|~~~)")


@dataclass(frozen=True)
class Page:
    """A file of a knowledge folder."""

    path: str
    digest: str  # of a text file's text, so that line ends and encoding do not count; else of its bytes
    text: str = field(compare=False, repr=False)
    form: Form = field(default="markdown", compare=False)
    title: str = field(default="", compare=False)

    @cached_property
    def names(self) -> str:
        """What people may call it: its title, and the words of its file's name."""
        folder, name = posixpath.split(posixpath.splitext(self.path)[0])
        name = posixpath.basename(folder) if name.lower() in ("index", "readme") else name
        return " ".join(dict.fromkeys([self.title, name, _BETWEEN_WORDS.sub(" ", name)])).strip()

    @cached_property
    def key(self) -> str:
        """Equal for two pages that are searched alike."""
        return hashlib.sha256(f"{self.path}\n{self.title}\n{self.text}".encode(errors="replace")).hexdigest()[:32]


class Passage(NamedTuple):
    """A part of a page, under its headings."""

    heading: str
    text: str


def read_pages(files: AgentFiles, config: ProcessConfig, warnings: list[ConfigError]) -> tuple[Page, ...]:
    """The pages of the folders that `config` names. Raises `FieldError` and `ConfigError`."""
    found: dict[str, bytes] = {}
    for index, folder in enumerate(listed(config.knowledge)):
        root = f"{layout.referred_path('knowledge', folder, ('knowledge', index))}/"
        if not (inside := files.read_folder(root, with_documents=True)):
            raise FieldError(("knowledge", index), f"knowledge: {folder} is no folder, or has no files")
        found |= inside
    pages: list[Page] = []
    faults: dict[str, list[str]] = {}  # the paths, by what is said of them
    with closing(DocumentReader(_EXTRACTS)) as reader:
        for path, data in found.items():
            kind = kind_of(path, data)
            page, fault = _document(reader, kind, path, data) if kind else _page(path, data)
            if page:
                pages.append(page)
            if page and kind:
                files.refuse_secrets_in_text(path, page.text)
            if fault:
                faults.setdefault(fault, []).append(path)
    for fault, (first, *others) in faults.items():
        more = f". The same goes for {few(others, 3)}" if others else ""
        warnings.append(ConfigError(first, 1, fault + more))
    return tuple(pages)


def passages_of(text: str, form: Form = "markdown") -> list[Passage]:
    """A page's sections. A long one is parted between paragraphs, or else between words."""
    sections: Iterable[tuple[str, str]]
    if form == "pdf":
        sections = ((f"Page {number}", body) for number, body in enumerate(text.split("\f"), 1))
    else:
        sections = [("", as_markdown(text))] if form == "csv" else _sections(text)
    return [Passage(heading, part) for heading, body in sections for part in _parts(body)]


@lru_cache(10_000)
def _page(path: str, data: bytes) -> tuple[Page | None, str]:
    """A text file's page, or else a warning."""
    try:
        text = decode(path, data)
    except ConfigError:
        return None, f"{cause}. {_LEFT_OUT}" if (cause := why_not_text(data)) else _NOT_TEXT
    if "\0" in text:
        return None, _NOT_TEXT
    front = _FRONT_MATTER.match(text)
    title = " ".join(_TITLE.findall(front[0]))[:200] if front else ""
    digest = hashlib.sha256(text.rstrip().encode(errors="replace")).hexdigest()[:32]
    return Page(path, digest, text, "csv" if path.lower().endswith((".csv", ".tsv")) else "markdown", title), ""


def _document(reader: DocumentReader, kind: Kind, path: str, data: bytes) -> tuple[Page | None, str]:
    """A document's page if it has one, and any warning."""
    try:
        extract = reader.read(kind, data)
    except Unavailable as error:
        raise ConfigError(path, 1, str(error)) from None
    source = _page(path, data)[0] if kind == "html" else None
    if extract.cause:
        if source and ".[documents]" in extract.cause:
            return source, f"{extract.cause}. It is searched with its tags"
        return None, f"{extract.cause}. {_LEFT_OUT}"
    digest = source.digest if source else hashlib.sha256(data).hexdigest()[:32]
    page = Page(path, digest, extract.text, "pdf" if kind == "pdf" else "markdown", extract.title)
    scanned = few([*map(str, extract.scanned)])
    return page, scanned and f"has pages that are only pictures, and are not searched: {scanned}"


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
    """A part that begins inside a table gets that table's header."""
    tables = [*_tables(body)] if len(body) > PASSAGE_CHARS else []
    start = 0
    while start < len(body):
        at = bisect_right(tables, start, key=lambda table: table[0]) - 1
        header = tables[at][2] if at >= 0 and start < tables[at][1] else ""
        end = start + max(PASSAGE_CHARS - len(header), PASSAGE_CHARS // 2)
        if end < len(body):
            earliest = start + (1 if header else PASSAGE_CHARS // 3)
            gaps = (body.rfind(gap, earliest, end) for gap in ("\n\n", "\n", ". ", " "))
            end = next((at + 1 for at in gaps if at > 0), end)
        if part := body[start:end].strip():
            yield header + part
        start = end


def _tables(body: str) -> Iterator[tuple[int, int, str]]:
    """For each Markdown table: where its header has ended, where its rows end, and the header with its rule."""
    start, before, header, rows = 0, "", "", 0
    for line in (*body.split("\n"), ""):
        if header and "|" not in line:
            yield rows, start, header
            header = ""
        elif not header and "|" in before and "|" in line and "-" in line and not line.strip("|-: \t"):
            rows, names = start, " ".join(before.split())[:PASSAGE_CHARS]
            header = f"{names}\n{'|-' * len(names.strip('|').split('|'))}|\n"
        start, before = start + len(line) + 1, line
