"""Turns the values of a graph's state into JSON, and back.

LangGraph's own serialiser gives a dict or a half-made object, in silence, for a class that has changed. This one says
so, can be read without the code, and rebuilds only classes of data whose modules are loaded already.
"""

import base64
import dataclasses
import inspect
import json
import operator
import sys
from collections import deque
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send
from pydantic import BaseModel, RootModel, SecretStr, v1

from agentsd.conversation.graph_state import TYPE
from agentsd.util.plain_data import as_plain_data

_COLLECTIONS: dict[str, type] = {each.__name__: each for each in (tuple, set, frozenset, deque)}
_STRICT: dict[str, Any] = {"allowed_msgpack_modules": None}  # An agent's `requirements` may have an older LangGraph.
_IS_KNOWN = _STRICT.keys() <= inspect.signature(JsonPlusSerializer).parameters.keys()
_LIBRARY = JsonPlusSerializer(**_STRICT if _IS_KNOWN else {})  # for dates, decimals, paths and the like
_SHOWN_CHARS = 200


class No(str):
    """A user's answer that begins with a no. It is false, so that `if interrupt(...)` does not take it for a yes."""

    def __bool__(self) -> bool:
        return False


def encode(value: object, id_in_log: Callable[[BaseMessage], str | None] = lambda _: None) -> str:
    """The value as JSON. A message that is in the log goes by its id. Raises `TypeError` for what can't be stored."""

    def tagged(kind: str, content: object) -> dict[str, Any]:
        return {TYPE: kind, "value": content}

    def data_of(it: Any) -> Any:
        if it is None or type(it) in (str, int, float, bool):
            return it
        if isinstance(it, list):
            return [data_of(each) for each in it]
        if isinstance(it, dict):
            if TYPE in it or not all(type(key) is str for key in it):
                return tagged("dict", [[data_of(key), data_of(each)] for key, each in it.items()])
            return {key: data_of(each) for key, each in it.items()}
        if isinstance(it, BaseMessage) and (key := id_in_log(it)):
            return tagged("message", key)
        if isinstance(it, SecretStr):
            return tagged("secret", str(it)) | {"raw": it.get_secret_value()}
        if isinstance(it, Enum):
            return tagged(class_name(type(it)), data_of(it.value))
        if (fields := _fields_of(it)) is not None:
            return tagged(class_name(type(it)), data_of(fields))
        if isinstance(it, str | BaseException):
            return tagged("no", str(it)) if isinstance(it, No) else str(it)
        if type(it) in _COLLECTIONS.values():
            return tagged(type(it).__name__, [data_of(each) for each in it])
        kind, raw = _LIBRARY.dumps_typed(it)
        shown = str(as_plain_data(it, otherwise=None))[:_SHOWN_CHARS]
        return tagged("library", shown) | {"kind": kind, "raw": base64.b64encode(raw).decode()}

    try:
        return json.dumps(data_of(value), ensure_ascii=False, separators=(",", ":"))
    except RecursionError:
        raise TypeError("it holds itself, or is nested too deeply") from None


@dataclasses.dataclass
class Decoder:
    """Reads what `encode` wrote. It raises whatever a class does that no longer takes its data."""

    classes: Mapping[str, type] = dataclasses.field(default_factory=dict)  # by `class_name`, and by their bare names
    message: Callable[[str], BaseMessage | None] = lambda _: None
    is_same_code: bool = True  # Then no validator runs a second time.
    has_lost_a_class: bool = False  # Its objects have come back as dicts.

    def decode(self, text: str) -> Any:
        """The value."""
        return json.loads(text, object_hook=self._rebuilt)

    def _rebuilt(self, data: dict[str, Any]) -> Any:
        if TYPE not in data:
            return data
        kind, content = data[TYPE], data["value"]
        if kind == "secret":
            return SecretStr(data["raw"])
        if kind == "library":
            return _LIBRARY.loads_typed((data["kind"], base64.b64decode(data["raw"])))
        makers: dict[str, Callable[[Any], Any]] = {"dict": dict, "no": No, "message": self.message, **_COLLECTIONS}
        if kind in makers:
            return makers[kind](content)
        found = self.classes.get(kind) or _loaded(kind) or self.classes.get(kind.rpartition(":")[2].rpartition(".")[2])
        if not (isinstance(found, type) and is_data_class(found)):
            self.has_lost_a_class = True
            return content
        return self._instance(found, content)

    def _instance(self, kind: Any, content: Any) -> Any:
        if issubclass(kind, Enum):
            return kind(content)
        if issubclass(kind, BaseModel):
            if self.is_same_code or issubclass(kind, BaseMessage):
                return kind.model_construct(**content)
            if issubclass(kind, RootModel):
                return kind(content["root"])
            aliases = {name: field.alias or name for name, field in kind.model_fields.items()}
            return kind.model_validate({aliases.get(name, name): each for name, each in content.items()})
        if not dataclasses.is_dataclass(kind):
            return kind(**content)
        known = [field for field in dataclasses.fields(kind) if field.name in content]
        made = kind(**{field.name: content[field.name] for field in known if field.init})  # type: ignore[operator]
        for field in known:  # `__post_init__` has had its say once.
            if self.is_same_code or not field.init:
                object.__setattr__(made, field.name, content[field.name])
        return made


def class_name(kind: type) -> str:
    """The name under which a class is stored."""
    return f"{kind.__module__}:{kind.__qualname__}"


def is_data_class(kind: type) -> bool:
    """True for the kinds of class whose objects are stored field by field."""
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return issubclass(kind, (BaseModel, v1.BaseModel, Enum, Send)) or dataclasses.is_dataclass(kind) or is_named_tuple


def _fields_of(it: Any) -> dict[str, Any] | None:
    if isinstance(it, BaseModel):
        return {name: getattr(it, name) for name in type(it).model_fields} | (it.model_extra or {})
    if isinstance(it, v1.BaseModel):
        return dict(it)
    if isinstance(it, Send):
        timeout = getattr(it, "timeout", None)
        return {"node": it.node, "arg": it.arg} | ({"timeout": timeout} if timeout else {})
    if isinstance(it, tuple) and is_data_class(type(it)):
        return dict(zip(it._fields, it, strict=True))  # type: ignore[attr-defined]
    if dataclasses.is_dataclass(type(it)):
        return {field.name: getattr(it, field.name) for field in dataclasses.fields(it)}
    return None


def _loaded(name: str) -> object:
    module, _, path = name.partition(":")
    try:
        return operator.attrgetter(path)(sys.modules[module])
    except (KeyError, AttributeError):
        return None
