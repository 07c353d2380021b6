"""Sets one value in a YAML file and leaves every other byte where it was."""

import json
import textwrap
from collections.abc import Sequence
from typing import Any

from ruamel.yaml.nodes import CollectionNode, MappingNode, Node, ScalarNode

from agentsd.config.yaml_text.document import KeyPath, Limits, decode, parse
from agentsd.config.yaml_text.emit import to_flow, to_yaml


def resaved(text: str, like: bytes) -> bytes:
    """Encodes `text` with the encoding and line ends of `like`, the file that it replaces."""
    encoding = json.detect_encoding(like)
    text = text.replace("\r\n", "\n")
    return (text.replace("\n", "\r\n") if "\r\n" in like.decode(encoding) else text).encode(encoding)


def splice(file: str, data: bytes, path: Sequence[str], value: Any, limits: Limits) -> bytes:
    """The file's bytes with the value at `path` set. Missing parent keys are added, and comments are kept."""
    lines = decode(file, data).removesuffix("\n").split("\n")
    document = parse(file, data, limits)
    parent, rest = document.root, list(path)
    while True:
        key, node = document.find(path[: len(path) - len(rest) + 1])
        if node is parent or len(rest) == 1 or not isinstance(node, MappingNode) or not node.value:
            break
        parent, rest = node, rest[1:]
    for name in reversed(rest[1:]):
        value = {name: value}

    if parent.flow_style:
        _into_flow(lines, parent, None if node is parent else node, rest[0], value)
    elif node is parent:
        end = _last_line(lines, *parent.value[-1]) + 1
        lines[end:end] = _block(rest[0], value, parent.value[0][0].start_mark.column, lines[end:])
    else:
        end = _last_line(lines, key, node) + 1
        new = _block(key.value, value, key.start_mark.column, lines[end:])
        beside, *others = _comments(lines, key, node)
        new[0] += beside
        lines[key.start_mark.line : end] = [" " * key.start_mark.column + each.lstrip() for each in others] + new
    return resaved("\n".join(lines) + "\n", data)


def splice_text(file: str, data: bytes, path: KeyPath, text: str, limits: Limits) -> bytes:
    """As `splice`, for a text that may also be an item of a list."""
    if not isinstance(path[-1], int):
        return splice(file, data, [*map(str, path)], text, limits)
    lines, (_, node) = decode(file, data).split("\n"), parse(file, data, limits).find(path)
    start, end = node.start_mark, node.end_mark
    if getattr(node, "style", None) == "|" and node.value.strip() and text.strip():
        last = _last_line(lines, node, node)
        first = next(line for line in lines[start.line + 1 :] if line.strip())
        indented = textwrap.indent(text.strip(), first[: len(first) - len(first.lstrip())])
        lines[start.line + 1 : last + 1] = indented.split("\n")
    elif getattr(node, "style", None) in ("|", ">"):
        lines[start.line : _last_line(lines, node, node) + 1] = [lines[start.line][: start.column] + to_flow(text)]
    else:
        lines[start.line : end.line + 1] = [
            lines[start.line][: start.column] + to_flow(text) + lines[end.line][end.column :]
        ]
    return resaved("\n".join(lines), data)


def _block(key: str, value: Any, column: int, following: list[str]) -> list[str]:
    text = to_yaml({key: value})
    after = next((line for line in following if line.strip()), "")
    if after.startswith(" " * (column + 1)) and text.count("\n") > 1:
        text = f"{key}: {to_flow(value)}"  # A block of text would swallow the indented comment below it.
    return textwrap.indent(text, " " * column).removesuffix("\n").split("\n")


def _into_flow(lines: list[str], parent: MappingNode, old: Node | None, key: str, value: Any) -> None:
    if old:
        start, end = (old.start_mark.line, old.start_mark.column), (old.end_mark.line, old.end_mark.column)
        new = to_flow(value)
    else:
        start = end = (parent.value[0][0].start_mark.line, parent.value[0][0].start_mark.column)
        new = f"{to_flow(key)}: {to_flow(value)}, "
    lines[start[0] : end[0] + 1] = [lines[start[0]][: start[1]] + new + lines[end[0]][end[1] :]]


def _last_line(lines: list[str], key: Node, node: Node) -> int:
    """Where a value's own text ends. The blank lines and comments that follow belong to what comes next."""
    if node.start_mark.line < key.start_mark.line or (isinstance(node, ScalarNode) and not node.value):
        return int(key.start_mark.line)  # an alias, or no value
    if isinstance(node, CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _last_line(lines, *last) if isinstance(node, MappingNode) else _last_line(lines, key, last)
    line = int(node.end_mark.line)
    if getattr(node, "style", None) in ("|", ">"):
        line -= 1
        while not lines[line].strip():
            line -= 1
    return line


def _comments(lines: list[str], key: Node, node: Node) -> list[str]:
    """The comment for the key's line, with the spaces before it, and then any others around the old value."""
    first, start, end = key.start_mark.line, node.start_mark, node.end_mark
    gaps = [lines[first][key.end_mark.column :]]
    if start.line >= first and node.value != "":
        gaps = [*gaps, *lines[first + 1 : start.line]] if start.line > first else []
        is_block = getattr(node, "style", None) in ("|", ">")
        gaps.append(lines[start.line][start.column :] if is_block else lines[end.line][end.column :])
    parts = (gap.partition("#") for gap in gaps)
    return [(before[len(before.rstrip()) :] or " ") + mark + comment for before, mark, comment in parts if mark] or [""]
