"""Writes a CSV file as a Markdown table, so that both are split into passages in one way."""

import csv
import io
from itertools import islice
from statistics import mode

_SAMPLE_ROWS = 50


def as_markdown(text: str) -> str:
    """The table, under any title rows that stand above its header. What is no table stays as it is."""
    try:
        rows = _rows(text, max("\t;,|", key=lambda delimiter: _fit(_rows(text, delimiter, _SAMPLE_ROWS))))
    except csv.Error:
        return text
    if (width := _usual_width(rows[:_SAMPLE_ROWS])) < 1:
        return text
    start = _header_place(rows, width)
    above = [" ".join(filter(None, row)) for row in rows[:start]]
    header, *body = (f"| {' | '.join(row)} |" for row in rows[start:])
    return "\n".join([*above, "", header, "| --- " * len(rows[start]) + "|", *body])


def _header_place(rows: list[list[str]], width: int) -> int:
    """The first row that is as full as most, unless it has numbers and follows a header with unnamed columns."""
    place = next(at for at, row in enumerate(rows) if _filled(row) + (not row[0] and width > 2) >= width)
    has_numbers = any(cell[:1].isdigit() for cell in rows[place])
    return place - bool(place and has_numbers and _filled(rows[place - 1]) * 2 >= max(width, 3))


def _rows(text: str, delimiter: str, most: int | None = None) -> list[list[str]]:
    rows = islice(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), most)
    cleaned = ([" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows)
    return [row for row in cleaned if any(row)]


def _fit(rows: list[list[str]]) -> tuple[int, int]:
    """How well a delimiter parts the rows: how many have the usual number of cells, and that number."""
    lengths = [len(row) for row in rows]
    usual = mode(lengths) if lengths else 0
    return lengths.count(usual) * (usual > 1), usual


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _usual_width(rows: list[list[str]]) -> int:
    """How many cells most rows fill."""
    widths = [*map(_filled, rows)]
    return mode(sorted(widths, reverse=True)) if widths else 0
