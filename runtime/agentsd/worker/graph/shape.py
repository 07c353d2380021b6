"""What can be read from a graph without running it: its state's keys and types, its last nodes and its tools."""

import contextlib
import dataclasses
import hashlib
import json
import typing
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.tools import BaseTool
from langgraph.channels import BaseChannel, EphemeralValue, LastValue, UntrackedValue
from langgraph.graph import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from pydantic import BaseModel, ConfigDict, TypeAdapter

from agentsd.tools.python.encoding import class_name, is_data_class
from agentsd.worker.graph.last_nodes import last_nodes

Graph = Pregel[Any, Any, Any, Any]
MESSAGES, PREVIOUS = "messages", "__previous__"
_WRAPPERS = ("Annotated", "Required", "NotRequired", "ReadOnly")


class Shape:
    """One compiled graph. Raises `TypeError` for one that can't take a conversation's messages."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.is_entrypoint = PREVIOUS in graph.channels and not isinstance(graph, CompiledStateGraph)
        if not (self.is_entrypoint or isinstance(graph, CompiledStateGraph)):
            raise TypeError("the graph must be a StateGraph or an @entrypoint, and not a bare Pregel")
        keys = graph.builder.channels if isinstance(graph, CompiledStateGraph) else [PREVIOUS]
        self.channels = {key: each for key in keys if isinstance(each := graph.channels[key], BaseChannel)}
        self.input_type = graph.builder.input_schema if isinstance(graph, CompiledStateGraph) else self._declared(START)
        self._require_messages_only()
        self._adapters: dict[str, tuple[TypeAdapter[Any] | None, str]] = {}

    @cached_property
    def lasting_keys(self) -> list[str]:
        """The keys of the state that go from turn to turn, beside the messages."""
        fleeting = (EphemeralValue, UntrackedValue)
        return [key for key, each in self.channels.items() if key != MESSAGES and not isinstance(each, fleeting)]

    @property
    def adds_messages(self) -> bool:
        """True if new messages join those that the state has, and do not replace them."""
        return MESSAGES in self.channels and not isinstance(self.channels[MESSAGES], LastValue)

    @cached_property
    def last_nodes(self) -> frozenset[tuple[str, ...]]:
        """Those after which it can only end or run tools, each by its path through the subgraphs."""
        return frozenset(last_nodes(self.graph))

    @cached_property
    def tools(self) -> list[BaseTool]:
        """Those of its tool nodes, and of its subgraphs'."""
        nodes = (node.bound for graph in self._graphs for node in graph.nodes.values())
        return [tool for node in nodes if isinstance(node, ToolNode) for tool in node.tools_by_name.values()]

    @cached_property
    def classes(self) -> dict[str, type]:
        """The classes that its states are declared with. One that is made inside a function can't be imported."""
        found: set[type] = set()
        for graph in self._graphs:
            for key in graph.channels:
                _collect_classes(getattr(graph.channels[key], "ValueType", None), found)
        return {name: each for each in found if is_data_class(each) for name in (class_name(each), each.__name__)}

    @cached_property
    def bool_keys(self) -> set[str]:
        """The keys that its state, or a subgraph's, declares as a bool."""
        channels = (each for graph in self._graphs for each in graph.channels.items())
        return {key for key, channel in channels if _value_type(channel) in (bool, bool | None)}

    def type_digest(self, key: str) -> str:
        """Changes with the type that a key is declared with."""
        return self._adapter(key)[1]

    def fitted(self, key: str, value: Any) -> Any:
        """A value in the type that its key is declared with. Raises if it has no such form."""
        if value is None:
            return None
        if adapter := self._adapter(key)[0]:
            return adapter.validate_python(value)
        declared = self._declared(key)
        outer = dict if typing.is_typeddict(declared) else typing.get_origin(declared) or declared
        if outer in (list, dict, set) and not isinstance(value, outer):
            raise TypeError(f"it is no {outer.__name__}")
        return value

    @cached_property
    def _graphs(self) -> list[Graph]:
        return [self.graph, *(each for _, each in self.graph.get_subgraphs(recurse=True) if isinstance(each, Pregel))]

    def _declared(self, key: str) -> Any:
        return _value_type(self.graph.channels.get(key))

    def _adapter(self, key: str) -> tuple[TypeAdapter[Any] | None, str]:
        if key not in self._adapters:
            declared = self._declared(key)
            optional: Any = typing.Optional[declared]  # noqa: UP045 - only so does a model take the config
            adapter: TypeAdapter[Any] | None = None
            description = repr(declared)
            with contextlib.suppress(Exception):  # Pydantic can't check every type, nor describe all that it can check.
                adapter = TypeAdapter(optional, config=ConfigDict(arbitrary_types_allowed=True))
                description = json.dumps(adapter.json_schema(), sort_keys=True)
            self._adapters[key] = adapter, hashlib.sha256(description.encode()).hexdigest()[:12]
        return self._adapters[key]

    def _require_messages_only(self) -> None:
        kind = self.input_type
        if not self.is_entrypoint and MESSAGES not in self.channels:
            raise TypeError("the graph's state must have `messages`")
        if kind in (int, float, bool):
            raise TypeError(f"the entrypoint takes a {kind.__name__}, and can be given only messages or their text")
        if not (isinstance(kind, type) and (is_data_class(kind) or hasattr(kind, "__required_keys__"))):
            return
        if issubclass(kind, BaseMessage):
            return
        if not any(MESSAGES in vars(each).get("__annotations__", ()) for each in kind.__mro__):
            raise TypeError("the graph's input must have `messages`")
        without_reducer = (key for key in required_fields(kind) if isinstance(self.channels.get(key), LastValue))
        if needed := [key for key in without_reducer if key != MESSAGES]:
            raise TypeError(f"the graph's input needs `{needed[0]}`, and gets only `messages`; give that a default")


def required_fields(kind: type) -> list[str]:
    """The fields of a dataclass or a model that have no default."""
    if issubclass(kind, BaseModel):
        return [name for name, field in kind.model_fields.items() if field.is_required()]
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return [it.name for it in fields if it.init and it.default is it.default_factory is dataclasses.MISSING]


def _value_type(channel: object) -> Any:
    declared = getattr(channel, "ValueType", Any)
    while getattr(origin := typing.get_origin(declared), "__name__", getattr(origin, "_name", "")) in _WRAPPERS:
        declared = typing.get_args(declared)[0]
    return declared


def _collect_classes(hint: Any, found: set[type]) -> None:
    for each in typing.get_args(hint):
        _collect_classes(each, found)
    if isinstance(hint, type) and hint not in found and not issubclass(hint, BaseMessage):
        found.add(hint)
        for each in field_types(hint).values():
            _collect_classes(each, found)


def field_types(kind: type) -> dict[str, Any]:
    """The types of a class's fields, as far as they can be resolved."""
    if issubclass(kind, BaseModel):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    try:
        return typing.get_type_hints(kind)
    except (NameError, TypeError):
        return {}
