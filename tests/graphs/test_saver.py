"""The saver against LangGraph's conformance suite, and the form in which values are stored."""

import dataclasses
import datetime
import decimal
import enum
import json
import pathlib
import typing
import uuid
from collections import deque

import pytest
from hypothesis import given, strategies
from langchain_core.messages import AIMessage
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.conformance.report import ProgressCallbacks
from langgraph.types import Interrupt, Send
from pydantic import BaseModel, Field, SecretStr

from agentsd.conversation.graph_state import shown
from agentsd.tools.python.encoding import Decoder, encode
from agentsd.worker.graph.saver import Latest, LatestSaver

OF_OLDER_CHECKPOINTS = {
    *("test_get_tuple_specific_checkpoint_id", "test_put_incremental_channel_update"),
    *("test_put_multiple_checkpoints_same_thread", "test_list_all", "test_list_before", "test_list_by_thread"),
    *("test_list_combined_thread_and_filter", "test_list_limit", "test_list_limit_plus_before", "test_list_ordering"),
    *("test_list_metadata_custom_keys", "test_list_metadata_filter_single_key", "test_list_metadata_filter_step"),
}
"""Each of these puts several checkpoints into one namespace, and then asks for one that is not the latest."""


class StoredEachTime(LatestSaver):
    """Whatever is read has been through the stored form, as after a pause."""

    def get_tuple(self, config):
        stored = encode([(place, *vars(each).values()) for place, each in self.latest.items()])
        self.latest = {place: Latest(*fields) for place, *fields in Decoder().decode(stored)}
        return super().get_tuple(config)


async def test_the_saver_conforms_but_for_older_checkpoints():
    @checkpointer_test(name="agentsd")
    async def saver():
        yield StoredEachTime()

    results = {}
    await validate(saver, progress=ProgressCallbacks(on_test_result=lambda _, name, ok, __: results.update({name: ok})))
    assert {name for name, ok in results.items() if not ok} == OF_OLDER_CHECKPOINTS and len(results) == 58


class Colour(enum.StrEnum):
    RED = "red"


class Point(typing.NamedTuple):
    x: int


class Item(BaseModel):
    name: str = Field(alias="Name")
    anything: typing.Any = None


@dataclasses.dataclass(frozen=True)
class Order:
    items: list
    total: int = dataclasses.field(init=False, default=3)


OBJECTS = [
    *(Colour.RED, Point(1), Item(Name="tea", anything=Point(2)), Order([Item(Name="jam")]), deque([1]), b"\xff"),
    *(datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC), decimal.Decimal("1.10"), uuid.UUID(int=1), pathlib.Path("a")),
    *(AIMessage("Hi", id="1"), Send("node", {"a": 1}), Interrupt("Sure?", id="1"), {"$type": "set", "value": [1]}),
    SecretStr("hunter2"),
]
LEAVES = strategies.one_of(
    *(strategies.none(), strategies.booleans(), strategies.integers(), strategies.text()),
    *(
        strategies.floats(allow_nan=False),
        strategies.sampled_from(OBJECTS),
        strategies.frozensets(strategies.integers()),
    ),
)
KEYS = strategies.text() | strategies.integers()
VALUES = strategies.recursive(
    LEAVES,
    lambda each: strategies.lists(each) | strategies.tuples(each) | strategies.dictionaries(KEYS, each),
    max_leaves=8,
)


@given(VALUES)
def test_a_value_comes_back_as_it_was_and_can_be_shown(value):
    for decoder in (Decoder(), Decoder(is_same_code=False)):
        assert decoder.decode(encode([value, *OBJECTS])) == [value, *OBJECTS]
    assert shown(encode([value, Order([Point(1)])]))[1] == {"items": [{"x": 1}], "total": 3}


@pytest.mark.parametrize("name", ["os:system", "subprocess:Popen", "this:Anything"])
def test_stored_data_can_name_no_code_to_run(name, tmp_path):
    command, decoder = f"touch {tmp_path / 'ran'}", Decoder()
    assert decoder.decode(json.dumps({"$type": name, "value": command})) == command
    assert decoder.has_lost_a_class and not (tmp_path / "ran").exists()
