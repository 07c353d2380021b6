"""Reads and validates the cases of an agent's evals."""

import gzip
import io
import json
import posixpath
from functools import lru_cache
from typing import Any

from agentsd.config import layout
from agentsd.config.agent_files import AgentFiles
from agentsd.config.cases.case_file import Case, CaseFile
from agentsd.config.cases.formats import COLUMNS, READERS, TABLES, Row
from agentsd.config.cases.repeats import SeenCases
from agentsd.config.schema import ProcessConfig
from agentsd.config.schema.section import Located, validate
from agentsd.config.yaml_text.document import Limits
from agentsd.errors import ConfigError, FieldError

MOST_BYTES = 16 * 2**20
_ZIP = b"PK\x03\x04"


def read_cases(
    files: AgentFiles, config: ProcessConfig, limits: Limits, warnings: list[ConfigError]
) -> dict[str, CaseFile]:
    """The cases of each eval. All other files must have been read. Raises `FieldError` or `ConfigError`."""
    found, others = {}, set(files.contents) if config.evals else set()
    for name, each in config.evals.items():
        where = ("evals", name, "cases")
        path = layout.referred_path("evals", each.cases, where)
        if suffix_of(path) not in READERS:
            raise FieldError(where, f"evals: {path} must be a .csv, .tsv, .jsonl or .yaml file; save a sheet as CSV")
        if layout.agent_name(path):
            raise FieldError(where, f"evals: {path} would be an agent of its own; move it to a folder, such as evals/")
        if path in others:
            raise FieldError(where, f"evals: the agent can read {path}, so no case in it could be held out; move it")
        if (data := files.read(path, MOST_BYTES)) is None:
            raise FieldError(where, f"evals: {path} does not exist")
        files.refuse_secrets()  # First, since an error quotes a row.
        found[name], repeated = parse_cases(path, data, limits)
        warnings += repeated
    return found


def suffix_of(path: str) -> str:
    """How a file's name ends, in lower case."""
    return posixpath.splitext(path)[1].lower()


@lru_cache(16)
def parse_cases(path: str, data: bytes, limits: Limits) -> tuple[CaseFile, list[ConfigError]]:
    """A file's cases, and a warning if some are there twice. Those count once, or they would pass for evidence."""
    if data.startswith(_ZIP):
        raise ConfigError(path, 1, "this is a workbook under another name; save it as CSV")
    packed, seen, runs = io.BytesIO(), SeenCases(), 0
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1, mtime=0) as lines:
        for row in READERS[suffix_of(path)](path, data, limits._replace(file_bytes=MOST_BYTES)):
            case = _case(row, is_table=suffix_of(path) in TABLES)
            if seen.add(row, case):
                runs += case.get("repeat", 1)
                lines.write(json.dumps(case).encode() + b"\n")
    return CaseFile(path, seen.count, runs, packed.getvalue()), seen.warnings


def _case(row: Located, *, is_table: bool) -> dict[str, Any]:
    """A row as a valid case. With `input` it is in the short form, whose other keys are labels."""
    if not is_table and "input" not in row.data:
        return validate(Case, row).written()
    own = {} if is_table else {key: it for key, it in row.data.items() if key in Case.model_fields and key != "id"}
    texts = {key: _text(row, key) for key in row.data if key not in own}
    for key in ("input",) if "expect" in own else ("input", "expected"):
        if not texts.get(key):
            raise row.error([key], f"{key} is empty")
    case: dict[str, Any] = {"say": texts["input"], "expect": {"equals": texts.get("expected")}}
    case |= {"id": texts["id"]} if texts.get("id") else {}
    case["labels"] = {key: text for key, text in texts.items() if text and key not in COLUMNS}
    if not own:
        return case
    if "say" in own or ("expect" in own and "expected" in texts):
        raise row.error((), "give either input or say, and either expected or expect")
    place = row.error((), "")
    return validate(Case, Row(place.file, place.line or 1, case | own)).written()


def _text(row: Located, key: str) -> str:
    value = row.data[key]
    if isinstance(value, dict | list) and key in COLUMNS:
        raise row.error([key], f"{key} must be a text; for more, use `say` and `expect`")
    text = value if isinstance(value, str) else "" if value is None else row.as_typed([key]) or json.dumps(value)
    return text.strip()
