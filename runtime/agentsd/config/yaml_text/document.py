"""Parses YAML to plain data, and keeps each value's position for error messages."""

import contextlib
import itertools
import json
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer, MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, ReusedAnchorWarning
from ruamel.yaml.events import SequenceEndEvent, SequenceStartEvent, StreamEndEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from agentsd.config.yaml_text.syntax import colon_fault, syntax_error
from agentsd.errors import ConfigError

warnings.filterwarnings("ignore", category=ReusedAnchorWarning)

KeyPath = Sequence[str | int]
_CORE = "tag:yaml.org,2002:"
_LONGEST_NUMBER = 100  # Python converts long numbers in quadratic time, and refuses to print them.


class Limits(NamedTuple):
    """Limits on a YAML file's size and nesting."""

    file_bytes: int
    nesting: int
    agent_files: int = 5000
    agent_bytes: int = 32 * 2**20

    @property
    def values(self) -> int:
        """The most keys and values in a file. Each costs time: a mebibyte of `1,1,1` would take half a minute."""
        return max(20_000, self.file_bytes // 64)


@dataclass(frozen=True)
class Document:
    """A parsed YAML file: its plain data, and the nodes that say where each value stands."""

    file: str
    data: dict[str, Any]
    root: MappingNode
    _pairs: dict[int, dict[str | int, tuple[Node, Node]]] = field(default_factory=dict, repr=False)

    def find(self, path: KeyPath) -> tuple[Node, Node]:
        """The key and value nodes at `path`, or the last ones that exist on the way there."""
        found: tuple[Node, Node] = self.root, self.root
        for part in path:
            if (child := self._children(found[1]).get(part)) is None:
                break
            found = child
        return found

    def _children(self, node: Node) -> dict[str | int, tuple[Node, Node]]:
        if id(node) not in self._pairs:
            pairs = self._pairs[id(node)] = {}
            if isinstance(node, MappingNode):
                pairs.update((key.value, (key, value)) for key, value in node.value)
                if "mcpServers" in pairs:
                    pairs.setdefault("mcp_servers", pairs["mcpServers"])
            elif isinstance(node, SequenceNode):
                pairs.update((index, (item, item)) for index, item in enumerate(node.value))
        return self._pairs[id(node)]

    def error(self, path: KeyPath, message: str) -> ConfigError:
        """A `ConfigError` that points at the line of `path`."""
        return ConfigError(self.file, self.find(path)[0].start_mark.line + 1, message)

    def as_typed(self, path: KeyPath) -> str | None:
        """The text of a value that YAML took for something else, such as `1.10`, `true` or `{customer}`."""
        node = self.find(path)[1]
        if isinstance(node, MappingNode) and node.flow_style and len(node.value) == 1:
            source: str = node.start_mark.buffer[node.start_mark.pointer : node.end_mark.pointer]
            return source if node.value[0][1].value == "" and source.startswith("{") else None
        return node.value if isinstance(node, ScalarNode) and node.value else None


def decode(file: str, data: bytes) -> str:
    """A file's bytes as text, with Unix line ends. Raises `ConfigError`."""
    try:
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(file, line, "the text is not UTF-8; save the file as UTF-8") from None


def parse(file: str, data: bytes, limits: Limits) -> Document:
    """Parses a YAML file whose root is a mapping. Raises `ConfigError`."""
    text = _text_of(file, data)
    with _reading(file, text, limits) as yaml:
        root = yaml.compose(text)
    if root is None or root.tag == f"{_CORE}null":
        raise ConfigError(file, 1, "the file is empty")
    if not isinstance(root, MappingNode):
        cause = colon_fault(root.value) if isinstance(root, ScalarNode) else None
        raise ConfigError(file, root.start_mark.line + 1, cause or "expected `key: value` lines, such as `model: echo`")
    return Document(file, _Expansion(file, limits).value(root, 1), root)


def parse_items(file: str, data: bytes, limits: Limits) -> Iterator[Document]:
    """Parses a YAML file whose root is a list of mappings, one at a time. Raises `ConfigError`."""
    text, expansion = _text_of(file, data), _Expansion(file, limits)
    with _reading(file, text, limits) as yaml:
        _, parser = yaml.get_constructor_parser(text)
        parser.get_event()  # The stream begins.
        if parser.check_event(StreamEndEvent):
            return
        parser.get_event()  # The document begins.
        if not isinstance(start := parser.get_event(), SequenceStartEvent):
            raise ConfigError(file, start.start_mark.line + 1, "expected a list, whose entries begin with `- `")
        while not parser.check_event(SequenceEndEvent):
            node = yaml.composer.compose_node(None, None)
            if not isinstance(node, MappingNode):
                raise ConfigError(file, node.start_mark.line + 1, "expected `key: value` lines in each entry")
            yield Document(file, expansion.value(node, 2), node)
        parser.get_event(), parser.get_event()  # The list and the document end.
        if not isinstance(further := parser.get_event(), StreamEndEvent):
            raise ConfigError(file, further.start_mark.line + 1, "a second document begins; remove the `---`")


def _text_of(file: str, data: bytes) -> str:
    # Nobody sees a space at the end of a line, or the last line's end, so neither may change what a file means.
    return "".join(line.rstrip(" \t") + "\n" for line in decode(file, data).removesuffix("\n").split("\n"))


@contextlib.contextmanager
def _reading(file: str, text: str, limits: Limits) -> Iterator[YAML]:
    """A reader that keeps to the limits. Its errors in the block become ours."""
    counted = itertools.count(1)

    class Counting(Composer):
        def compose_node(self, parent: Any, index: Any) -> Any:
            if next(counted) > limits.values:
                raise ConfigError(file, yaml.reader.line + 1, f"has more than {limits.values:,} keys and values")
            return super().compose_node(parent, index)

    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = Counting
    yaml.max_depth = limits.nesting
    try:
        yield yaml
    except MaxDepthExceededError as error:
        raise _too_deep(file, error.problem_mark.line + 1, limits) from None
    except MarkedYAMLError as error:
        raise syntax_error(file, text, error) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(file, line, f"the control character U+{error.character:04X} is not allowed") from None
    except (ValueError, AssertionError, OverflowError) as error:
        raise ConfigError(file, yaml.reader.line + 1, f"not valid YAML: {error}") from None


def _too_deep(file: str, line: int, limits: Limits) -> ConfigError:
    return ConfigError(file, line, f"nested more than {limits.nesting} deep, or an alias contains itself")


class _Expansion:
    """Turns nodes into JSON's types. It counts as it goes, because a few aliases can stand for gigabytes."""

    def __init__(self, file: str, limits: Limits) -> None:
        self._file, self._limits = file, limits
        self._room = limits.file_bytes + 2  # The root has no brackets to pay for.
        self._scalars = YAML(typ="safe", pure=True).constructor

    def value(self, node: Node, depth: int) -> Any:
        self._room -= len(node.value) + 1 if isinstance(node, ScalarNode) else 2
        if self._room < 0:
            raise self._error(node, f"aliases expand to more than the limit of {self._limits.file_bytes:,} bytes")
        if depth > self._limits.nesting:
            raise _too_deep(self._file, node.start_mark.line + 1, self._limits)
        kind = str(node.tag).removeprefix(_CORE)
        if isinstance(node, MappingNode) and kind == "map":
            return self._mapping(node, depth + 1)
        if isinstance(node, SequenceNode) and kind == "seq":
            return [self.value(item, depth + 1) for item in node.value]
        if isinstance(node, ScalarNode) and kind in ("str", "timestamp", "value", "merge"):
            return self._text(node)
        if isinstance(node, ScalarNode) and kind in ("null", "bool", "int", "float"):
            if len(node.value) > _LONGEST_NUMBER:
                return self._text(node)
            try:
                return getattr(self._scalars, f"construct_yaml_{kind}")(node)
            except (ValueError, KeyError, IndexError):
                return node.value
        raise self._error(node, "YAML tags are not supported; put text that begins with '!' in quotes")

    def _text(self, node: ScalarNode) -> str:
        try:
            # JSON, which is YAML too, spells a character such as an emoji as two escapes.
            return str(node.value.encode("utf-16", "surrogatepass").decode("utf-16"))
        except UnicodeError:
            raise self._error(node, "an escape stands for half of a character") from None

    def _mapping(self, node: MappingNode, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self._error(key, "a key must be plain text; put text that begins with '{' or '[' in quotes")
            self._room -= len(key.value)
            name = self._text(key)
            if name in lines:
                raise self._error(key, f"duplicate key '{name}': it is also on line {lines[name]}")
            lines[name] = key.start_mark.line + 1
            content = self.value(value, depth)
            if key.tag != f"{_CORE}merge":
                own[name] = content
                continue
            for source in reversed(content) if isinstance(content, list) else [content]:
                if not isinstance(source, dict):
                    raise self._error(key, "'<<' needs a mapping, or a list of mappings")
                merged |= source
        return merged | own

    def _error(self, node: Node, message: str) -> ConfigError:
        return ConfigError(self._file, node.start_mark.line + 1, message)
