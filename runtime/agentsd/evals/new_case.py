"""Adds a case to an eval's file, in the form that the file has."""

import csv
import io
import json
import textwrap
from typing import Any

from agentsd.config.cases.formats import FORMULA_START, TABLES, table_layout, table_text
from agentsd.config.cases.reading import MOST_BYTES, parse_cases, suffix_of
from agentsd.config.spec import Spec
from agentsd.config.yaml_text.document import decode
from agentsd.config.yaml_text.emit import to_yaml
from agentsd.config.yaml_text.splice import resaved
from agentsd.errors import ConfigError, InvalidInput, NotFound, Unavailable
from agentsd.util.shapes import TypedDict
from agentsd.util.text import did_you_mean, few, well_formed
from agentsd_watcher import Folder


class EvalDict(TypedDict):
    """An eval of an agent."""

    name: str
    file: str
    cases: int
    holdout: float
    is_table: bool
    """Then a case is one message and the answer that is expected."""


class NewCase(TypedDict):
    """A case that was made of a conversation."""

    file: str
    text: str
    """What is added to the file."""
    saved: bool
    """False where the files come from a remote. The text must then be added there."""


def describe_evals(spec: Spec) -> list[EvalDict]:
    """An agent's evals, as JSON."""
    return [
        EvalDict(
            name=name,
            file=cases.path,
            cases=cases.count,
            holdout=spec.base.evals[name].holdout,
            is_table=cases.is_table,
        )
        for name, cases in spec.cases.items()
    ]


def add_case(spec: Spec, name: str, check: dict[str, Any], folder: Folder | None) -> NewCase:
    """Appends a check to an eval's file in `folder`. Without one, it only tells what to append. Blocks."""
    if name not in spec.cases:
        raise NotFound(f"{spec.name} has no eval {name[:100]!r}{did_you_mean(name, spec.cases)}")
    path = spec.cases[name].path
    old = spec.contents[path] or b""
    text, known = well_formed(_as_written(path, old, check)), decode(path, old)
    data = old + _continued(("\n" if known and not known.endswith("\n") else "") + text, old)
    try:
        count = parse_cases(path, data, spec.limits)[0].count
    except ConfigError as error:
        raise InvalidInput(f"{path} can't take the case: {error.message}") from None
    if count == spec.cases[name].count:
        raise InvalidInput(f"{path} has this case already")
    if len(data) > MOST_BYTES:
        raise InvalidInput(f"{path} would pass the limit of {MOST_BYTES:,} bytes")
    if folder:
        if folder.read(path) != old:
            raise Unavailable(f"{path} is being changed, so the case was not saved; try again")
        folder.replace(path, data)
    return NewCase(file=path, text=text, saved=bool(folder))


def _continued(text: str, old: bytes) -> bytes:
    """Text as it would follow `old` in its file: in that encoding, and without a second byte order mark."""
    return resaved(text, old).removeprefix(resaved("", old))


def _as_written(path: str, old: bytes, check: dict[str, Any]) -> str:
    if suffix_of(path) == ".jsonl":
        return json.dumps(check, ensure_ascii=False) + "\n"
    if suffix_of(path) not in TABLES:
        first = next(
            (line for line in decode(path, old).split("\n") if line.lstrip().startswith("-") and line != "---"), ""
        )
        return textwrap.indent(textwrap.dedent(to_yaml([check])), first[: len(first) - len(first.lstrip())])
    if list(check["expect"]) != ["equals"]:
        raise InvalidInput(
            f"{path} is a table, so it needs the answer that is expected (--equals); for more, use .jsonl or .yaml"
        )
    if tools := [*check.get("tool_results", ())]:
        raise InvalidInput(f"{path} is a table, so it can't hold the result of {few(tools)}; use .jsonl or .yaml")
    delimiter, names = table_layout(path, table_text(path, old))
    cells = {"input": check["say"][-1].strip(), "expected": check["expect"]["equals"].strip()}
    cells["id"] = check.get("id", "")
    row = io.StringIO()
    csv.writer(row, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL).writerow(
        "'" * bool(FORMULA_START.match(cell)) + cell for cell in (cells.get(each, "") for each in names)
    )
    return row.getvalue()
