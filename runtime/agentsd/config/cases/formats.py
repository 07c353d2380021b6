"""The formats of a file of cases. Each gives its rows as plain data, and raises `ConfigError` with a row's line."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from agentsd.config.schema.section import Located
from agentsd.config.yaml_text.document import KeyPath, Limits, decode, parse_items
from agentsd.errors import ConfigError
from agentsd.util.text import did_you_mean, one_line, well_formed

COLUMNS = ("input", "expected", "id")
"""The columns of a table that are no labels."""
TABLES = (".csv", ".tsv")
FORMULA_START = re.compile(r"'*[=+\-@\t\r]")
"""How a cell begins that a spreadsheet would run. An apostrophe before it keeps it text."""
_DELIMITERS = ",;\t"
_LINE = re.compile(r".*\n|.+")
_EXCEL_HINT = re.compile(r"\Asep=.\n")


@dataclass(frozen=True)
class Row:
    """A case as one line of a file has it."""

    file: str
    line: int
    data: dict[str, Any]

    def error(self, path: KeyPath, message: str) -> ConfigError:
        """An error at its line."""
        return ConfigError(self.file, self.line, message)

    def as_typed(self, path: KeyPath) -> str | None:
        """The text of a number, or of true or false."""
        found: Any = self.data
        for key in path:
            found = found[key]
        return json.dumps(found) if isinstance(found, int | float) else None


def table_layout(path: str, text: str) -> tuple[str, list[str]]:
    """A table's delimiter, and the names of its columns."""
    line, first = next(((at, it) for at, it in enumerate(_lines(text), 1) if it.strip(f"{_DELIMITERS} \n")), (1, ""))
    if not first:
        raise ConfigError(path, 1, "the file is empty; its first line must be `input,expected`")
    headers = ((each, _column_names(first[:10_000], each)) for each in _DELIMITERS)
    delimiter, names = max(headers, key=lambda found: ("input" in found[1], len(found[1])))
    for name in ("input", "expected"):
        if name not in names:
            hint = did_you_mean(name, names).replace("did you mean", "is it") or f"; it has {one_line(first, 80)!r}"
            raise ConfigError(path, line, f"the first row must name a column '{name}'{hint}")
    for name in filter(None, names):
        if names.count(name) > 1:
            raise ConfigError(path, line, f"two columns are named {one_line(name, 60)!r}")
    return delimiter, names


def table_text(path: str, data: bytes) -> str:
    """A table's text. The line in which Excel can name the delimiter is left blank."""
    return _EXCEL_HINT.sub("\n", decode(path, data))


def _lines(text: str) -> Iterator[str]:
    """One line at a time. A `StringIO` would copy the text, at four bytes for each character."""
    return (found[0] for found in _LINE.finditer(text))


def _column_names(line: str, delimiter: str) -> list[str]:
    names = (name.strip() for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
    return [name.lower() if name.lower() in COLUMNS else name for name in names]


def _table(path: str, data: bytes, limits: Limits) -> Iterator[Located]:
    text = table_text(path, data)
    delimiter, names = table_layout(path, text)
    rows = _filled_rows(path, text, delimiter)
    next(rows, None)
    for line, cells in rows:
        if any(cell for at, cell in enumerate(cells) if at >= len(names) or (not names[at] and at > 0)):
            message = f"a cell lies in no named column; put a text that has {delimiter!r} in double quotes"
            raise ConfigError(path, line, message)
        yield Row(path, line, {name: _as_text(cell) for name, cell in zip(names, cells, strict=False) if name})


def _filled_rows(path: str, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line on which it begins."""
    # Spaces after a closing quote are no part of the cell, and the reader would refuse them.
    lines = (re.sub(r'" +$', '"', each) for each in _lines(text))
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        hint = "" if "limit" in str(error) else '; a cell that begins with " must end with one, and doubles any within'
        raise ConfigError(path, line, f"not a valid row: {error}{hint}") from None


def _as_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA_START.match(cell) else cell


def _json_lines(path: str, data: bytes, limits: Limits) -> Iterator[Located]:
    for line, text in enumerate(_lines(decode(path, data)), 1):
        if not text.strip():
            continue
        try:
            found = json.loads(text)
            spelt = json.dumps(found, ensure_ascii=False)
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else "it is too deep or too long"
            raise ConfigError(path, line, f"each line must be one JSON object, and this is not: {cause}") from None
        if not isinstance(found, dict):
            raise ConfigError(path, line, "each line must be one JSON object, and this is another value")
        if spelt != well_formed(spelt):
            raise ConfigError(path, line, "an escape stands for half of a character")
        yield Row(path, line, found)


READERS: dict[str, Callable[[str, bytes, Limits], Iterator[Located]]] = {
    **dict.fromkeys(TABLES, _table),
    ".jsonl": _json_lines,
    **dict.fromkeys((".yaml", ".yml"), parse_items),
}
"""By how a file's name ends."""
